"""The monitor's result in sentences, tables and a figure."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from edm_theory.site.monitor.estimate import (
    TOLERANCES,
    Aspect,
    AspectOutcome,
    AspectTest,
    BatchRecord,
    Shift,
)
from edm_train.base.display import Result, with_formats
from edm_train.base.words import counted, some

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENOUGH_IMAGES = 50
"""With fewer on either side, "no drift" comes with a caution. Set by hand."""
MOST_BATCHES_SHOWN = 12
"""The trend shows the latest batches only, so that their names fit under the figure."""
VERDICTS: dict[AspectOutcome, str] = {
    "moved": "moved",
    "within_chance": "within chance",
    "too_small": "too small to matter",
}
COLOUR_WORDS: dict[str | None, str] = {
    "red": "red",
    "green": "green",
    "blue": "blue",
    "red_contrast": "red's contrast",
    "green_contrast": "green's contrast",
    "blue_contrast": "blue's contrast",
}


@dataclass(frozen=True)
class AspectCheck(AspectTest):
    change: str
    """The shift in words."""

    @property
    def verdict(self) -> str:
        return VERDICTS[self.outcome]


def described(aspect: Aspect, test: AspectTest) -> AspectCheck:
    return AspectCheck(**vars(test), change=_shift_text(aspect, test.shift))


def _shift_text(aspect: Aspect, shift: Shift) -> str:
    match aspect:
        case "colour":
            colour = COLOUR_WORDS[shift.part]
            return f"{colour} from {shift.before:.0f} to {shift.after:.0f}, of 255"
        case "sharpness":
            return f"{math.expm1(shift.amount):+z.0%}"  # Sharpness is a logarithm.
        case "features":
            return f"{shift.amount:.1%} of the distance between images"
        case "class shares":
            return f"{shift.part} from {shift.before:.0%} to {shift.after:.0%}"
        case "share referred":
            return f"from {shift.before:.0%} to {shift.after:.0%}"


@dataclass(frozen=True, repr=False)
class Monitor(Result):
    """Whether a batch has drifted from the reference, and in what."""

    drift: bool
    target: str
    images: int
    """How many different images were compared."""
    unreadable: int
    is_incomplete: bool
    """Whether so many files were unreadable that the others do not speak for the batch."""
    unopened: int
    """The files of a large batch that lie outside the random sample."""
    site: str | None
    """The certified site that the batch was compared with."""
    accuracy: float | None
    """What is promised there, if a promise stands."""
    withdrawn: str | None
    """If that site's promise was withdrawn: when and why."""
    missed_classes: tuple[str, ...]
    """Those that the model mostly missed when it was checked."""
    reference: str
    reference_images: int
    checks: dict[Aspect, AspectCheck]
    unusual: list[str]
    """The images whose features are farthest from the reference's."""
    history: list[BatchRecord]
    """Every batch that was compared with this reference, ending with this one."""

    def __str__(self) -> str:
        batch = f"the {self.images:,} images of {self.target}"
        if self.unopened:
            batch = f"{self.images:,} random images of {self.target}"
        if moved := [aspect for aspect, check in self.checks.items() if check.moved]:
            lines = [f"Drift: {batch} differ from {self.reference} in {some(moved, 5)}."]
        elif self.is_incomplete:
            lines = [f"Cannot tell: too many files are unreadable. Only {batch} were compared."]
        else:
            lines = [f"No drift found between {batch} and {self.reference}."]
        fewer = min(self.images, self.reference_images)
        if not self.drift and fewer < ENOUGH_IMAGES:
            lines.append(f"With only {fewer} images on one side, only a large change would show.")
        if self.unreadable:
            lines.append(f"That leaves out {counted(self.unreadable, 'unreadable file')}.")
        if self.unopened:
            lines.append(f"That is enough to tell, so {self.unopened:,} more were not opened.")
        if not self.drift:
            lines.append(self._blind_spot())
        return "\n".join([*filter(None, [self.withdrawn]), *lines])

    def _blind_spot(self) -> str:
        limit = "Without labels, more images of a class that the model misses would not show"
        if self.missed_classes:
            return f"{limit}, and it mostly misses {some(self.missed_classes)}."
        return f"{limit}."

    def table(self) -> pd.DataFrame:
        rows = [
            (aspect, check.verdict, check.change, check.p_value)
            for aspect, check in self.checks.items()
        ]
        frame = pd.DataFrame(rows, columns=["aspect", "verdict", "change", "p"])
        return with_formats(frame, {"p": "{:.3f}"})

    def trend(self) -> pd.DataFrame:
        rows = [
            {
                "date": batch.date.partition("T")[0],
                "batch": batch.target,
                "images": batch.images,
                "drift": "yes" if batch.drift else "no",
            }
            | batch.sizes
            for batch in self.history
        ]
        return with_formats(pd.DataFrame(rows), dict.fromkeys(TOLERANCES, "{:.1f}"))

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"": self.table(), "Most unusual": pd.DataFrame({"image": self.unusual})}
        if len(self.history) > 1:
            title = "Trend: each change, as a multiple of the least that matters"
            tables[title] = self.trend().tail(MOST_BATCHES_SHOWN)
        return tables

    def plot(self) -> "Figure":
        """Each aspect's change over the latest batches."""
        from matplotlib.figure import Figure

        from edm_theory.common.theme import GREY, short, theme

        trend = self.trend().tail(MOST_BATCHES_SHOWN).reset_index()
        names = [
            short(Path(batch.target).name, 16) + (" (drift)" if batch.drift else "")
            for batch in self.history[-MOST_BATCHES_SHOWN:]
        ]
        with theme():
            figure = Figure(figsize=(6.8, 3.6))
            axes = figure.subplots()
            for aspect, marker in zip(self.checks, "os^Dv", strict=False):
                axes.plot(trend[aspect], marker=marker, label=aspect, clip_on=False)
            axes.axhline(1, color=GREY, linestyle=":", label="least that matters")
            axes.set_xticks(trend.index, names, rotation=30, ha="right")
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set(ylabel="Change / tolerance", ylim=(0, None))
            axes.set_title(f"Against {short(self.reference, 50)}")
            figure.legend(loc="outside right center")
        return figure

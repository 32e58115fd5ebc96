"""The forecast and its rehearsals as sentences, tables and figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from edm_theory.forecast.left_out import RehearsalNumbers
from edm_theory.forecast.numbers import CannotTell, Caution, ClassNumbers, ForecastNumbers, Trouble
from edm_theory.site.sample import span
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.words import counted, some

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ESTIMATOR_TITLES = {
    "confidence": "Confidence, calibrated on left-out sources",
    "distance": "Source error + L·r",
    "disagreement": "Agreement with the left-out heads",
    "shares": "If the class shares are as expected",
}
FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}
"""The titles of the published estimators."""
CANNOT_TELL_SENTENCES: dict[CannotTell, str] = {
    "one_source": "With one source, there is none to leave out and rehearse on.",
    "beyond_rehearsals": "It lies over twice as far from the sources as any rehearsal did.",
    "piled_on_one_class": (
        "The model calls {predicted:.0%} of the images {name}, against {expected:.0%} expected: "
        "they may be, or it has collapsed."
    ),
}
CAUTION_SENTENCES: dict[Caution, str] = {
    "shares_assumed_moved": (
        "This takes the site's class shares to differ from the sources'. If they do not, accuracy "
        "is at most {most:.0%}. If you know them, give `class_shares`."
    ),
    "unknown_classes": (
        "Images of classes that the model lacks count as mistakes, and the range may miss "
        "some of them."
    ),
    "labels_not_random": (
        "These labels are no random sample from `edm-theory label`. So they are counted for each "
        "class, but do not move the forecast."
    ),
    "no_split": (
        "If the model was trained on the source rows, the forecast is too high. Mark the "
        "held-out ones in the array 'split'."
    ),
}
TROUBLE_WORDS: dict[Trouble, str] = {
    "wrong_on_labels": "wrong on the labels",
    "never_predicted": "never predicted",
    "disputed": "disputed",
    "weak_on_sources": "weak on the sources",
    "weak_in_rehearsal": "weak in rehearsal",
    "over_predicted": "over-predicted",
    "rarely_predicted": "rarely predicted",
}
RANGE_WORDS = {"empirical": "likely", "certified": "with 95% confidence"}
MOST_AT_RISK = 3
"""Classes that the sentence names, so that it stays short."""
MOST_CLASSES = 12
"""Classes that a table or a message lists, so that it fits a screen."""


@dataclass(frozen=True, repr=False)
class Rehearsals(RehearsalNumbers, Result):
    """How each source fared when it was left out, and the line L·r through those points."""

    @classmethod
    def of(cls, numbers: RehearsalNumbers) -> Self:
        return cls(**vars(numbers))

    def __str__(self) -> str:
        if self.slope is None:
            return "With one source there is none to leave out, so L cannot be measured."
        rate = f"{100 * self.slope:.2g} points a unit of energy distance"
        line = f"On left-out sources, accuracy falls by {rate}."
        if self.estimate is None:
            return line
        beyond = ", far beyond them" if self.is_beyond else ""
        return (
            f"{line} {self.target} lies at {self.r:.3g}{beyond}. That line alone can miss by "
            "far: for the target's accuracy, with a range, use `edm-theory forecast`."
        )

    def table(self) -> pd.DataFrame:
        rows = [
            (rehearsal.source, rehearsal.images, rehearsal.r, 1 - rehearsal.error, rehearsal.rise)
            for rehearsal in self.left_out
        ]
        frame = pd.DataFrame(rows, columns=["Left out", "Images", "r", "Accuracy", "Fall"])
        return with_formats(frame, {"Accuracy": PERCENT, "Fall": PERCENT})

    def draw(self, axes: Axes) -> None:
        from edm_theory.common.theme import BLUE, GREY, ORANGE

        axes.plot(0, 0, "o", color=GREY, label="Sources")
        if self.slope is not None:
            distances = [rehearsal.r for rehearsal in self.left_out]
            points_lost = [100 * rehearsal.rise for rehearsal in self.left_out]
            axes.plot(distances, points_lost, "s", color=BLUE, label="Left-out sources")
            axes.axline((0, 0), slope=100 * self.slope, color=BLUE, linewidth=1, label="L·r")
        if self.r is not None:
            axes.axvline(self.r, color=ORANGE, linestyle="--", label="The target")
        axes.set(title="Rehearsals", xlabel="r, from the sources", ylabel="Points of accuracy lost")
        axes.legend()

    def plot(self) -> Figure:
        from edm_theory.common.theme import panels, theme

        with theme():
            figure, (axes,) = panels()
            self.draw(axes)
        return figure


@dataclass(frozen=True, kw_only=True)
class ClassForecast(ClassNumbers):
    trouble: list[str]
    """`trouble_codes` in words."""

    @classmethod
    def of(cls, numbers: ClassNumbers) -> Self:
        return cls(**vars(numbers), trouble=[TROUBLE_WORDS[code] for code in numbers.trouble_codes])


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecast(ForecastNumbers, Result):
    """A target's error, from `low` to `high`, with the evidence for it and the classes at risk."""

    rehearsals: Rehearsals
    classes: Mapping[str, ClassForecast]
    cannot_tell: list[str]
    """`cannot_tell_codes` in sentences."""
    cautions: list[str]
    """`caution_codes` in sentences, and then anything that is amiss with the labels."""

    @classmethod
    def of(cls, numbers: ForecastNumbers, label_cautions: Sequence[str] = ()) -> Self:
        cautions = [
            CAUTION_SENTENCES[code].format(most=1 - numbers.share_gap)
            for code in numbers.caution_codes
        ]
        worded: dict[str, Any] = {
            "rehearsals": Rehearsals.of(numbers.rehearsals),
            "classes": {name: ClassForecast.of(each) for name, each in numbers.classes.items()},
            "cannot_tell": _cannot_tell_sentences(numbers),
            "cautions": [*cautions, *label_cautions],
        }
        return cls(**vars(numbers) | worded)

    def headline(self) -> str:
        ends = span(1 - self.high, 1 - self.low)
        accuracy = f"accuracy on {self.target}"
        if self.cannot_tell_codes:
            return f"Cannot tell without labels: {accuracy} could be anything ({ends})."
        how_sure = RANGE_WORDS[self.range_kind]
        return f"Expect about {1 - self.predicted_error:.0%} {accuracy} ({how_sure}: {ends})."

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self.cannot_tell, *self._evidence(), *self.cautions])

    def _evidence(self) -> Iterator[str]:
        if self.labels:
            yield f"This rests on {counted(self.labels, 'label')}: {self.labels_wrong:,} wrong."
        elif not self.cannot_tell_codes:
            sources = counted(len(self.rehearsals.left_out), "source")
            yield f"This rests on leaving each of {sources} out in turn, and is no guarantee."
        if judge := self.second_opinion:
            use = "narrows the range" if judge.narrows else "has not earned a narrower range"
            yield f"{judge.name} disagrees on {judge.disagreement:.0%} of the images, and {use}."
        accuracy = f"{1 - self.validation_error:.1%}"
        if self.has_split:
            yield f"Source validation accuracy is {accuracy}."
        else:
            yield f"Accuracy is {accuracy} on the source rows, which are not known to be held out."
        if self.true_error_oracle is not None:
            yield f"The target's own labels give {1 - self.true_error_oracle:.1%} (oracle)."
        if at_risk := [f"{name} ({words})" for name, words in self.at_risk().items()]:
            yield f"At risk: {some(at_risk, MOST_AT_RISK)}."

    def _most_troubled_first(self) -> list[tuple[str, ClassForecast]]:
        return sorted(self.classes.items(), key=lambda item: -len(item[1].trouble_codes))

    def at_risk(self) -> dict[str, str]:
        """What is wrong with each class that is in trouble, led by the worst."""
        ranked = self._most_troubled_first()
        return {name: "; ".join(each.trouble) for name, each in ranked if each.trouble}

    def table(self) -> pd.DataFrame:
        rows = [(ESTIMATOR_TITLES[key], 1 - error) for key, error in self.signs.items()]
        frame = pd.DataFrame(rows, columns=["Sign", "Accuracy"])
        return with_formats(frame, {"Accuracy": "{:.0%}"})

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Without labels": self.table(),
            "Classes, led by those at risk": self._class_table(),
        }

    def _class_table(self) -> pd.DataFrame:
        shown = self._most_troubled_first()[:MOST_CLASSES]
        has_labels = any(each.labels for each in self.classes.values())
        rows = [
            {
                "Class": name,
                "Share in sources": each.source_share,
                "Predicted": each.predicted_share,
                "By the labels": each.estimated_share if self.labels else None,
                "Labels right": f"{each.labels_right} of {each.labels}" if has_labels else None,
                "Right in rehearsal": each.rehearsed_accuracy,
            }
            for name, each in shown
        ]
        frame = pd.DataFrame(rows).dropna(axis=1, how="all")
        with_formats(frame, dict.fromkeys(frame.select_dtypes(float), PERCENT))
        if rest := len(self.classes) - len(shown):
            frame.attrs["notes"] = [f"And {rest:,} more, which `json` gives."]
        return frame

    def plot(self) -> Figure:
        from edm_theory.common.theme import caption, panels, theme

        with theme():
            figure, row = panels(2 if self.rehearsals.left_out else 1)
            self._draw_accuracies(row[0])
            if self.rehearsals.left_out:
                self.rehearsals.draw(row[1])
            caption(figure, [self.headline()])
        return figure

    def _draw_accuracies(self, axes: Axes) -> None:
        """A dot for each estimate, and a bar for the range behind the forecast's."""
        from edm_theory.common.theme import BLUE, GREY, INK

        dots = [("Forecast", np.nan if self.cannot_tell_codes else self.predicted_error, BLUE)]
        dots += [(f"By {key}", error, GREY) for key, error in self.signs.items()]
        of_sources = "Source validation" if self.has_split else "Source rows"
        dots.append((of_sources, self.validation_error, GREY))
        if self.true_error_oracle is not None:
            dots.append(("True (oracle)", self.true_error_oracle, INK))

        width = 100 * (self.high - self.low)
        axes.barh(0, width, height=0.5, left=100 * (1 - self.high), alpha=0.3)
        for place, (_, error, color) in enumerate(dots):
            axes.plot(100 * (1 - error), place, "o", color=color)
        axes.set_yticks(range(len(dots)), [title for title, _, _ in dots])
        axes.set(title="Accuracy", xlabel="%", xlim=(-2, 102), ylim=(len(dots) - 0.5, -0.5))


def _cannot_tell_sentences(numbers: ForecastNumbers) -> list[str]:
    predicted_shares = [each.predicted_share for each in numbers.classes.values()]
    fullest = int(np.argmax(predicted_shares))
    fullest_class = {
        "name": list(numbers.classes)[fullest],
        "predicted": predicted_shares[fullest],
        "expected": numbers.class_shares[fullest],
    }
    return [
        CANNOT_TELL_SENTENCES[code].format(**fullest_class) for code in numbers.cannot_tell_codes
    ]

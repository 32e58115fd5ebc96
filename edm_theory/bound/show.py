"""The bounds and the Lipschitz constants in sentences, tables and figures.

A guarantee's fields are errors, as in the literature. Its sentences and tables give accuracies.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from edm_theory.bound.guarantees import (
    NewDomainBounds,
    StyleBounds,
    StyleCertificate,
    TailCertificate,
)
from edm_theory.bound.lipschitz import LipschitzConstants
from edm_theory.bound.theorem import TheoremTerms
from edm_theory.forecast.rehearsals import Rehearsals
from edm_theory.radius.wording import title
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.words import counted, some

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# These three were set by hand, to keep the tables short.
MOST_SOURCES = 6
"""With more sources than this, the theorem's table lists only the farthest."""
FARTHEST_SOURCES = 3
STEEPEST_DOMAINS = 8
"""How many domains the table of Jacobians lists."""


@dataclass(frozen=True, kw_only=True)
class Terms(TheoremTerms):
    """One version of Theorem 1."""

    def vacuity(self) -> str:
        """The end of a sentence that begins "Theorem 1"."""
        if not self.vacuous:
            return f"totals {self.total:.2f}, under 1, but as a proxy and not a guarantee."
        remedy = "No number of such domains would bring it under 1."
        if self.domains_needed:
            remedy = (
                f"It would take {self.domains_needed:,} real domains to bring it under 1, if r "
                "stayed as it is and each had the sources' risk, size and distance."
            )
        return f"is vacuous: it totals {self.total:.2f}, for a loss that cannot exceed 1. {remedy}"

    def against_n(self) -> pd.DataFrame:
        rows = [
            (terms.n, terms.inputs.r, terms.empirical, terms.environment, terms.task, terms.total)
            for terms in self.what_if or [self]
        ]
        frame = pd.DataFrame(rows, columns=["N", "r", "Empirical", "Environment", "Task", "Total"])
        frame["If like the sources"] = [sum(self.inputs.terms(n)) for n in frame["N"]]
        frame.attrs["notes"] = [
            "Synthetic domains are not independent draws, as real ones are. The total counts the "
            "risk, size and distance measured on each, and the last column those of the sources."
        ]
        return frame

    def draw(self, axes: Axes, title: str) -> None:
        """The terms stacked: solid for the real sources, pale for the what-if."""
        from edm_theory.common.theme import BACKING, BLUE, ORANGE, RED, SKY

        table = self.against_n()
        has_what_if = len(table) > 1
        heights = np.zeros(len(table))
        for term, color in ("Empirical", ORANGE), ("Task", SKY), ("Environment", BLUE):
            hatch = "//" if term == "Task" else ""
            bars = axes.bar(
                table.index, table[term], bottom=heights, fc=color, hatch=hatch, label=term
            )
            for bar in bars[1:]:
                bar.set_alpha(0.55)
            heights += table[term].to_numpy()
        totals = [f"{total:.2f}" for total in heights]
        axes.bar_label(bars, totals, padding=2, fontsize=9, bbox=BACKING)
        axes.axhline(1, color=RED, linestyle="--", label="vacuous from here")
        axes.set_xticks(table.index, table["N"])
        axes.set(title=f"{title} ({self.kind})", ylabel="Bound on the loss")
        axes.set_xlabel("N (pale: if synthetic domains were real)" if has_what_if else "N")
        axes.margins(x=0.03 if has_what_if else 1.5)
        axes.set_ylim(0, 1.45 * max(heights.max(), 1))  # The legend goes above the bars.
        axes.grid(axis="x", visible=False)
        axes.legend(loc="upper right", ncols=2)


@dataclass(frozen=True, repr=False)
class Certificates(Result, StyleBounds):
    """Bounds on the error of source images in synthetic styles."""

    def __str__(self) -> str:
        return (
            "This says nothing of the target: on source images in synthetic styles, accuracy is "
            f"at least {1 - self.environment.bound:.1%}, with probability "
            f"{1 - self.environment.delta:g}."
        )

    def table(self) -> pd.DataFrame:
        claims: dict[str, StyleCertificate] = {"Mean over all styles": self.environment}
        if tail := self.tail:
            claims[f"{_covered_share(tail.epsilon)} of styles (worst of {tail.styles})"] = tail
        rows = [
            (name, 1 - claim.measured, 1 - claim.bound, claim.images, claim.compared)
            for name, claim in claims.items()
        ]
        columns = ["Holds for", "Accuracy", "At least", "Images", "Checkpoints compared"]
        frame = pd.DataFrame(rows, columns=columns)
        return with_formats(frame, {"Accuracy": PERCENT, "At least": PERCENT})


@dataclass(frozen=True, kw_only=True, repr=False)
class NewDomain(Result, NewDomainBounds):
    """Bounds on the error in one more domain like the held-out ones."""

    assumption: str = (
        "The held-out domains and the new one are independent draws from one population, and "
        "nothing was selected on them."
    )

    def __str__(self) -> str:
        share = _covered_share(self.epsilon)
        if self.tail_bound is None:
            tail = (
                f"A bound for {share} of new domains needs {self.domains_needed} held-out ones: "
                f"{self.domains_needed - self.domains} more."
            )
        else:
            tail = f"{share} of new domains will show at least {1 - self.tail_bound:.1%}."
        return (
            f"In a new domain like the {self.domains:,} held-out ones, the expected accuracy is at "
            f"least {1 - self.bound:.1%} ({self.kind}, with probability {1 - self.delta:.4g}); "
            f"they average {1 - self.measured:.1%}. {tail}"
        )

    def table(self) -> pd.DataFrame:
        notes = [f"Assumed: {self.assumption}"]
        if self.gaps:
            notes.append(f"Counted as wrong: {counted(self.gaps, 'image')} with no known label.")
        if self.unlabelled:
            notes.append(f"Left out, since they have no label at all: {some(self.unlabelled)}.")
        accuracies = [(name, 1 - error) for name, error in self.worst.items()]
        frame = pd.DataFrame(accuracies, columns=["Worst held-out domains", "Accuracy"])
        frame.attrs["notes"] = notes
        return with_formats(frame, {"Accuracy": PERCENT})


def _covered_share(epsilon: float) -> str:
    return f"{100 * (1 - epsilon):.4g}%"


@dataclass(frozen=True, kw_only=True, repr=False)
class Bound(Result):
    """Theorem 1 in both versions, beside the estimate and the guarantees that can be given."""

    target: str
    sources: list[str]
    curve: str
    """The augmentation whose synthetic domains the what-if counts and the certificates cover."""
    as_printed: Terms
    as_proved: Terms | None
    estimate: Rehearsals | None
    """Source error + L·r, with L measured by leaving each source out."""
    certificate: StyleCertificate | None
    tail_certificate: TailCertificate | None
    r: float
    """By W1 in feature space, from the real sources."""
    floor: float
    """W1 between two samples of the target itself."""
    left_out: dict[str, str]
    """Why each part that is missing could not be computed."""
    new_domain: NewDomain | None = None
    """With several labelled targets: a guarantee for one more."""
    target_risk_oracle: float | None = None
    """What the theorem bounds: the mean of 1 − p(true class) on the target's labelled images."""

    @property
    def versions(self) -> dict[str, Terms]:
        both = {"As printed": self.as_printed, "As proved": self.as_proved}
        return {name: terms for name, terms in both.items() if terms}

    @property
    def in_styles(self) -> Certificates | None:
        return Certificates(self.certificate, self.tail_certificate) if self.certificate else None

    def __str__(self) -> str:
        lines = [str(self.new_domain)] if self.new_domain else []
        lines += [f"{name}, Theorem 1 {terms.vacuity()}" for name, terms in self.versions.items()]
        if self.target_risk_oracle is not None:
            lines.append(
                f"On the labelled images of {self.target}, that loss averages "
                f"{self.target_risk_oracle:.2f} (oracle)."
            )
        if self.estimate:
            lines.append(str(self.estimate))
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        """Theorem 1's terms and inputs, for the loss 1 − p(true class)."""
        notes = [f"The target's floor, between two samples of itself, is {self.floor:.4g}."]
        listed = np.arange(len(self.sources))
        if len(self.sources) > MOST_SOURCES:
            farthest_first = np.argsort(self.as_printed.inputs.distances)[::-1]
            listed = farthest_first[:FARTHEST_SOURCES]
            notes.append("Only the farthest sources are listed; `json` has all.")
        notes += [f"Left out: {key.replace('_', ' ')}. {why}" for key, why in self.left_out.items()]

        columns = {
            f"{name} ({terms.kind})": self._column(terms, listed)
            for name, terms in self.versions.items()
        }
        frame = pd.DataFrame(columns).reset_index(names="Quantity")
        frame.attrs["notes"] = notes
        return with_formats(frame, dict.fromkeys(columns, "{:,.5g}"))

    def _column(self, terms: Terms, listed_sources: np.ndarray) -> dict[str, float]:
        inputs = terms.inputs
        numbers = {
            "Empirical risk": terms.empirical,
            "Environment term": terms.environment,
            "Task term": terms.task,
            "Total": terms.total,
            "r, by W1": inputs.r,
            "L as printed, G as proved": inputs.constant,
            "L₀": terms.environment_constant,
        }
        for index in listed_sources:
            source = self.sources[index]
            numbers[f"{source}: images M"] = inputs.sizes[index]
            numbers[f"{source}: risk"] = inputs.risks[index]
            numbers[f"{source}: W1 to the target"] = inputs.distances[index]
            numbers[f"{source}: L"] = terms.task_constants[index]
        return numbers

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        if self.new_domain:
            tables["A new domain"] = self.new_domain.table()
        levels = f"N = {self.as_printed.n} and δ = {self.as_printed.inputs.delta}"
        tables[f"Theorem 1 for {self.target}, with {levels}"] = self.table()

        curve = title(self.curve)
        for name, terms in self.versions.items():
            if len(terms.what_if) > 1:
                tables[f"{name}, if {curve}'s domains were real: a what-if"] = terms.against_n()
        if certificates := self.in_styles:
            tables[f"In {curve}'s styles. {certificates}"] = certificates.table()
        return tables

    def plot(self) -> Figure:
        from edm_theory.common.theme import panels, theme

        with theme():
            figure, row = panels(len(self.versions))
            for (name, terms), axes in zip(self.versions.items(), row, strict=True):
                terms.draw(axes, name)
        return figure


class Quantity(NamedTuple):
    title: str
    kind: str


QUANTITIES = {
    "measured": Quantity("Error in the energy distance (measured L)", "estimate"),
    "head_spectral_norm": Quantity("Head: spectral norm", "exact"),
    "head_row_distance": Quantity("Head: largest distance between class rows", "exact"),
    "loss_in_features": Quantity("Loss in the features (Theorem 1's L)", "upper bound"),
    "loss_in_weights": Quantity("Loss in the head's weights (G)", "upper bound on the sample"),
    "loss_in_style": Quantity("Mean loss in the style, over EDM's styles", "lower bound"),
    "network_log10": Quantity("Logits in the pixels: log10 of the layer product", "upper bound"),
    "jacobian": Quantity("Logits in the pixels: Jacobian", "lower bound"),
}
"""By the field of `LipschitzConstants`."""
KINDS = {key: quantity.kind for key, quantity in QUANTITIES.items()}


@dataclass(frozen=True, kw_only=True, repr=False)
class Lipschitz(Result, LipschitzConstants):
    """How fast a model's error, loss and logits can change. The loss is 1 − p(true class)."""

    kinds: dict[str, str] = field(default_factory=KINDS.copy)
    """What kind of number each field is."""

    def __str__(self) -> str:
        worst = (
            "At worst, moving an image's features by one unit changes the probability of its class "
            f"by {self.loss_in_features:.3g} (an upper bound)."
        )
        if self.measured is None:
            return worst
        return (
            f"On a source that the head has not seen, each unit of energy distance costs "
            f"{100 * self.measured:.2g} points of accuracy: the measured L is {self.measured:.2g} "
            f"(an estimate).\n{worst}"
        )

    def table(self) -> pd.DataFrame:
        rows = []
        for key, quantity in QUANTITIES.items():
            value = getattr(self, key)
            if isinstance(value, float):  # The Jacobians have a table to themselves.
                rows.append((quantity.title, value, quantity.kind))
        frame = pd.DataFrame(rows, columns=["Quantity", "Value", "Kind"])
        frame.attrs["notes"] = [
            f"Left out: {QUANTITIES[key].title}. {why}" for key, why in self.left_out.items()
        ]
        return with_formats(frame, {"Value": "{:.4g}"})

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Lipschitz constants, for the loss 1 − p(true class)": self.table()}
        if self.jacobian:
            rows = [
                (domain, norms.largest, norms.median, norms.images)
                for domain, norms in self.jacobian.items()
            ]
            frame = pd.DataFrame(rows, columns=["Steepest domains", "Largest", "Median", "Images"])
            heading = "Logits in the pixels: norms of the Jacobian, each a lower bound"
            tables[heading] = frame.nlargest(STEEPEST_DOMAINS, "Largest")
        return tables

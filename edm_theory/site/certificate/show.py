"""A certificate in sentences, tables, a figure, and the statement to sign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from edm_theory.common.theme import BLUE, GREY, ORANGE, panels, render, theme
from edm_theory.site.certificate.estimate import ENOUGH_OF_A_CLASS, CertificateNumbers, Rate
from edm_theory.site.sample.show import span
from edm_theory.site.templates import TEMPLATES
from edm_train.base.display import Result, as_text, with_formats
from edm_train.base.words import counted, some
from edm_train.run.referral import Referral

MOST_CLASSES = 12
"""A larger confusion matrix is shown as a list of its mistakes. Set by hand."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Certificate(CertificateNumbers, Result):
    """What a random sample of labels certifies: accuracy, each class, and which images to refer."""

    cautions: list[str]
    """A sentence for each of `caution_codes`."""
    statement: Path | None = None

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self.findings(), *self.cautions])

    def headline(self) -> str:
        ending = f", and {self.gaps:,} not labelled" if self.gaps else f" ({1 - self.error:.0%})"
        return (
            f"Accuracy on {self.site} is {span(1 - self.high, 1 - self.low)}, certified at 95%: "
            f"{self.right:,} of {counted(self.labels, 'random image')} right{ending}."
        )

    def findings(self) -> Iterator[str]:
        yield from self._referral()
        yield from self._weakest_class()

    def _referral(self) -> Iterator[str]:
        if self.accuracy is None:
            return
        asked = f"{100 * self.accuracy:g}%"
        if self.referral_outcome == "certified":
            yield f"{self._referral_rule()} are at least {asked} right, certified at 95%."
            return
        yield f"These labels cannot certify {asked}, whatever is referred."
        if self.supported_accuracy and self.supported_share:
            yield (
                f"They support {self.supported_accuracy:.0%}, with "
                f"{1 - self.supported_share:.0%} of the images referred."
            )
        if self.referral_outcome == "needs_more_labels":
            yield f"If further labels go like these, about {self.more_labels:,} more would do."
        else:
            yield f"Not even its surest answers look {asked} right, so the model needs teaching."

    def _referral_rule(self) -> str:
        """What to refer, and then the start of a sentence about the images that are accepted."""
        assert self.accepted_share is not None
        referred = 1 - self.accepted_share
        if self.threshold:
            return (
                f"Refer images whose confidence is under {self.threshold:g} to a person: "
                f"{referred:.0%} of the site. The rest"
            )
        if referred > 0:
            return f'Refer only the {referred:.0%} called "unknown". The rest'
        return "No image need be referred: the answers"

    def _weakest_class(self) -> Iterator[str]:
        recalls = {
            name: check.recall.right / check.recall.count
            for name, check in self.classes.items()
            if check.recall.count
        }
        weakest = min(recalls, key=lambda name: recalls[name], default=None)
        if weakest is not None and recalls[weakest] < self.right / self.labels:
            found = _rate_text(self.classes[weakest].recall)
            yield f"The weakest class is {weakest}: the model finds {found}."

    def table(self) -> pd.DataFrame:
        rows = [
            (name, _rate_text(check.recall), _rate_text(check.precision), check.referred_share)
            for name, check in self.classes.items()
        ]
        frame = pd.DataFrame(rows, columns=["Class", "Recall", "Precision", "Referred"])
        frame = frame.dropna(axis="columns", how="all")
        frame.attrs["notes"] = list(self._scarce_classes())
        return with_formats(frame, {"Referred": "{:.0%}"})

    def _scarce_classes(self) -> Iterator[str]:
        counts = sorted((check.recall.count, name) for name, check in self.classes.items())
        few = [f"{n} of class {name}" for n, name in counts if 0 < n < ENOUGH_OF_A_CLASS]
        if few:
            more = max(check.more_labels or 0 for check in self.classes.values())
            yield f"The sample has only {some(few, 3)}: label about {more:,} more for ten of each."
        if absent := [name for count, name in counts if not count]:
            yield f"No image in the sample is of {some(absent)}, so that recall is unknown."

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Each class, with 95% ranges": self.table()}
        matrix = pd.DataFrame.from_dict(self.confusion, orient="index")
        answers = list(dict.fromkeys([*self.classes, *matrix.columns]))
        if len(answers) > MOST_CLASSES:
            return tables | {"The model's mistakes": self._mistakes()}
        matrix = matrix.reindex(index=list(self.confusion), columns=answers).fillna(0).astype(int)
        title = "Confusion matrix: a row for each label, a column for each of the model's answers"
        return tables | {title: matrix.reset_index(names="")}

    def _mistakes(self) -> pd.DataFrame:
        cells = [
            (label, answer, count)
            for label, row in self.confusion.items()
            for answer, count in row.items()
        ]
        frame = pd.DataFrame(cells, columns=["Label", "Answer", "Images"])
        return frame.query("Label != Answer").sort_values("Images", ascending=False)

    def plot(self) -> Figure:
        """The accuracy of the accepted images, against the share that is referred."""
        referred = [1 - share for share in self.curve["accepted_share"]]
        best_share = self.accepted_share or self.supported_share
        best_accuracy = self.accepted_low or self.supported_accuracy
        with theme():
            figure, (axes,) = panels()
            axes.plot(referred, self.curve["accuracy"], ".-", color=BLUE, label="In the sample")
            if self.accuracy:
                axes.axhline(self.accuracy, color=GREY, linestyle="--", label="Asked for")
            if best_share and best_accuracy:
                name = "Certified" if self.accepted_low else "The most that is supported"
                axes.plot(1 - best_share, best_accuracy, "D", color=ORANGE, label=name)
            axes.set(xlabel="Referred to a person", ylabel="Accuracy of the rest", xlim=(-0.03, 1))
            axes.set_ylim(min(axes.get_ylim()[0], 0.9) - 0.03, 1.01)
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.legend(loc="best")
        return figure


def statement_page(result: Certificate, caveats: Sequence[str]) -> str:
    svg_file = render(result.plot(), "svg").decode()
    return TEMPLATES.get_template("statement.html").render(
        result=result,
        caveats=caveats,
        tables={title: as_text(frame) for title, frame in result.tables().items()},
        figure=svg_file[svg_file.index("<svg") :],  # Without the XML header.
    )


def earlier_threshold_caution(earlier: Referral) -> str:
    return (
        f"The run keeps its threshold of {earlier.threshold:g}, certified on {earlier.date} "
        f"for {100 * earlier.accuracy:g}% on {earlier.site}."
    )


def _rate_text(rate: Rate) -> str:
    return f"{rate.right} of {rate.count} ({span(rate.low, rate.high)})" if rate.count else "–"

"""A certificate in sentences, tables, a figure, and the statement to sign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edm_theory.common.theme import BLUE, GREY, ORANGE, panels, render, theme
from edm_theory.site.certificate.estimate import (
    ENOUGH_OF_A_CLASS,
    CertificateCautionCode,
    CertificateNumbers,
    Rate,
)
from edm_theory.site.sample.show import Sample, independence_sentence, sentence, span
from edm_theory.site.templates import TEMPLATES
from edm_train.base.display import Result, as_text, with_formats
from edm_train.base.words import counted, some
from edm_train.run.referral import Certificates, Referral, withdrawal_notice

MOST_CLASSES = 12
"""A larger confusion matrix is shown as a list of its mistakes. Set by hand."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Certificate(CertificateNumbers, Result):
    """What a random sample of labels certifies: accuracy, each class, and which images to refer."""

    cautions: list[str]
    """A sentence for each of `caution_codes`."""
    statement: Path | None = None
    standing: Referral | None = None
    """The site's promise after this check. It may be an earlier one."""
    withdrawn: bool = False
    """Whether the site had a promise, and has lost it."""
    exports: tuple[str, ...] = ()
    """The SHA-256 of each ONNX file that has the standing promise's threshold."""

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self.findings(), *self.cautions])

    def headline(self) -> str:
        """The promise, or the lack of one."""
        if self.accuracy is None:
            return self._measured()
        asked = f"{100 * self.accuracy:g}%"
        if self.referral_outcome == "needs_more_labels":
            return f"No promise yet: so few labels cannot certify {asked} on {self.site}."
        if self.referral_outcome != "certified":
            return f"No promise: these labels cannot certify {asked} on {self.site}."
        answers = "answers" if self.accepted_share == 1 else "accepted answers"
        return f"On {self.site}, at least {asked} of the {answers} are right, with 95% confidence."

    def findings(self) -> Iterator[str]:
        if self.accuracy is None:
            yield "This measures the accuracy, and makes no promise of its own."
        elif self.referral_outcome == "certified":
            yield self._referral_rule()
            yield self._measured()
        else:
            yield self._measured()
            yield from self._what_would_help(f"{100 * self.accuracy:g}%")
        if self.repeats:
            yield independence_sentence(
                self.independent_images + self.repeats, self.independent_images
            )
        yield from self._weakest_class()

    def _measured(self) -> str:
        ending = (
            f", and {self.gaps:,} not labelled"
            if self.gaps
            else f" ({self.right / self.labels:.0%})"
        )
        if self.low is None or self.high is None:
            return (
                f"The model got {self.right:,} of {counted(self.labels, 'accepted image')} right"
                f"{ending}. No referred image was checked, so that is not the site's accuracy."
            )
        count = f"{self.right:,} of {counted(self.labels, 'random image')} right{ending}"
        # The search for a threshold shares its confidence out, so it can fail just under the range.
        has_failed = self.accuracy is not None and self.threshold is None
        if has_failed and 1 - self.high >= (self.accuracy or 0):
            return f"The model got {count}, which is close to enough."
        return (
            f"Accuracy on {self.site} is {span(1 - self.high, 1 - self.low)} if nothing is "
            f"referred, with 95% confidence: {count}."
        )

    def _what_would_help(self, asked: str) -> Iterator[str]:
        if self.attempt > 1:
            yield f"This is attempt {self.attempt} with this model, so it needs more evidence."
        if self.supported_accuracy and self.supported_share:
            yield (
                f"The labels support {self.supported_accuracy:.0%}, with "
                f"{1 - self.supported_share:.0%} of the images referred."
            )
        if self.referral_outcome == "needs_more_images":
            yield "Too few images are left to label. Gather more, teach more, or ask for less."
        elif self.referral_outcome == "needs_teaching":
            yield f"More labels are unlikely to show {asked}, so the model needs teaching."
        elif self.gaps:
            yield "Images without a label count as mistakes, so label those first."
        elif self.scope == "accepted":
            more = counted(self.more_labels or 0, "more label")
            yield f"It takes at least {more}, with no further mistake."
        else:
            yield f"If further labels go like these, about {self.more_labels:,} more would do."

    def _referral_rule(self) -> str:
        assert self.accepted_share is not None
        referred = 1 - self.accepted_share
        if self.threshold:
            return (
                f"Refer images whose confidence is under {self.threshold:g} to a person: "
                f"{referred:.0%} of the site. The others are accepted."
            )
        if referred > 0:
            return f'Refer only the {referred:.0%} called "unknown". The others are accepted.'
        return "No image need be referred to a person."

    def _weakest_class(self) -> Iterator[str]:
        recalls = {
            name: check.recall.right / check.recall.count
            for name, check in self.classes.items()
            if check.recall.count
        }
        weakest = min(recalls, key=lambda name: recalls[name], default=None)
        if weakest is not None and recalls[weakest] < self.right / self.labels:
            found = _rate_text(self.classes[weakest].recall)
            among = " among the accepted images" if self.scope == "accepted" else ""
            yield f"The weakest class{among} is {weakest}: the model finds {found}."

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
            advice = (
                f": label about {more:,} more for ten of each" if more <= self.labels_left else ""
            )
            yield f"The sample has only {some(few, 3)}{advice}."
        if absent := [name for count, name in counts if not count]:
            yield f"No image in the sample is of {some(absent)}, so that recall is unknown."

    def tables(self) -> dict[str, pd.DataFrame]:
        among = " among the accepted images" if self.scope == "accepted" else ""
        tables = {f"Each class{among}, with 95% ranges": self.table()}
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
        """The accuracy of the accepted images, against the share that is referred.

        Of a sequential test, the mistakes against the number that would pass.
        """
        if self.scope == "accepted":
            return self._plot_test()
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

    def _plot_test(self) -> Figure:
        mistakes = self.curve["mistakes"]
        allowed = self.curve["allowed"]
        with theme():
            figure, (axes,) = panels()
            # Half a mistake of margin, so that a line which passes lies inside the shaded area.
            top = [count + 0.5 for count in allowed]
            labels = range(1, len(allowed) + 1)
            axes.fill_between(
                labels, -0.5, top, step="post", color=ORANGE, alpha=0.3, label="Passes"
            )
            axes.step(
                labels[: len(mistakes)], mistakes, where="post", color=BLUE, label="The sample"
            )
            axes.set(xlabel="Labels", ylabel="Mistakes so far", xlim=(0, len(allowed)))
            axes.set_ylim(-0.5, max(*mistakes, *allowed, 2) + 1)
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend(loc="upper left")
        return figure


def with_record(
    result: Certificate, certificates: Certificates, target: str, is_read_only: bool
) -> Certificate:
    """With what the site's certificate holds after this check, and the cautions that follow."""
    cautions: dict[CertificateCautionCode, str] = {}
    record = certificates[result.site]
    promise = record.promise
    if record.withdrawal:
        cautions["promise_withdrawn"] = withdrawal_notice(record)
    elif promise and result.threshold is None:
        cautions["earlier_threshold_kept"] = (
            f"The promise of {100 * promise.accuracy:g}% from {promise.date} stands, with its "
            f"threshold of {promise.threshold:g}: these labels do not contradict it."
        )
    others = [each for each in certificates.values() if each is not record]
    if ended := [each for each in others if each.withdrawal and each.withdrawal.by == target]:
        cautions["another_sites_promise_withdrawn"] = " ".join(map(withdrawal_notice, ended))
    if is_read_only:
        cautions["run_is_read_only"] = (
            "The run is read-only, so `predict`, `monitor` and `export` know nothing of this "
            "check. For that, certify a copy that can be written to."
        )
    return replace(
        result,
        standing=promise,
        withdrawn=record.withdrawal is not None,
        exports=record.exports if promise else (),
        caution_codes=[*result.caution_codes, *cautions],
        cautions=[*result.cautions, *cautions.values()],
    )


def statement_page(result: Certificate, sample: Sample, caveats: Sequence[str]) -> str:
    """For a reader without the files, so it names no path, image or line."""
    svg_file = render(result.plot(), "svg").decode()
    of_sample = [sentence(replace(caution, images=())) for caution in sample.coded_cautions]
    of_record = result.cautions[len(of_sample) :]
    model = Path(result.model)
    return TEMPLATES.get_template("statement.html").render(
        result=result,
        model=model.name or model.resolve().name,
        of_record=[line.replace("`", "") for line in of_record],
        cautions=[line.replace("`", "") for line in [*of_sample, *caveats]],
        tables={title: as_text(frame) for title, frame in result.tables().items()},
        figure=svg_file[svg_file.index("<svg") :],  # Without the XML header.
    )


def _rate_text(rate: Rate) -> str:
    return f"{rate.right} of {rate.count} ({span(rate.low, rate.high)})" if rate.count else "–"

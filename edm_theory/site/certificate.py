"""What a random sample of labels certifies: accuracy, each class, and which images to refer."""

import datetime
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from edm_theory.common.results import record
from edm_theory.common.theme import BLUE, GREY, ORANGE, panels, render, theme
from edm_theory.maths.betting import LearnThenTest, interval
from edm_theory.site.picking import PAGES
from edm_theory.site.sample import LabelFiles, Sample, checked, class_names, predictions, span
from edm_train.base.destination import check_output
from edm_train.base.display import Result, as_text, with_formats
from edm_train.base.errors import InputError
from edm_train.base.files import write_json, write_text
from edm_train.base.precision import Precision
from edm_train.base.words import counted, some
from edm_train.data.labels import BLANK, CANNOT_TELL, NONE_OF_THESE, WORDS
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.run.referral import Referral, read_referral, weights_hash, write_referral
from edm_train.run.scores import confidence as confidence_of

if TYPE_CHECKING:
    from edm_train.run.model import Model

ENOUGH_OF_A_CLASS = 10
MOST_CLASSES = 12
"""A larger confusion matrix is shown as a list of its mistakes."""


@dataclass(frozen=True)
class Rate:
    """So many right of so many, and bounds on the rate for future images."""

    right: int
    count: int
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.right} of {self.count} ({span(self.low, self.high)})" if self.count else "–"


@dataclass(frozen=True)
class ClassCheck:
    recall: Rate
    """Of the images of this class. Its bounds allow that the unanswered images may be of it."""
    precision: Rate
    """Of the images that the model gives this class."""
    more_labels: int | None
    """About how many more random labels would bring ten of this class. None if it has not come."""
    referred_share: float | None
    """Of the site's images that the model gives this class."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Certificate(Result):
    site: str
    model: str
    model_hash: str | None
    date: str
    images: int
    labels: int
    right: int
    gaps: int
    """How many of the sample's images have no answer. They count as mistakes."""
    error: float
    low: float
    high: float
    """Bounds on the error."""
    classes: dict[str, ClassCheck]
    confusion: dict[str, dict[str, int]]
    """Counts by the label given, and then by the model's answer. Zeros are left out."""
    curve: dict[str, list[float]]
    """For each `threshold` tried: the site's `accepted_share`, and the sample's `accuracy`."""
    accuracy: float | None
    """What was asked for."""
    threshold: float | None = None
    accepted_share: float | None = None
    accepted_low: float | None = None
    """At least this share of the accepted images is right."""
    supported_accuracy: float | None = None
    supported_share: float | None = None
    """If no threshold keeps `accuracy`: the most that one does keep, and what it accepts."""
    more_labels: int | None = None
    """About how many more would certify `accuracy`, if they go like these. None if none would."""
    cautions: list[str] = field(default_factory=list)
    statement: Path | None = None
    precisions: tuple[Precision, ...] = ("float32",)
    """The figures hold in each of these. An exported model runs in float32. A features file's
    figures are for its own logits, so it has none."""

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self.findings(), *self.cautions])

    def headline(self) -> str:
        share = f", and {self.gaps:,} not labelled" if self.gaps else f" ({1 - self.error:.0%})"
        return (
            f"Accuracy on {self.site} is {span(1 - self.high, 1 - self.low)}, certified at 95%: "
            f"{self.right:,} of {counted(self.labels, 'random image')} right{share}."
        )

    def findings(self) -> Iterator[str]:
        yield from self._referral()
        recalls = {name: own.recall for name, own in self.classes.items()}
        found = {name: own.right / own.count for name, own in recalls.items() if own.count}
        weakest = min(found, key=found.__getitem__, default=None)
        if weakest is not None and found[weakest] < self.right / self.labels:
            yield f"The weakest class is {weakest}: the model finds {recalls[weakest]}."

    def _referral(self) -> Iterator[str]:
        if self.accuracy is None:
            return
        asked = f"{100 * self.accuracy:g}%"
        if self.accepted_share is not None:
            rule = "No image need be referred: the answers"
            if self.accepted_share < 1:
                rule = f'Refer only the {1 - self.accepted_share:.0%} called "unknown". The rest'
            if self.threshold:
                rule = (
                    f"Refer images whose confidence is under {self.threshold:g} to a person: "
                    f"{1 - self.accepted_share:.0%} of the site. The rest"
                )
            yield f"{rule} are at least {asked} right, certified at 95%."
            return
        yield f"These labels cannot certify {asked}, whatever is referred."
        if self.supported_accuracy and self.supported_share:
            yield (
                f"They support {self.supported_accuracy:.0%}, with "
                f"{1 - self.supported_share:.0%} of the images referred."
            )
        if self.more_labels:
            yield f"If further labels go like these, about {self.more_labels:,} more would do."
        else:
            yield f"Not even its surest answers look {asked} right, so the model needs teaching."

    def table(self) -> pd.DataFrame:
        rows = [
            (name, str(own.recall), str(own.precision), own.referred_share)
            for name, own in self.classes.items()
        ]
        frame = pd.DataFrame(rows, columns=["Class", "Recall", "Precision", "Referred"])
        frame = frame.dropna(axis="columns", how="all")
        frame.attrs["notes"] = [*self._scarce_classes()]
        return with_formats(frame, {"Referred": "{:.0%}"})

    def _scarce_classes(self) -> Iterator[str]:
        counts = sorted((own.recall.count, name) for name, own in self.classes.items())
        if few := [f"{n} of class {name}" for n, name in counts if 0 < n < ENOUGH_OF_A_CLASS]:
            more = max(own.more_labels or 0 for own in self.classes.values())
            yield f"The sample has only {some(few, 3)}: label about {more:,} more for ten of each."
        if absent := [name for count, name in counts if not count]:
            yield f"No image in the sample is of {some(absent)}, so that recall is unknown."

    def tables(self) -> dict[str, pd.DataFrame]:
        matrix = pd.DataFrame.from_dict(self.confusion, orient="index")
        answers = [*dict.fromkeys([*self.classes, *matrix.columns])]
        if len(answers) <= MOST_CLASSES:
            title = (
                "Confusion matrix: a row for each label, a column for each of the model's answers"
            )
            matrix = matrix.reindex(index=[*self.confusion], columns=answers).fillna(0).astype(int)
            mistakes = matrix.reset_index(names="")
        else:
            title = "The model's mistakes"
            cells = [(a, b, n) for a, row in self.confusion.items() for b, n in row.items()]
            mistakes = pd.DataFrame(cells, columns=["Label", "Answer", "Images"])
            mistakes = mistakes.query("Label != Answer").sort_values("Images", ascending=False)
        return {"Each class, with 95% ranges": self.table(), title: mistakes}

    def plot(self) -> Figure:
        """The accuracy of the accepted images, against the share that is referred."""
        referred = [1 - share for share in self.curve["accepted_share"]]
        with theme():
            figure, (axes,) = panels()
            axes.plot(referred, self.curve["accuracy"], ".-", color=BLUE, label="In the sample")
            if self.accuracy:
                axes.axhline(self.accuracy, color=GREY, linestyle="--", label="Asked for")
            share = self.accepted_share or self.supported_share
            if share and (low := self.accepted_low or self.supported_accuracy):
                name = "Certified" if self.accepted_low else "The most that is supported"
                axes.plot(1 - share, low, "D", color=ORANGE, label=name)
            axes.set(xlabel="Referred to a person", ylabel="Accuracy of the rest", xlim=(-0.03, 1))
            axes.set_ylim(min(axes.get_ylim()[0], 0.9) - 0.03, 1.01)
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.legend(loc="best")
        return figure


def certify(
    subject: "Model | Subject",
    labels: LabelFiles | None = None,
    *,
    accuracy: float | None = None,
    target: str | Path | None = None,
    out: str | Path | None = None,
) -> Certificate:
    """Certify a model on a site, write the statement, and keep the threshold with the run.

    `labels` is the random sample from `label`, filled in; a partly labelled target needs none.
    `out` is the statement, ending in .html, or a folder for it; by default, the run's.
    """
    if accuracy is not None and not 0 < accuracy < 1:
        raise InputError(f"Give `accuracy` as a fraction under 1, such as 0.9, not {accuracy:g}.")
    subject = as_subject(subject, target, on_demand=True)
    page = Path(subject.origin.folder if out is None else out)
    page = page if page.suffix == ".html" else page / "statement.html"
    for path in page, page.with_suffix(".json"):
        check_output(path)
    site = subject.pick_target(target)
    sample = checked(subject, site, labels)
    rule = "Only a random sample of images that the model was not trained on can certify it."
    remedy = "Draw one with `edm-theory label`, fill it in, and give it as `labels`."
    if sample is None:
        raise InputError(f"{rule} {remedy}")
    if not sample.certified:
        raise InputError(
            f"{rule} These labels are not one: they were picked for training or by hand, they mix "
            f"several samples, the model learnt from some, or the site has changed since. {remedy}"
        )
    result = replace(certificate(subject, site, sample, accuracy), statement=page)
    if subject.origin.model is not None:
        from edm_theory.site.monitor import remember_site

        remember_site(subject, site)
        result = _kept_with(subject.origin.model, result)
    figure = render(result.plot(), "svg").decode()
    html = PAGES.get_template("statement.html").render(
        result=result,
        caveats=subject.caveats,
        tables={title: as_text(frame) for title, frame in result.tables().items()},
        figure=figure[figure.index("<svg") :],
    )
    write_text(page, html)
    write_json(page.with_suffix(".json"), record(result, subject.caveats))
    return result


def _kept_with(model: "Model", result: Certificate) -> Certificate:
    if result.threshold is not None and result.accuracy and result.accepted_share:
        found = result.threshold, result.accuracy, result.accepted_share
        write_referral(model.path, Referral(*found, result.site, result.date, result.precisions))
    elif earlier := read_referral(model.path):
        # Dropping it would have `predict` accept every image.
        caution = (
            f"The run keeps its threshold of {earlier.threshold:g}, certified on {earlier.date} "
            f"for {100 * earlier.accuracy:g}% on {earlier.site}."
        )
        return replace(result, cautions=[*result.cautions, caution])
    return result


def certificate(subject: Subject, site: str, sample: Sample, accuracy: float | None) -> Certificate:
    """What a random sample shows. This stores nothing."""
    rows = subject.rows(site)
    predicted, confidence = _answers(subject, subject.logits_of(rows))
    test = LearnThenTest(confidence, sample.delta)
    # These have a row for each precision, and a column for each image of the sample.
    called, sure = zip(*(_answers(subject, own) for own in sample.logits.values()), strict=True)
    # A threshold accepts a mistake if any precision does, and a right answer only if all do.
    least_favourable = np.where(sample.wrong, np.max(sure, axis=0), np.min(sure, axis=0))
    counts = test.counts(least_favourable, ~sample.wrong)
    is_met = counts[:, 1] > 0
    curve = {
        "threshold": test.thresholds[is_met].tolist(),
        "accepted_share": test.shares[is_met].tolist(),
        "accuracy": np.divide(*counts[is_met].T).tolist(),
    }
    referral = _referral(test, counts, len(sample.rows), accuracy) if accuracy else {}
    classes = {}
    for index, name in enumerate(class_names(subject)):
        own, threshold = confidence[predicted == index], referral.get("threshold")
        referred = None if threshold is None or not len(own) else float(np.mean(own < threshold))
        checks = [_class_check(sample, answers == index, index, referred) for answers in called]
        classes[name] = _widest(checks)
    names, confusion = dict(enumerate(classes)) | WORDS | {BLANK: "no label"}, {}
    for answer, name in names.items():
        if given := Counter(sorted(called[0][sample.answers == answer].tolist())):
            confusion[name] = {names[own]: count for own, count in given.items()}
    return Certificate(
        site=site,
        model=subject.name,
        model_hash=weights_hash(subject.origin.model.path) if subject.origin.model else None,
        date=datetime.date.today().isoformat(),
        images=subject.population.get(site, len(rows)),
        labels=len(sample.rows),
        right=int(np.sum(~sample.wrong)),
        gaps=int(np.sum(sample.answers == BLANK)),
        error=sample.error,
        low=sample.low,
        high=sample.high,
        classes=classes,
        confusion=confusion,
        curve=curve,
        accuracy=accuracy,
        cautions=sample.cautions,
        precisions=tuple(filter(None, sample.logits)),
        **referral,
    )


def _answers(subject: Subject, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class and confidence. An "unknown" is always referred, so it has the least."""
    predicted = predictions(subject, logits)
    return predicted, np.where(predicted == NONE_OF_THESE, -1, confidence_of(logits))


def _widest(checks: Sequence[ClassCheck]) -> ClassCheck:
    """The first precision's counts, with ranges that hold in all."""

    def covering(rates: list[Rate]) -> Rate:
        low, high = min(rate.low for rate in rates), max(rate.high for rate in rates)
        return replace(rates[0], low=low, high=high)

    recall = covering([check.recall for check in checks])
    precision = covering([check.precision for check in checks])
    return replace(checks[0], recall=recall, precision=precision)


def _referral(
    test: LearnThenTest, counts: np.ndarray, labels: int, accuracy: float
) -> dict[str, Any]:
    if (index := test.widest(counts, accuracy)) is not None:
        return {
            "threshold": float(test.thresholds[index]),
            "accepted_share": float(test.shares[index]),
            "accepted_low": accuracy,
        }
    found: dict[str, Any] = {}
    for percent in range(math.ceil(100 * accuracy) - 1, 0, -1):
        if (index := test.widest(counts, percent / 100)) is not None:
            found["supported_accuracy"] = percent / 100
            found["supported_share"] = float(test.shares[index])
            break
    for more in np.unique(10 * np.geomspace(1, 1000, 60).round().astype(int)).tolist():
        if test.widest(counts * (1 + more / labels), accuracy) is not None:
            return found | {"more_labels": more}
    return found


def _class_check(
    sample: Sample, is_called: np.ndarray, index: int, referred: float | None
) -> ClassCheck:
    is_it, is_open = sample.answers == index, np.isin(sample.answers, (BLANK, CANNOT_TELL))
    right, count, called = (int(own.sum()) for own in (is_it & is_called, is_it, is_called))
    open_called, open_others = (int(np.sum(is_open & own)) for own in (is_called, ~is_called))
    low = interval(right, count - right, open_others, sample.delta)[0]
    high = interval(right, count - right, open_called, sample.delta)[1]
    precision = interval(right, called - right - open_called, open_called, sample.delta)
    more = math.ceil(max(ENOUGH_OF_A_CLASS - count, 0) * len(is_it) / count) if count else None
    return ClassCheck(
        Rate(right, count, low, high), Rate(right, called, *precision), more, referred
    )

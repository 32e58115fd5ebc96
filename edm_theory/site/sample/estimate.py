"""A model's error on the labelled images of a site, and whether its range is guaranteed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from edm_theory.maths.betting import interval
from edm_theory.site.options import LabelFiles
from edm_theory.site.sample.order import (
    REPEAT_KEY,
    identities_of,
    in_reserved_third,
    may_be_checked,
    sets_of,
    taught_identities,
    was_taught_on,
)
from edm_theory.site.sample.recognition import is_no_coincidence, recognise
from edm_theory.site.sample.sets import is_repeat
from edm_theory.site.sample.stored import (
    LOST,
    DrawnSample,
    Plan,
    identity_texts,
    model_key,
    names_of,
    shared_samples,
    stored_samples,
)
from edm_train.base.errors import InputError, warn
from edm_train.base.precision import Precision
from edm_train.base.words import counted
from edm_train.data.image_table import SOURCE_USES
from edm_train.data.labels import BLANK, CANNOT_TELL, NONE_OF_THESE, read_labels
from edm_train.features.subject import Subject
from edm_train.run.scores import confidence as confidence_of

DELTA = 0.05
"""The probability that a range misses the truth. A sample may be used for several models, so this
is split between them by the union bound: 0.045 + 10 × 0.0005. The split was set by hand."""
OTHER_MODELS = 10
THIS_MODEL_DELTA = 0.045
"""For the model that the sample was drawn for."""
OTHER_MODEL_DELTA = 0.005 / OTHER_MODELS
"""For each other model that is checked on it."""

SampleCautionCode = Literal[
    "not_random",
    "drawn_for_another_model",
    "beyond_reserved_third",
    "not_independent",
    "saved_again",
    "lost_image",
    "blank_label",
    "missing_row",
    "cannot_tell",
    "none_of_these",
    "precisions_disagree",
    "no_bfloat16",
]


@dataclass(frozen=True)
class SampleCaution:
    code: SampleCautionCode
    count: int = 0
    """How many images it is about, if it is about some."""
    images: tuple[tuple[str, str | None], ...] = ()
    """For images without a class: each one's name, and the file and line that list it, if any."""


@dataclass(frozen=True)
class SampleNumbers:
    """Labelled images of one target, and the model's error on images like them."""

    rows: np.ndarray
    answers: np.ndarray
    """Per row: a class, BLANK, CANNOT_TELL or NONE_OF_THESE."""
    wrong: np.ndarray
    """Per row. An image is right only if the model gives the labeller's answer in every
    precision."""
    repeats: np.ndarray
    """Per row: whether an earlier one is of the same picture, burst or group."""
    logits: dict[Precision | None, np.ndarray]
    """What `predict` and an exported model may give for the rows."""
    error: float
    low: float
    high: float
    """Bounds on the error."""
    certified: bool
    """Whether the images are known to be a random sample, without which the range says nothing."""
    delta: float
    """The range misses the truth with at most this probability."""
    class_shares: np.ndarray
    coded_cautions: list[SampleCaution]
    following: np.ndarray | None
    """The rows to label next, led by any gaps. None if these labels cannot be continued."""
    id: str
    """The same for any labels of one sample."""
    site: str
    """The certificate that the sample was drawn for."""
    site_rows: np.ndarray
    """The target's rows, without any that came after the sample was drawn."""
    independent: int
    """How many of those are independent of one another."""
    lost: int
    """How many of the sample's images are gone. They count as unanswered, beside `rows`."""
    plan: Plan | None
    """With a plan, every figure is about the accepted images, and not about the site."""


@dataclass(frozen=True)
class _Found:
    """The random sample that some labels belong to."""

    order: np.ndarray
    """The rows to label, with LOST for an image that is gone."""
    size: int
    """How far the labeller came. Blanks before that are gaps."""
    id: str
    site: str
    site_rows: np.ndarray
    cautions: list[SampleCaution]
    plan: Plan | None = None
    is_for_this_model: bool = True
    can_go_on: bool = True


@dataclass(frozen=True)
class _SiteAnswers:
    """All that is known of a target's labels. Each array has an entry for each of its rows."""

    answers: np.ndarray
    is_listed: np.ndarray
    """Whether a file lists the row. Without files, the data set's own labels are the list."""
    is_prelabelled: np.ndarray
    """Whether the data set itself labels the row."""
    lines: dict[int, str]
    """By row of the subject: the file and line that list it."""
    lists_trained_images: bool

    @property
    def is_answered(self) -> np.ndarray:
        return self.is_listed & (self.answers != BLANK)


def class_names(subject: Subject) -> Sequence[str]:
    return subject.classes or [str(index) for index in range(subject.require("logits").shape[1])]


def answerable_classes(subject: Subject) -> Sequence[str]:
    """Those that a labeller chooses among: without the one that was taught by "none of these"."""
    model = subject.origin.model
    return class_names(subject)[: model.task.none_class if model else None]


def predictions(subject: Subject, logits: np.ndarray) -> np.ndarray:
    """As `predict` answers: where the model says "unknown", NONE_OF_THESE."""
    answers = logits.argmax(axis=1)
    if subject.origin.model is not None:
        answers[subject.origin.model.selection.rejection.rejects(logits)] = NONE_OF_THESE
    return answers


def referral_confidence(subject: Subject, logits: np.ndarray) -> np.ndarray:
    """An image called "unknown" is always referred, so it gets -1, below every threshold."""
    is_unknown = predictions(subject, logits) == NONE_OF_THESE
    return np.where(is_unknown, -1, confidence_of(logits))


def prelabelled_answers(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """The labels that came with a partly labelled target, and BLANK for its other rows.

    A fully labelled target is a benchmark. Only the oracle may read its labels, so all are BLANK.
    """
    is_none = subject.unknown[rows] | (subject.label[rows] >= len(answerable_classes(subject)))
    answers = np.where(is_none, NONE_OF_THESE, subject.label[rows])
    return answers if BLANK in answers else np.full(len(rows), BLANK)


def score_labels(subject: Subject, target: str, labels: LabelFiles | None) -> SampleNumbers | None:
    """Score the model on the sample that the labels belong to. None if no image has an answer.

    Labels that are no random sample are scored as they are, and the result is not `certified`.
    """
    site_rows = subject.rows(target)
    site = _read_answers(subject, target, labels)
    if not site.is_answered.any():
        return None

    found = _find_sample(subject, target, site)
    following = None
    if found:
        reached = found.order[: found.size]
        rows = reached[reached != LOST]
        lost = len(reached) - len(rows)
        delta = THIS_MODEL_DELTA if found.is_for_this_model else OTHER_MODEL_DELTA
        if found.can_go_on:
            following = found.order[np.isin(found.order, site_rows[site.answers == BLANK])]
    else:
        rows = site_rows[site.is_listed | site.is_prelabelled]
        lost = 0
        delta = DELTA
    answers = site.answers[np.searchsorted(site_rows, rows)]
    drawn_from = found.site_rows if found else site_rows
    repeats = is_repeat(sets_of(subject, target, rows))

    logits = subject.logits_by_precision(rows)
    is_right_in = np.array([predictions(subject, each) == answers for each in logits.values()])
    is_wrong = is_right_in.sum(axis=0) < len(logits)
    is_disputed = is_wrong & is_right_in.any(axis=0)
    # An undecided image counts as wrong for the lower bound of the accuracy, and as right for the
    # upper bound.
    is_undecided = np.isin(answers, (BLANK, CANNOT_TELL)) | is_disputed
    undecided = int(is_undecided.sum()) + lost
    least_accuracy, most_accuracy = rate_bounds(
        ~is_wrong, is_wrong & ~is_undecided, undecided, repeats, delta
    )
    class_counts = np.bincount(answers[answers >= 0], minlength=len(class_names(subject)))
    class_counts[len(answerable_classes(subject)) :] = np.sum(answers == NONE_OF_THESE)
    return SampleNumbers(
        rows=rows,
        answers=answers,
        wrong=is_wrong,
        repeats=repeats,
        logits=logits,
        error=float(is_wrong.mean()),
        low=1 - most_accuracy,
        high=1 - least_accuracy,
        delta=delta,
        certified=found is not None,
        class_shares=class_counts / len(rows),
        coded_cautions=[
            *(found.cautions if found else [SampleCaution("not_random")]),
            *([SampleCaution("not_independent", int(repeats.sum()))] if repeats.any() else []),
            *([SampleCaution("lost_image", lost)] if lost else []),
            *_answer_cautions(subject, rows[is_wrong], answers[is_wrong], site.lines),
            *_precision_cautions(subject, int(is_disputed.sum())),
        ],
        following=following,
        id=found.id if found else "",
        site=found.site if found else target,
        site_rows=drawn_from,
        independent=len(np.unique(sets_of(subject, target, drawn_from))),
        lost=lost,
        plan=found.plan if found else None,
    )


def rate_bounds(
    is_hit: np.ndarray, is_miss: np.ndarray, unanswered: int, repeats: np.ndarray, delta: float
) -> tuple[float, float]:
    """Bounds on the share of hits. A repeat is no new evidence, so it can only widen them."""
    low, _ = interval(int(np.sum(is_hit & ~repeats)), int(is_miss.sum()), unanswered, delta)
    _, high = interval(int(is_hit.sum()), int(np.sum(is_miss & ~repeats)), unanswered, delta)
    return low, high


def _find_sample(subject: Subject, target: str, site: _SiteAnswers) -> _Found | None:
    """Stored samples come first, since only they know which images the site had at the time."""
    listings = [site.is_listed]
    if site.lists_trained_images:
        # The files for teaching were given too. Their rows without a class were never trained on,
        # so they are still listed here and hide the sample. Then try again with classes only.
        listings.append(site.is_listed & (site.answers >= 0))
    samples = stored_samples(subject)
    for is_listed in listings:
        if not (is_listed & site.is_answered).any():
            continue
        if match := _among_stored(subject, target, site, is_listed, samples):
            return match[1]
        shared = shared_samples(subject, target)
        if match := _among_stored(subject, target, site, is_listed, shared):
            return _reused(subject, target, site, *match)
        if found := _recognised(subject, target, site, is_listed):
            return found
    return None


def _among_stored(
    subject: Subject,
    target: str,
    site: _SiteAnswers,
    is_listed: np.ndarray,
    samples: list[DrawnSample],
) -> tuple[DrawnSample, _Found] | None:
    """The stored sample that starts with the listed rows, with the fewest deleted."""
    site_rows = subject.rows(target)
    listed = site_rows[is_listed]
    answered = site_rows[is_listed & site.is_answered]
    never_asked = site_rows[site.is_prelabelled & ~is_listed]

    best: tuple[DrawnSample, np.ndarray, np.ndarray] | None = None
    fewest_deleted = math.inf
    model = model_key(subject)
    for sample in samples:
        rows = sample.rows_in(subject, target, listed)
        order = rows[sample.to_label]
        asked = order[~np.isin(order, never_asked) & (order != LOST)]
        places = np.flatnonzero(np.isin(asked, listed))
        if len(places) < len(listed):
            continue
        start = int(places[-1]) + 1
        deleted = start - len(listed)
        population = len(sample.order) if sample.plan else len(asked)
        may_be_chance = deleted or sample.model != model
        if may_be_chance and not is_no_coincidence(len(listed), start, population):
            continue
        # Of equal fits the oldest is taken, unless a later one was drawn for another site.
        is_for_another_site = best is not None and sample.site != best[0].site
        if deleted < fewest_deleted or (deleted == fewest_deleted and is_for_another_site):
            best = sample, rows, order
            fewest_deleted = deleted
    if best is None:
        return None

    sample, rows, order = best
    size = int(np.flatnonzero(np.isin(order, answered))[-1]) + 1
    present = order[:size][order[:size] != LOST]
    changed = len(set(identity_texts(subject, present)) - set(sample.identities))
    return sample, _Found(
        order=order,
        size=size,
        id=sample.id,
        site=target if sample.site == sample.target else sample.site,
        site_rows=np.sort(rows[rows != LOST]),
        cautions=[SampleCaution("saved_again", changed)] if changed else [],
        plan=sample.plan,
    )


def _reused(
    subject: Subject, target: str, site: _SiteAnswers, sample: DrawnSample, found: _Found
) -> _Found | None:
    """Another run's sample, without the images that would bias it for this model."""
    found = replace(found, site=target)
    if sample.model == model_key(subject):
        return found
    taught = {f"{identity:016x}" for identity in taught_identities(subject).tolist()}
    is_taught = np.array([sample.identities[place] in taught for place in sample.order])
    # Training on part of the sample may have taken just its mistakes away.
    if site.lists_trained_images or is_taught[: found.size].any():
        return None
    is_kept = found.order == LOST
    is_kept[~is_kept] = may_be_checked(subject, target, found.order[~is_kept])
    return _within_reserve(
        replace(found, is_for_this_model=False, can_go_on=not is_taught.any()), is_kept
    )


def _within_reserve(found: _Found, is_kept: np.ndarray) -> _Found | None:
    """With only the places of its order that teaching cannot have biased, and its cautions."""
    is_reached = np.arange(len(is_kept)) < found.size
    if not np.any(is_reached & is_kept & (found.order != LOST)):
        return None
    cautions = [] if found.is_for_this_model else [SampleCaution("drawn_for_another_model")]
    if beyond := int(np.sum(is_reached & ~is_kept)):
        cautions.append(SampleCaution("beyond_reserved_third", beyond))
    size = found.size - beyond
    return replace(found, order=found.order[is_kept], size=size, cautions=cautions + found.cautions)


def _recognised(
    subject: Subject, target: str, site: _SiteAnswers, is_listed: np.ndarray
) -> _Found | None:
    """A sample from a version that stored none, without the images that would bias it."""
    draw = recognise(subject, target, is_listed, site.is_prelabelled)
    if draw is None:
        return None
    is_answered = is_listed & site.is_answered
    last_key = draw.keys[is_answered].max()
    # Training on part of another model's sample may have taken just its mistakes away.
    may_be_trained_on = site.lists_trained_images or last_key >= draw.first_taught_key
    if may_be_trained_on and not draw.is_for_this_model:
        return None

    site_rows = subject.rows(target)
    places = draw.keys.argsort()
    places = places[draw.keys[places] != REPEAT_KEY]
    order = site_rows[places]
    found = _Found(
        order=order,
        size=int(np.sum(draw.keys[places] <= last_key)),
        id="from " + identity_texts(subject, order[:1])[0],
        site=target,
        site_rows=site_rows,
        cautions=[],
        is_for_this_model=draw.is_for_this_model,
        can_go_on=draw.first_taught_key == math.inf,
    )
    # Those versions reserved each image by itself, whatever its set.
    is_kept = in_reserved_third(identities_of(subject, order)) | (
        not was_taught_on(subject, target)
    )
    return _within_reserve(found, is_kept)


def _read_answers(subject: Subject, target: str, files: LabelFiles | None) -> _SiteAnswers:
    """The files' answers for the target's unseen images, and the data set's labels elsewhere."""
    rows = subject.rows(target)
    prelabelled = prelabelled_answers(subject, rows)
    is_prelabelled = prelabelled != BLANK
    if not files:
        return _SiteAnswers(
            answers=prelabelled,
            is_listed=is_prelabelled,
            is_prelabelled=is_prelabelled,
            lines={},
            lists_trained_images=False,
        )

    names = names_of(subject)
    labels = read_labels(files, names.tolist(), answerable_classes(subject))
    if sources := [row for row in labels.answers if subject.use[row] in SOURCE_USES]:
        raise InputError(
            f"{labels.where[sources[0]]}: {names[sources[0]]} is a source image, and none of "
            f"{target}. Remove that row."
        )
    unseen = [row for row in labels.answers if subject.use[row] == "test"]
    given = {row: labels.answers[row] for row in unseen if subject.domain[row] == target}
    if elsewhere := len(unseen) - len(given):
        warn(f"Left out {counted(elsewhere, 'label')} of images that are not of {target}.")
    if trained_on := len(labels.answers) - len(unseen):
        warn(f"Left out {counted(trained_on, 'label')} of images that the model was trained on.")

    from_files = np.array([given.get(row, BLANK) for row in rows.tolist()])
    return _SiteAnswers(
        answers=np.where(from_files == BLANK, prelabelled, from_files),
        is_listed=np.isin(rows, list(given)),
        is_prelabelled=is_prelabelled,
        lines=labels.where,
        lists_trained_images=trained_on > 0,
    )


def _answer_cautions(
    subject: Subject, rows: np.ndarray, answers: np.ndarray, lines: dict[int, str]
) -> Iterator[SampleCaution]:
    """Of `rows`, which count as mistakes, those that the labeller gave no class."""
    names = names_of(subject)
    is_blank = answers == BLANK
    is_listed = np.isin(rows, list(lines))
    cases: dict[SampleCautionCode, np.ndarray] = {
        "blank_label": is_blank & is_listed,
        "missing_row": is_blank & ~is_listed,
        "cannot_tell": answers == CANNOT_TELL,
        "none_of_these": answers == NONE_OF_THESE,
    }
    for code, applies in cases.items():
        images = tuple((Path(names[row]).name, lines.get(row)) for row in rows[applies].tolist())
        if images:
            yield SampleCaution(code, len(images), images)


def _precision_cautions(subject: Subject, disputed: int) -> Iterator[SampleCaution]:
    if disputed:
        yield SampleCaution("precisions_disagree", disputed)
    model = subject.origin.model
    if model and model.architecture.precision != model.extractor.precision:
        yield SampleCaution("no_bfloat16")

"""The random sample that a guarantee rests on: how it is drawn, and how it is known again.

Each model has its own random order of a site's images, computed from the weights and the images'
contents. A sample is the start of that order. So a file of labels needs no marks: we recompute the
order to see whether the file is such a sample, for which model, and which rows it lacks.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edm_theory.maths.betting import interval
from edm_train.base.errors import InputError, warn
from edm_train.base.precision import Precision
from edm_train.base.randomness import stream
from edm_train.base.words import counted, some
from edm_train.data.image_table import SOURCE_USES
from edm_train.data.labels import BLANK, CANNOT_TELL, NONE_OF_THESE, read_labels
from edm_train.features.subject import Subject

LabelFiles = str | Path | Sequence[str | Path]

SEEDS, ORDERS = range(100), range(1024)
MOST_NAMED, OTHER_MODELS = 10, 10
OWN_DELTA, SHARED_DELTA = 0.045, 0.005 / OTHER_MODELS
"""A sample's 5% chance of misleading is split between its own model and ten others."""
UNRESERVED, REPEAT = 1 << 62, 1 << 63
"""Where the keys beyond a taught model's reserved third begin, and the key of a repeated file."""


@dataclass(frozen=True)
class Sample:
    """Labelled images of one target, and the model's error on images like them."""

    rows: np.ndarray
    answers: np.ndarray
    """Per row: a class, BLANK, CANNOT_TELL or NONE_OF_THESE."""
    wrong: np.ndarray
    """Per row. Every answer but the model's own, in every precision, counts against it."""
    logits: dict[Precision | None, np.ndarray]
    """What `predict` and an exported model may give for the rows."""
    error: float
    low: float
    high: float
    certified: bool
    """Whether the images are known to be a random sample, without which the range says nothing."""
    delta: float
    class_shares: np.ndarray
    cautions: list[str]
    following: np.ndarray | None
    """The rows to label next, led by any gaps. None if these labels cannot be continued."""


class Draw(NamedTuple):
    keys: np.ndarray
    """Sorting the target's rows by these gives the order."""
    delta: float
    end: float = math.inf
    """The key of the first image that the model was taught, if the draw is another model's."""


def span(low: float, high: float) -> str:
    """Rounded outward, so that a guarantee stays one."""
    return f"{math.floor(100 * low)}–{math.ceil(100 * high)}%"


def names_of(subject: Subject) -> np.ndarray:
    """What a file of labels calls each row."""
    if subject.path is not None:
        return subject.path
    return np.array([f"row {row}" for row in range(len(subject.domain))])


def class_names(subject: Subject) -> Sequence[str]:
    return subject.classes or [*map(str, range(subject.require("logits").shape[1]))]


def predictions(subject: Subject, logits: np.ndarray) -> np.ndarray:
    """As `predict` answers: where an open-set model says "unknown", NONE_OF_THESE."""
    answers = logits.argmax(axis=1)
    if subject.origin.model is not None:
        answers[subject.origin.model.selection.rejection.rejects(logits)] = NONE_OF_THESE
    return answers


def own_answers(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """A target's own labels. A fully labelled one has none, since its labels are the oracle's."""
    answers = np.where(subject.unknown[rows], NONE_OF_THESE, subject.label[rows])
    return answers if BLANK in answers else np.full(len(rows), BLANK)


def is_reserved(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """A random third of any site is kept from teaching, and a taught model is checked on it first.

    Teaching takes the hardest images, so what it leaves behind would flatter the model.
    """
    return _identities(subject, rows) % 3 == 0


def random_order(subject: Subject, target: str, seed: int = 0) -> np.ndarray:
    """The target's rows, in the order in which this model is checked. Equal files count once."""
    if seed not in SEEDS:
        raise InputError(f"Give a `seed` from 0 to {SEEDS[-1]}.")
    rows = subject.rows(target)
    identities = _distinct(_identities(subject, rows))
    keys = _keys(identities, _own_order(subject), seed)
    return rows[keys.argsort()[: np.count_nonzero(identities)]]


def checked(subject: Subject, target: str, labels: LabelFiles | None = None) -> Sample | None:
    """What the files of `labels` and a partly labelled target's own labels say, if anything."""
    rows = subject.rows(target)
    own = own_answers(subject, rows)
    given, where, trained_on = _read(subject, target, labels) if labels else ({}, {}, 0)
    listed = np.isin(rows, [*given]) if labels else own != BLANK
    answers = np.array([given.get(row, BLANK) for row in rows.tolist()])
    answers = np.where(answers == BLANK, own, answers)
    if not (answered := listed & (answers != BLANK)).any():
        return None

    at, delta, following = np.flatnonzero(listed | (own != BLANK)), None, None
    draw = _recognise(subject, target, listed, known=own != BLANK)
    if draw is None and trained_on and (classed := listed & (answers >= 0)).any():
        # Files for teaching were given too, and their rows without a class were never learnt.
        draw, answered = _recognise(subject, target, classed, known=own != BLANK), classed
    if draw:
        # Blanks after the last answer are where the labeller stopped. Those before it are gaps.
        order, last = draw.keys.argsort(), draw.keys[answered].max()
        # Training on part of another model's sample may have taken just its mistakes away.
        if draw.delta == OWN_DELTA or (not trained_on and last < draw.end):
            at, delta = order[: np.sum(draw.keys <= last)], draw.delta
            is_open = (answers == BLANK) & (draw.keys != REPEAT)
            following = rows[order[is_open[order]]] if draw.end == math.inf else None
    rows, answers = rows[at], answers[at]
    logits = subject.logits_by_precision(rows)
    is_right = np.array([predictions(subject, own) == answers for own in logits.values()])
    wrong = is_right.sum(axis=0) < len(logits)
    is_disputed = wrong & is_right.any(axis=0)
    # These count against the lower bound of the accuracy, and for its upper bound.
    unanswered = int((np.isin(answers, (BLANK, CANNOT_TELL)) | is_disputed).sum())
    mistakes = int(wrong.sum())
    low, high = interval(len(rows) - mistakes, mistakes - unanswered, unanswered, delta or 0.05)
    classes = len(class_names(subject))
    return Sample(
        rows=rows,
        answers=answers,
        wrong=wrong,
        logits=logits,
        error=mistakes / len(rows),
        low=1 - high,
        high=1 - low,
        delta=delta or 0.05,
        certified=delta is not None,
        class_shares=np.bincount(answers[answers >= 0], minlength=classes) / len(rows),
        cautions=[
            *_about_the_draw(subject, rows, delta),
            *_not_classes(names_of(subject), rows[wrong], answers[wrong], where),
            *_about_rounding(subject, int(is_disputed.sum())),
        ],
        following=following,
    )


def _about_the_draw(subject: Subject, rows: np.ndarray, delta: float | None) -> Iterator[str]:
    if delta is None:
        yield (
            "These labels are not a random sample from `edm-theory label`, so they may be biased "
            "and their range guarantees nothing. Labels picked for training never are."
        )
    if delta == SHARED_DELTA:
        yield (
            "This sample was not drawn for this model, so its ranges are wider: they hold for up "
            f"to {OTHER_MODELS} such models together. A sample of its own gives narrower ones."
        )
    if delta and "taught" in subject.use and (beyond := int(np.sum(~is_reserved(subject, rows)))):
        yield (
            f"{beyond} of these images lie beyond the third of the site kept from teaching. "
            "If teaching took the hardest of that part, they are easier than future ones."
        )


def _about_rounding(subject: Subject, disputed: int) -> Iterator[str]:
    if disputed:
        yield (
            f"Counted against the model, {counted(disputed, 'image')} that it gets right in only "
            "one of bfloat16 and float32."
        )
    model = subject.origin.model
    if model and model.architecture.precision != model.extractor.precision:
        yield (
            "This device lacks bfloat16, so these figures are for float32, as in the ONNX file. "
            "With a certified threshold, `predict` keeps to float32 on every device."
        )


def _not_classes(
    names: np.ndarray, rows: np.ndarray, answers: np.ndarray, where: dict[int, str]
) -> Iterator[str]:
    def described(row: int) -> str:
        name = Path(names[row]).name
        return f"{name} ({where[row]})" if row in where else name

    is_blank, is_listed = answers == BLANK, np.isin(rows, [*where])
    reasons = {
        "without a label": is_blank & is_listed,
        "in no row (a row or file is missing, or the site has grown)": is_blank & ~is_listed,
        'marked "cannot tell"': answers == CANNOT_TELL,
        'marked "none of these"': answers == NONE_OF_THESE,
    }
    for reason, applies in reasons.items():
        if found := [*map(described, rows[applies].tolist())]:
            images = counted(len(found), "image")
            yield f"Counted against the model, {images} {reason}: {some(found, MOST_NAMED)}."


def _read(
    subject: Subject, target: str, files: LabelFiles
) -> tuple[dict[int, int], dict[int, str], int]:
    """The answers for the target's unseen rows, where each is, and how many others were seen."""
    names = names_of(subject)
    labels = read_labels(files, names.tolist(), class_names(subject))
    if sources := [row for row in labels.answers if subject.use[row] in SOURCE_USES]:
        raise InputError(
            f"{labels.where[sources[0]]}: {names[sources[0]]} is a source image, and none of "
            f"{target}. Remove that row."
        )
    unseen = {row: own for row, own in labels.answers.items() if subject.use[row] == "test"}
    here = {row: own for row, own in unseen.items() if subject.domain[row] == target}
    if elsewhere := len(unseen) - len(here):
        warn(f"Left out {counted(elsewhere, 'label')} of images that are not of {target}.")
    if trained_on := len(labels.answers) - len(unseen):
        warn(f"Left out {counted(trained_on, 'label')} of images that the model was trained on.")
    return here, labels.where, trained_on


def _recognise(subject: Subject, target: str, listed: np.ndarray, known: np.ndarray) -> Draw | None:
    """The draw that starts with the listed rows, give or take a few that were deleted."""
    wanted = listed | ~known  # `label` does not ask for what is known.
    count, best, shortest = int(listed.sum()), None, math.inf
    for draw in _draws(subject, target, listed, known):
        length = int(np.sum(draw.keys[wanted] <= draw.keys[listed].max()))
        if length == count:
            return draw
        if length < shortest:
            best, shortest = draw, length
    by_chance = math.comb(int(shortest), count) / math.comb(int(wanted.sum()), count)
    return best if shortest <= 2 * count and by_chance < 1e-5 else None


def _draws(subject: Subject, target: str, listed: np.ndarray, known: np.ndarray) -> Iterator[Draw]:
    identities = _identities(subject, subject.rows(target))
    own, distinct = _own_order(subject), _distinct(identities, listed)
    yield from (Draw(_keys(distinct, own, seed), OWN_DELTA) for seed in SEEDS)
    taught = _identities(subject, np.flatnonzero(subject.use == "taught"))
    for order in ORDERS:
        keys = _keys(taught, order, 0)
        end = min(keys[keys < UNRESERVED].tolist(), default=math.inf)
        yield Draw(_keys(distinct, order, 0), SHARED_DELTA, end)
    # Version 0.1 shuffled the unlabelled images, sorted by digest, alike for every model.
    by_digest = np.flatnonzero(~known)[identities[~known].argsort(kind="stable")]
    for seed in SEEDS:
        keys = identities.copy()
        keys[by_digest] = stream(seed, "to label").bit_generator.random_raw(len(by_digest))
        yield Draw(keys, SHARED_DELTA)


def _identities(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """64 random bits for each row, from its image's digest where there is one."""
    if subject.digest is None:
        return stream(0, "rows").bit_generator.random_raw(len(subject.domain))[rows]
    return np.array([int(digest[:16], 16) for digest in subject.digest[rows]], np.uint64)


def _distinct(identities: np.ndarray, listed: np.ndarray | None = None) -> np.ndarray:
    """With 0 for every repeat of a file. Of equal files, one that is `listed` comes first."""
    order = np.arange(len(identities)) if listed is None else (~listed).argsort(kind="stable")
    first = order[np.unique(identities[order], return_index=True)[1]]
    return np.where(np.isin(np.arange(len(identities)), first), identities, 0)


def _own_order(subject: Subject) -> int:
    """Which of the orders is this model's. It is odd if the model was taught."""
    model = subject.head.weight if subject.head else subject.require("logits")
    is_taught = "taught" in subject.use
    return (2 * _bits(np.asarray(model, np.float32).tobytes()) + is_taught) % len(ORDERS)


def _keys(identities: np.ndarray, order: int, seed: int) -> np.ndarray:
    """Multiplying by an odd number shuffles the identities. The top bits put some rows last."""
    keys = identities * np.uint64(_bits(f"{order} {seed}".encode()) | 1) >> np.uint64(2)
    if order % 2:
        keys[identities % 3 != 0] |= np.uint64(UNRESERVED)
    keys[identities == 0] = REPEAT
    return keys


def _bits(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])

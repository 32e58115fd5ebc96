"""How well a model will do on a target, judged by rehearsals on its sources."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from edm_theory.estimates.rehearsals import FEWEST_IMAGES, Refits, Rehearsals, refits_of
from edm_theory.maths.transport import solve
from edm_theory.site.certificate import span
from edm_theory.site.sample import LabelFiles, Sample, checked, class_names
from edm_train.data.spelling import counted, some
from edm_train.display import PERCENT, Result, with_formats
from edm_train.errors import InputError, unknown
from edm_train.features.file import from_features
from edm_train.features.subject import Subject, UnavailableError, as_subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_train.model import Model

Shares = Sequence[float] | Mapping[str, float]

SIGNS = {
    "confidence": "Confidence, calibrated on left-out sources",
    "distance": "Source error + L·r",
    "disagreement": "Agreement with the left-out heads",
    "shares": "If the class shares are as expected",
}
FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}
PRESETS = "frozen", "frozen-large"
Z, PILED = 1.645, 2 / 3
MOST_TRANSPORTED, MOST_AT_RISK, MOST_CLASSES, FEW = 5_000, 3, 12, 4


@dataclass(frozen=True, kw_only=True)
class ClassForecast:
    predicted_share: float
    estimated_share: float
    """By the labels, or else by calibrated confidence."""
    source_share: float
    validation_accuracy: float | None
    rehearsed_accuracy: float | None
    disputed_share: float | None
    """Of the images that the model or a heeded second opinion puts in this class."""
    labels: int
    labels_right: int
    trouble: list[str]
    examples: list[int]
    """Places in the target of the images that are nearest to being, or not being, called this."""
    images_oracle: int | None
    right_oracle: int | None


@dataclass(frozen=True)
class SecondOpinion:
    name: str
    disagreement: float
    validation_error: float
    predicted_error: float
    shared_mistakes: float
    """The share of its mistakes on left-out sources that the model made too."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecast(Result):
    target: str
    images: int
    predicted_error: float
    low: float
    high: float
    cannot_tell: list[str]
    """Why the evidence cannot say, if so. Then `high` is 1, and `predicted_error` only a guess."""
    basis: str = "rehearsals"
    range_kind: str = "empirical"
    signs: dict[str, float]
    """The error that each of `SIGNS` gives."""
    estimates: dict[str, float]
    """The error that each of `FORECASTS` gives, for comparison."""
    validation_error: float
    rehearsals: Rehearsals
    class_shares: list[float]
    classes: dict[str, ClassForecast] = field(default_factory=dict)
    second_opinion: SecondOpinion | None = None
    labels: int = 0
    labels_wrong: int = 0
    true_error_oracle: float | None = None
    cautions: list[str] = field(default_factory=list)

    def headline(self) -> str:
        ends = span(1 - self.high, 1 - self.low)
        if self.cannot_tell:
            return f"Cannot tell without labels: accuracy on {self.target} may be anything, {ends}."
        sure = {"empirical": "likely", "certified": "certified at 95%"}.get(self.range_kind)
        return (
            f"Expect about {1 - self.predicted_error:.0%} accuracy on {self.target} "
            f"({sure or self.range_kind}: {ends})."
        )

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self._reasons(), *self.cautions])

    def _reasons(self) -> Iterator[str]:
        yield from self.cannot_tell
        if self.labels:
            yield f"This rests on {counted(self.labels, 'label')}: {self.labels_wrong:,} wrong."
        elif not self.cannot_tell:
            sources = counted(len(self.rehearsals.left_out), "source")
            yield f"This rests on leaving each of {sources} out in turn, and is no guarantee."
        if opinion := self.second_opinion:
            use = "narrows" if self.basis == "second opinion" else "does not narrow"
            yield (
                f"The second opinion, {opinion.name}, disagrees on {opinion.disagreement:.0%} of "
                f"the images. It {use} the range."
            )
        yield f"Source validation accuracy is {1 - self.validation_error:.1%}."
        if (truth := self.true_error_oracle) is not None:
            yield f"The target's own labels give {1 - truth:.1%} (oracle)."
        risky = [f"{name} ({words})" for name, words in self.at_risk().items()]
        yield from [f"At risk: {some(risky, MOST_AT_RISK)}."] * bool(risky)

    def at_risk(self) -> dict[str, str]:
        """What is wrong with each class that shows trouble, led by those that show most."""
        ranked = sorted(self.classes.items(), key=lambda item: -len(item[1].trouble))
        return {name: "; ".join(own.trouble) for name, own in ranked if own.trouble}

    def table(self) -> pd.DataFrame:
        errors = {SIGNS[key]: error for key, error in self.signs.items()}
        frame = pd.DataFrame({"Sign": [*errors], "Accuracy": [1 - x for x in errors.values()]})
        return with_formats(frame, {"Accuracy": "{:.0%}"})

    def class_table(self) -> pd.DataFrame:
        """A row for each class, led by those at risk."""
        rows = [
            {
                "Class": name,
                "Share in sources": own.source_share,
                "Predicted": own.predicted_share,
                "By the labels": own.estimated_share if self.labels else None,
                "Labels right": f"{own.labels_right} of {own.labels}" if self.labels else None,
                "Right in rehearsal": own.rehearsed_accuracy,
            }
            for name, own in (dict.fromkeys(self.at_risk()) | self.classes).items()
            if own
        ]
        frame = pd.DataFrame(rows).dropna(axis=1, how="all")
        return with_formats(frame, dict.fromkeys(frame.select_dtypes(float), PERCENT))

    def tables(self) -> dict[str, pd.DataFrame]:
        classes = self.class_table().head(MOST_CLASSES)
        if (rest := len(self.classes) - MOST_CLASSES) > 0:
            classes.attrs["notes"] = [f"And {rest:,} more, which `json` gives."]
        return {"Without labels": self.table(), "Classes": classes}

    def plot(self) -> Figure:
        from edm_theory.theme import BLUE, GREY, INK, caption, panels, theme

        errors = {"Forecast": None if self.cannot_tell else self.predicted_error}
        errors |= {f"By {key}": error for key, error in self.signs.items()}
        errors["Source validation"] = self.validation_error
        errors |= {} if (truth := self.true_error_oracle) is None else {"True (oracle)": truth}
        with theme():
            figure, (axes, *rest) = panels(1 + bool(self.rehearsals.left_out))
            axes.barh(0, 100 * (self.high - self.low), 0.5, 100 * (1 - self.high), alpha=0.3)
            for at, (name, error) in enumerate(errors.items()):
                color = {"Forecast": BLUE, "True (oracle)": INK}.get(name, GREY)
                axes.plot(np.nan if error is None else 100 * (1 - error), at, "o", color=color)
            axes.set_yticks(range(len(errors)), [*errors])
            axes.set(title="Accuracy", xlabel="%", xlim=(-2, 102), ylim=(len(errors) - 0.5, -0.5))
            for axes in rest:
                self.rehearsals.draw(axes)
            caption(figure, [self.headline()])
        return figure


def forecast(
    model: Model | Subject,
    target: str | Path | None = None,
    *,
    class_shares: Shares | None = None,
    second_opinion: Model | Subject | str | Path | None = None,
    labels: LabelFiles | None = None,
) -> Forecast:
    """The target's error, with a range. The arguments are the flags of `edm-theory forecast`.

    A partly labelled target's labels are used. If every image has one, they fill the oracle fields
    and nothing else. An image of a class that the model lacks counts as a mistake.
    """
    subject = as_subject(model, target)
    name = subject.pick_target(target)
    rows, refits = subject.rows(name), refits_of(subject)
    shares = None if class_shares is None else _in_class_order(class_shares, class_names(subject))
    sample = checked(subject, name, labels)
    result, judged = _from_rehearsals(refits, name, shares), None
    if second_opinion is not None:
        result, judged = _consult(result, refits, _open_judge(subject, name, second_opinion))
    if sample:
        result = replace(
            result,
            predicted_error=sample.error,
            low=sample.low,
            high=sample.high,
            cannot_tell=[],
            basis="labels",
            range_kind="certified" if sample.certified else "valid only for a random sample",
            labels=len(sample.rows),
            labels_wrong=int(sample.wrong.sum()),
            cautions=sample.cautions,
        )
    if ((subject.label[rows] >= 0) | subject.unknown[rows]).all():
        wrong = refits.predicted[rows] != subject.label[rows]
        result = replace(result, true_error_oracle=float(wrong.mean()))
    return replace(result, classes=dict(_classes(result, refits, sample, judged)))


def _from_rehearsals(refits: Refits, target: str, shares: np.ndarray | None) -> Forecast:
    subject = refits.subject
    if len(rows := subject.rows(target)) < FEWEST_IMAGES:
        raise UnavailableError(
            f"A forecast needs at least {FEWEST_IMAGES} images of {target}, not {len(rows)}."
        )
    points, predicted = refits.points[rows], refits.predicted[rows]
    rehearsals, chances = refits.rehearsals(target), refits.whole.probabilities(points)
    expected = refits.shares if shares is None else shares
    called = np.bincount(predicted, minlength=refits.classes) / len(rows)

    signs = {"confidence": 1 - float(chances[np.arange(len(rows)), predicted].mean())}
    reasons, misses = [], [0.0]
    if rehearsals.estimate is None:
        reasons.append("With one source, there is none to leave out and rehearse on.")
    else:
        others = [head.logits(points).argmax(axis=1) for head in refits.heads]
        signs["distance"] = rehearsals.estimate
        signs["disagreement"] = float(np.mean(others != predicted))
        misses = [_angle(own.error) - _angle(own.doubt) for own in rehearsals.left_out]
    if rehearsals.is_beyond:
        reasons.append(
            f"It lies far beyond every rehearsal: r is {rehearsals.r:.3g}, against at most "
            f"{max(own.r for own in rehearsals.left_out):.3g} for a left-out source."
        )
    fullest = called.argmax()
    if is_piled := called[fullest] - expected[fullest] > PILED * (1 - expected[fullest]):
        reasons.append(
            f"The model calls {called[fullest]:.0%} of the images {class_names(subject)[fullest]}, "
            f"where {expected[fullest]:.0%} were expected: they may be, or it may have collapsed."
        )
    error = float(np.median([*signs.values()]))
    if is_piled or shares is not None or subject.features is None:
        signs["shares"] = float(np.dot(*_matches(chances, expected)))
        if is_piled or shares is not None:
            error = max(error, signs["shares"])
    worst = max(*signs.values(), error + float((called - expected).max()))
    margin = Z * math.sqrt(np.mean(np.square(misses)) + 1 / (4 * len(rows)))
    return Forecast(
        target=target,
        images=len(rows),
        predicted_error=error,
        low=_moved(min(signs.values()), -margin),
        high=1.0 if reasons else _moved(worst, margin),
        cannot_tell=reasons,
        signs=signs,
        estimates=_published(refits, rows, expected),
        validation_error=refits.source_error,
        rehearsals=rehearsals,
        class_shares=expected.tolist(),
    )


def _angle(error: float) -> float:
    """On this scale, the noise in the error of n images is 1/(2√n), whatever the error."""
    return math.asin(math.sqrt(min(max(error, 0), 1)))


def _moved(error: float, angle: float) -> float:
    return math.sin(min(max(_angle(error) + angle, 0), math.pi / 2)) ** 2


def _matches(chances: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost 1 − p(class) and the mass of each match, in the cheapest transport to `shares`."""
    cost = 1 - np.random.default_rng(0).permutation(chances)[:MOST_TRANSPORTED]
    plan = solve(cost, None, shares).plan
    return cost[plan > 0], plan[plan > 0]


def _published(refits: Refits, rows: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    """COT and COTT (Lu et al. 2023), ATC (Garg et al. 2022) and mean confidence."""
    chances, (cost_limit, doubt_limit) = refits.validated(rows), _limits(refits)
    (costs, mass), doubt = _matches(chances, shares), 1 - chances.max(axis=1)
    found = costs @ mass, mass[costs > cost_limit].sum(), np.mean(doubt > doubt_limit), doubt.mean()
    return dict(zip(FORECASTS, map(float, found), strict=True))


@lru_cache(maxsize=2)
def _limits(refits: Refits) -> tuple[float, float]:
    """The thresholds at which COTT and ATC reproduce the error on source validation."""
    validation = refits.subject.held_out()
    right = np.mean(refits.predicted[validation] == refits.subject.label[validation])
    level, chances = max(right - 1e-9, 0), refits.validated(validation)
    costs, mass = _matches(chances, refits.shares)
    cost_limit = np.quantile(costs, level, weights=mass, method="inverted_cdf")
    return cost_limit, np.quantile(1 - chances.max(axis=1), level, method="inverted_cdf")


def _in_class_order(shares: Shares, classes: Sequence[str]) -> np.ndarray:
    if isinstance(shares, Mapping):
        if strangers := shares.keys() - set(classes):
            raise unknown("class", min(strangers), classes)
        if missing := [name for name in classes if name not in shares]:
            raise InputError(
                f"`class_shares` leaves out {len(missing)} of the {len(classes)} classes. Name "
                f"every one, as in {missing[0]}=0 for a class that the target lacks."
            )
        shares = [shares[name] for name in classes]
    if len(shares) != len(classes) or not (min(shares) >= 0 and 0 < sum(shares) < np.inf):
        raise InputError(
            f"`class_shares` needs {len(classes)} numbers, none negative and not all zero, in the "
            f"order {some(classes, MOST_CLASSES)}; or NAME=SHARE pairs."
        )
    return np.divide(shares, sum(shares))


def _consult(alone: Forecast, own: Refits, judge: Subject) -> tuple[Forecast, np.ndarray | None]:
    """The forecast with a second opinion, and the classes that this gives, if it is heeded.

    Error = disagreement + mistakes that both make − those of the judge where the model is right.
    The judge's own forecast bounds its mistakes, and the rehearsals say how they divide.
    """
    rows, theirs = own.subject.rows(alone.target), refits_of(judge)
    match, names = _matching_rows(own.subject, judge, rows), [*class_names(own.subject)]
    as_ours = np.array([*map(names.index, class_names(judge)), -1])
    judged = as_ours[theirs.predicted[match[rows]]]
    disagreement = float(np.mean(judged != own.predicted[rows]))
    itself = _from_rehearsals(theirs, str(judge.domain[match[rows[0]]]), None)

    ours, label = own.rehearsed, own.subject.label
    rehearsed = np.where(match < 0, -1, as_ours[theirs.rehearsed[match]])
    mistaken = (ours >= 0) & (rehearsed >= 0) & (rehearsed != label)
    counts = np.array([np.sum(mistaken & (ours == other)) for other in (rehearsed, label)])
    shared, alone_wrong = (counts + 1) / (mistaken.sum() + 2)
    most_shared, most_alone = betaincinv(counts + 1, mistaken.sum() - counts + 1, 0.95)
    low = max(disagreement - float(most_alone) * itself.high, 0)
    high = min(disagreement + float(most_shared) * itself.high, 1)
    error = float(
        np.clip(disagreement + (shared - alone_wrong) * itself.predicted_error, low, high)
    )

    its_errors = itself.validation_error, itself.predicted_error
    opinion = SecondOpinion(judge.name, disagreement, *its_errors, float(shared))
    result = replace(alone, second_opinion=opinion)
    if itself.cannot_tell or high - low >= alone.high - alone.low:
        return result, None
    result = replace(result, predicted_error=error, low=low, high=high, cannot_tell=[])
    return replace(result, basis="second opinion"), judged


def _matching_rows(subject: Subject, judge: Subject, needed: np.ndarray) -> np.ndarray:
    """The judge's row for each of the subject's, or −1."""
    if differing := set(class_names(subject)) ^ set(class_names(judge)):
        raise InputError(
            f"Only one of {judge.name} and {subject.name} has the class {some(sorted(differing))}. "
            "Train the second opinion on the same data."
        )
    match = np.arange(len(subject.domain))
    if subject.digest is not None and judge.digest is not None:
        place = {digest: row for row, digest in enumerate(judge.digest)}
        match = np.array([place.get(digest, -1) for digest in subject.digest])
    elif not all(
        np.array_equal(getattr(subject, c), getattr(judge, c)) for c in ("domain", "label")
    ):
        match[:] = -1
    if (match[needed] < 0).any() or (judge.role[match[needed]] == "source").any():
        raise InputError(
            f"The second opinion, {judge.name}, must have the same target images as "
            f"{subject.name}, and not as a source. Two features files must list the same rows."
        )
    return match


def _open_judge(subject: Subject, target: str, which: Model | Subject | str | Path) -> Subject:
    if isinstance(which, Subject):
        return which
    if isinstance(which, str | Path) and Path(which).suffix == ".npz":
        return from_features(which, target=target)
    if (model := subject.model) is None:
        raise InputError(
            f"A second opinion has to see the images, which {subject.name} does not hold. Give "
            "`ckpt`, or as `second_opinion` another model's features file with the same rows."
        )
    if which in PRESETS:
        return _fitted(subject, str(which), None if target in model.targets else target)
    if isinstance(which, str | Path) and not Path(which).exists():
        raise InputError(f"`second_opinion` is {', '.join(PRESETS)}, a run or a file, not {which}.")
    return as_subject(which, subject.locate(target))


@lru_cache(maxsize=1)
def _fitted(subject: Subject, preset: str, new_target: str | None) -> Subject:
    """The preset on the run's own data, which takes moments once its features are cached."""
    from edm_train.training.trainer import fit
    from edm_train.training.warm_start import DATA_SETTINGS

    assert subject.model is not None
    settings = subject.model.config.model_dump(include=DATA_SETTINGS) | {"data": subject.data}
    with TemporaryDirectory() as folder:
        judge = fit(None, folder, **settings, preset=preset, device=str(subject.model.device))
        return replace(as_subject(judge, new_target and subject.locate(new_target)), name=preset)


def _classes(
    result: Forecast, refits: Refits, sample: Sample | None, judged: np.ndarray | None
) -> Iterator[tuple[str, ClassForecast]]:
    subject, rows = refits.subject, refits.subject.rows(result.target)
    predicted, chances = refits.predicted[rows], refits.whole.probabilities(refits.points[rows])
    validation, met = subject.held_out(), refits.rehearsed >= 0
    estimated = sample.class_shares if sample else chances.mean(axis=0)
    has_oracle = result.true_error_oracle is not None
    for at, name in enumerate(class_names(subject)):
        is_called, is_it = predicted == at, subject.label == at
        validated = refits.predicted[validation[is_it[validation]]] == at
        rehearsed = refits.rehearsed[met & is_it] == at
        labelled = ~sample.wrong[sample.answers == at] if sample else np.empty(0, bool)
        agreed = (
            np.empty(0) if judged is None else (judged == predicted)[is_called | (judged == at)]
        )
        share, usual = is_called.mean(), result.class_shares[at]
        usual = usual if judged is None else np.mean(judged == at)
        usual = sample.class_shares[at] if sample else usual
        is_moved = abs(_angle(share) - _angle(usual)) > 1.5 / math.sqrt(result.labels or len(rows))
        trouble = {
            "wrong on the labels": _fails(labelled, 2),
            "never predicted": share == 0 < usual,
            "disputed": _fails(agreed),
            "weak on the sources": _fails(validated),
            "weak in rehearsal": _fails(rehearsed) and len(labelled) < FEW,
            "over-predicted": is_moved and share >= min(2.5 * usual, (1 + usual) / 2),
            "rarely predicted": is_moved and 0 < 2.5 * share <= usual,
        }
        yield (
            name,
            ClassForecast(
                predicted_share=float(share),
                estimated_share=float(estimated[at]),
                source_share=float(refits.shares[at]),
                validation_accuracy=_mean(validated),
                rehearsed_accuracy=_mean(rehearsed),
                disputed_share=_mean(1 - agreed),
                labels=len(labelled),
                labels_right=int(labelled.sum()),
                trouble=[words for words, shows in trouble.items() if shows],
                examples=np.abs(chances[:, at] - is_called).argsort()[::-1][:FEW].tolist(),
                images_oracle=int(is_it[rows].sum()) if has_oracle else None,
                right_oracle=int(is_it[rows][is_called].sum()) if has_oracle else None,
            ),
        )


def _fails(right: np.ndarray, fewest: int = FEW) -> bool:
    return len(right) >= fewest and right.mean() < 0.5


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None

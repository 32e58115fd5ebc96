"""How well a model will do on a target, judged by rehearsals on its sources.

Three signs estimate the error, and the forecast is the middle one. The range spans them, the
rehearsals' scatter about L·r, and the share of images on which any left-out head disagrees. Two
standard errors of sampling widen it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betaincinv, softmax

from edm_theory.forecast.rehearsals import FEWEST_IMAGES, Refits, Rehearsals, refits_of
from edm_theory.maths.transport import solve
from edm_theory.site.sample import LabelFiles, Sample, checked, class_names, is_reserved, span
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.errors import InputError, UnavailableError, unknown
from edm_train.base.words import counted, some
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.file import from_features
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.networks.head import fit_temperature

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_train.run.model import Model

Shares = Sequence[float] | Mapping[str, float]

SIGNS = {
    "confidence": "Confidence, calibrated on left-out sources",
    "distance": "Source error + L·r",
    "disagreement": "Agreement with the left-out heads",
    "shares": "If the class shares are as expected",
}
FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}
PRESETS = "auto", "frozen", "frozen-large"
PILED = 2 / 3
"""Predictions are piled up if one class takes this much of what the others should have."""
MOST_TRANSPORTED, MOST_AT_RISK, MOST_CLASSES, FEW = 5_000, 3, 12, 4


@dataclass(frozen=True, kw_only=True)
class ClassForecast:
    predicted_share: float
    estimated_share: float
    """By the labels, or else by calibrated confidence."""
    source_share: float
    validation_accuracy: float | None
    rehearsed_accuracy: float | None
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
    trust: float
    """1 if it narrows the range, and otherwise 0."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecast(Result):
    target: str
    images: int
    predicted_error: float
    low: float
    high: float
    cannot_tell: list[str]
    """Why the evidence cannot say, if so. Then the range is all, and the error only a guess."""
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
        ends, subject = span(1 - self.high, 1 - self.low), f"accuracy on {self.target}"
        if self.cannot_tell:
            return f"Cannot tell without labels: {subject} could be anything ({ends})."
        words = {"empirical": "likely", "certified": "certified at 95%"}
        sure = words.get(self.range_kind, self.range_kind)
        return f"Expect about {1 - self.predicted_error:.0%} {subject} ({sure}: {ends})."

    def __str__(self) -> str:
        return "\n".join([self.headline(), *self.cannot_tell, *self._reasons(), *self.cautions])

    def _reasons(self) -> Iterator[str]:
        if self.labels:
            yield f"This rests on {counted(self.labels, 'label')}: {self.labels_wrong:,} wrong."
        elif not self.cannot_tell:
            sources = counted(len(self.rehearsals.left_out), "source")
            yield f"This rests on leaving each of {sources} out in turn, and is no guarantee."
        if own := self.second_opinion:
            use = "narrows the range" if own.trust else "has not earned a narrower range"
            yield f"{own.name} disagrees on {own.disagreement:.0%} of the images, and {use}."
        yield f"Source validation accuracy is {1 - self.validation_error:.1%}."
        if (truth := self.true_error_oracle) is not None:
            yield f"The target's own labels give {1 - truth:.1%} (oracle)."
        if risky := [f"{name} ({words})" for name, words in self.at_risk().items()]:
            yield f"At risk: {some(risky, MOST_AT_RISK)}."

    def _ranked(self) -> list[tuple[str, ClassForecast]]:
        return sorted(self.classes.items(), key=lambda item: -len(item[1].trouble))

    def at_risk(self) -> dict[str, str]:
        return {name: "; ".join(own.trouble) for name, own in self._ranked() if own.trouble}

    def table(self) -> pd.DataFrame:
        errors = {SIGNS[key]: error for key, error in self.signs.items()}
        frame = pd.DataFrame({"Sign": [*errors], "Accuracy": [1 - x for x in errors.values()]})
        return with_formats(frame, {"Accuracy": "{:.0%}"})

    def tables(self) -> dict[str, pd.DataFrame]:
        shown = self._ranked()[:MOST_CLASSES]
        has_labels = any(own.labels for own in self.classes.values())
        rows = [
            {
                "Class": name,
                "Share in sources": own.source_share,
                "Predicted": own.predicted_share,
                "By the labels": own.estimated_share if self.labels else None,
                "Labels right": f"{own.labels_right} of {own.labels}" if has_labels else None,
                "Right in rehearsal": own.rehearsed_accuracy,
            }
            for name, own in shown
        ]
        frame = pd.DataFrame(rows).dropna(axis=1, how="all")
        with_formats(frame, dict.fromkeys(frame.select_dtypes(float), PERCENT))
        if rest := len(self.classes) - len(shown):
            frame.attrs["notes"] = [f"And {rest:,} more, which `json` gives."]
        return {"Without labels": self.table(), "Classes, led by those at risk": frame}

    def plot(self) -> Figure:
        from edm_theory.common.theme import BLUE, GREY, INK, caption, panels, theme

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
    subject: Model | Subject,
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
    subject = as_subject(subject, target)
    name = subject.pick_target(target)
    rows, refits = subject.rows(name), refits_of(subject)
    shares = None if class_shares is None else _in_class_order(class_shares, class_names(subject))
    sample = checked(subject, name, labels)
    result, judged = _from_rehearsals(refits, name, shares), None
    if second_opinion is not None:
        result, judged = _consult(result, refits, _open_judge(subject, name, second_opinion))
    if sample and not sample.certified and not is_reserved(subject, sample.rows).any():
        caution = (
            "These labels seem picked for training, which seeks out hard images. So they are "
            "counted for each class, but do not move the forecast."
        )
        result = replace(result, cautions=[*result.cautions, caution])
    elif sample:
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
    classes = zip(class_names(subject), _classes(result, refits, sample, judged), strict=True)
    return replace(result, classes=dict(classes))


def _from_rehearsals(refits: Refits, target: str, shares: np.ndarray | None) -> Forecast:
    subject = refits.subject
    if len(rows := subject.rows(target)) < FEWEST_IMAGES:
        raise UnavailableError(f"A forecast needs at least {FEWEST_IMAGES} images of {target}.")
    points, predicted = refits.points[rows], refits.predicted[rows]
    rehearsals, chances = refits.rehearsals(target), refits.whole.probabilities(points)
    expected = refits.shares if shares is None else shares
    called = np.bincount(predicted, minlength=refits.classes) / len(rows)

    signs = {"confidence": 1 - float(chances[np.arange(len(rows)), predicted].mean())}
    error, reach = signs["confidence"], []
    if (slope := rehearsals.slope) is not None and rehearsals.estimate is not None:
        differ = predicted != [head.logits(points).argmax(axis=1) for head in refits.heads]
        signs |= {"distance": rehearsals.estimate, "disagreement": float(differ.mean())}
        error = float(np.median([*signs.values()]))
        scatter = np.sqrt(np.mean([(own.rise - slope * own.r) ** 2 for own in rehearsals.left_out]))
        reach = [error - scatter, error + scatter, differ.any(axis=0).mean()]

    # Predictions in other shares than expected are a different site's, or else mistakes. Only
    # rehearsals that reach as far, on features that never saw the sources, speak for the first.
    fullest = int(called.argmax())
    is_piled = called[fullest] - expected[fullest] > PILED * (1 - expected[fullest])
    if shares is not None or not subject.frozen or slope is None or rehearsals.is_beyond:
        signs["shares"] = float(np.dot(*_matches(chances, expected)))
        error = max(error, signs["shares"]) if is_piled or shares is not None else error

    reasons = {
        "With one source, there is none to leave out and rehearse on.": slope is None,
        "It lies over twice as far from the sources as any rehearsal did.": rehearsals.is_beyond,
        f"The model calls {called[fullest]:.0%} of the images {class_names(subject)[fullest]}, "
        f"against {expected[fullest]:.0%} expected: they may be, or it has collapsed.": is_piled,
    }
    angles, noise = [*map(_angle, [*signs.values(), *reach])], 1 / math.sqrt(len(rows))
    low, high = np.sin(np.clip([min(angles) - noise, max(angles) + noise], 0, np.pi / 2)) ** 2
    low, high = (0, 1) if any(reasons.values()) else (low, high)
    by_chance = noise * (1 + np.sqrt(expected * (1 - expected)).sum() / 2)
    moved = np.abs(called - expected).sum() / 2
    is_moved = moved - by_chance > high
    cautions = {
        "This takes the site's class shares to differ from the sources'. If they do not, accuracy "
        f"is at most {1 - moved:.0%}. If you know them, give `class_shares`.": is_moved,
        "Images of classes that the model lacks count as mistakes, and the range may miss "
        "some of them.": subject.is_open_set(target),
    }
    return Forecast(
        target=target,
        images=len(rows),
        predicted_error=error,
        low=float(low),
        high=float(high),
        cannot_tell=_those(reasons),
        signs=signs,
        estimates=_published(refits, rows, expected),
        validation_error=refits.source_error,
        rehearsals=rehearsals,
        class_shares=expected.tolist(),
        cautions=_those(cautions),
    )


def _angle(error: float) -> float:
    """On this scale, the noise in the error of n images is 1/(2√n), whatever the error."""
    return math.asin(math.sqrt(min(max(error, 0), 1)))


def _matches(chances: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost 1 − p(class) and the mass of each match, in the cheapest transport to `shares`."""
    cost = 1 - np.random.default_rng(0).permutation(chances)[:MOST_TRANSPORTED]
    plan = solve(cost, None, shares).plan
    return cost[plan > 0], plan[plan > 0]


def _published(refits: Refits, rows: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    """COT and COTT (Lu et al. 2023), ATC (Garg et al. 2022) and mean confidence."""
    temperature, cost_limit, doubt_limit = _on_validation(refits)
    chances = softmax(refits.subject.require("logits")[rows] / temperature, axis=1)
    (costs, mass), doubt = _matches(chances, shares), 1 - chances.max(axis=1)
    found = costs @ mass, mass[costs > cost_limit].sum(), np.mean(doubt > doubt_limit), doubt.mean()
    return dict(zip(FORECASTS, map(float, found), strict=True))


@lru_cache(maxsize=2)
def _on_validation(refits: Refits) -> tuple[float, float, float]:
    """The temperature, and the thresholds at which COTT and ATC give the validation error."""
    rows = refits.subject.held_out()
    logits, labels = refits.subject.require("logits")[rows], refits.subject.label[rows]
    chances = softmax(logits / (temperature := fit_temperature(logits, labels)), axis=1)
    right = max(np.mean(logits.argmax(axis=1) == labels) - 1e-9, 0)  # Rounding skips no step.
    limit = partial(np.quantile, q=right, method="inverted_cdf")
    costs, mass = _matches(chances, refits.shares)
    return temperature, limit(costs, weights=mass), limit(1 - chances.max(axis=1))


def _in_class_order(shares: Shares, classes: Sequence[str]) -> np.ndarray:
    if isinstance(shares, Mapping):
        if strangers := shares.keys() - set(classes):
            raise unknown("class", min(strangers), classes)
        if missing := [name for name in classes if name not in shares]:
            raise InputError(f"`class_shares` must name every class, as in {missing[0]}=0.")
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
    The judge's own forecast bounds its mistakes, and the rehearsals say how they divide. It is
    heeded only if it clearly won their disputes there.
    """
    rows, theirs = own.subject.rows(alone.target), refits_of(judge)
    match, names = _matching_rows(own.subject, judge, rows), [*class_names(own.subject)]
    as_ours = np.array([*map(names.index, class_names(judge)), -1])
    judged = as_ours[theirs.predicted[match[rows]]]
    disagreement = float(np.mean(judged != own.predicted[rows]))
    itself = _from_rehearsals(theirs, str(judge.domain[match[rows[0]]]), None)

    ours, label = own.rehearsed, own.subject.label
    rehearsed = np.where(match < 0, -1, as_ours[theirs.rehearsed[match]])
    mistaken = (is_met := (ours >= 0) & (rehearsed >= 0)) & (rehearsed != label)
    counts = np.array([np.sum(mistaken & (ours == other)) for other in (rehearsed, label)])
    shared, alone_wrong = (counts + 1) / (mistaken.sum() + 2)
    most_shared, most_alone = betaincinv(counts + 1, mistaken.sum() - counts + 1, 0.95)
    low = max(disagreement - float(most_alone) * itself.high, 0)
    high = min(disagreement + float(most_shared) * itself.high, 1)
    error = disagreement + float(shared - alone_wrong) * itself.predicted_error

    wins, losses = np.sum(is_met & ~mistaken & (ours != label)), counts[1]
    is_stronger = wins - losses > 2 * math.sqrt(wins + losses)
    narrows = is_stronger and not itself.cannot_tell and high - low < alone.high - alone.low
    its_errors = itself.validation_error, itself.predicted_error
    opinion = SecondOpinion(judge.name, disagreement, *its_errors, trust=float(narrows))
    result = replace(alone, second_opinion=opinion)
    if not narrows:
        return result, None
    result = replace(result, predicted_error=min(max(error, low), high), low=low, high=high)
    return replace(result, basis="second opinion", cannot_tell=[]), judged


def _matching_rows(subject: Subject, judge: Subject, needed: np.ndarray) -> np.ndarray:
    """The judge's row for each of the subject's, or −1."""
    if differing := sorted(set(class_names(subject)) ^ set(class_names(judge))):
        raise InputError(f"Only one of {judge.name} and {subject.name} knows {some(differing)}.")
    match = np.arange(len(subject.domain))
    if subject.digest is not None and judge.digest is not None:
        place = {digest: row for row, digest in enumerate(judge.digest)}
        match = np.array([place.get(digest, -1) for digest in subject.digest])
    elif not np.array_equal([subject.domain, subject.label], [judge.domain, judge.label]):
        match[:] = -1
    if (match[needed] < 0).any() or judge.has_use(*SOURCE_USES)[match[needed]].any():
        raise InputError(f"{judge.name} must have the same rows as {subject.name}, and its target.")
    return match


def _open_judge(subject: Subject, target: str, which: Model | Subject | str | Path) -> Subject:
    if isinstance(which, Subject):
        return which
    if isinstance(which, str | Path) and Path(which).suffix == ".npz":
        return from_features(which, target=target)
    if (model := subject.origin.model) is None:
        raise InputError("Without `ckpt`, `second_opinion` must be a features file of these rows.")
    if which in PRESETS:
        return _fitted(subject, str(which), None if target in model.targets else target)
    if isinstance(which, str | Path) and not Path(which).exists():
        raise InputError(f"`second_opinion` is {', '.join(PRESETS)}, a run or a file, not {which}.")
    return as_subject(which, subject.origin.locate(target))


@lru_cache(maxsize=1)
def _fitted(subject: Subject, preset: str, new_target: str | None) -> Subject:
    """The preset on the run's own data, which takes moments once its features are cached."""
    from edm_train.config.settings import DATA_SETTINGS
    from edm_train.training.trainer import fit

    assert subject.origin.model is not None
    settings = subject.origin.model.config.model_dump(include=DATA_SETTINGS - {"data"})
    with TemporaryDirectory() as folder:
        judge = fit(
            subject.origin.data,
            folder,
            **settings,
            preset=preset,
            device=str(subject.origin.model.device),
        )
        return replace(
            as_subject(judge, new_target and subject.origin.locate(new_target)), name=preset
        )


def _classes(
    result: Forecast, refits: Refits, sample: Sample | None, judged: np.ndarray | None
) -> Iterator[ClassForecast]:
    subject, rows = refits.subject, refits.subject.rows(result.target)
    predicted, chances = refits.predicted[rows], refits.whole.probabilities(refits.points[rows])
    validation, met = subject.held_out(), refits.rehearsed >= 0
    by_labels = sample.class_shares if sample and result.labels else None
    estimated = chances.mean(axis=0) if by_labels is None else by_labels
    has_oracle = result.true_error_oracle is not None
    for at in range(refits.classes):
        is_called, is_it = predicted == at, subject.label == at
        validated = refits.predicted[validation[is_it[validation]]] == at
        rehearsed = refits.rehearsed[met & is_it] == at
        labelled = ~sample.wrong[sample.answers == at] if sample else np.empty(0, bool)
        share, usual, agreed = is_called.mean(), result.class_shares[at], np.empty(0)
        if judged is not None:
            usual, agreed = np.mean(judged == at), (judged == predicted)[is_called | (judged == at)]
        usual = usual if by_labels is None else by_labels[at]
        is_moved = abs(_angle(share) - _angle(usual)) > 1.5 / math.sqrt(result.labels or len(rows))
        is_weak = _fails(validated)
        trouble = {
            "wrong on the labels": _fails(labelled, 2),
            "never predicted": share == 0 < usual,
            "disputed": _fails(agreed),
            "weak on the sources": is_weak,
            "weak in rehearsal": _fails(rehearsed) and not is_weak and len(labelled) < FEW,
            "over-predicted": is_moved and share >= min(2.5 * usual, (1 + usual) / 2),
            "rarely predicted": is_moved and 0 < 2.5 * share <= usual,
        }
        yield ClassForecast(
            predicted_share=float(share),
            estimated_share=float(estimated[at]),
            source_share=float(refits.shares[at]),
            validation_accuracy=_mean(validated),
            rehearsed_accuracy=_mean(rehearsed),
            labels=len(labelled),
            labels_right=int(labelled.sum()),
            trouble=_those(trouble),
            examples=np.abs(chances[:, at] - is_called).argsort()[::-1][:FEW].tolist(),
            images_oracle=int(is_it[rows].sum()) if has_oracle else None,
            right_oracle=int(is_it[rows][is_called].sum()) if has_oracle else None,
        )


def _those(conditions: Mapping[str, object]) -> list[str]:
    return [words for words, holds in conditions.items() if holds]


def _fails(right: np.ndarray, fewest: int = FEW) -> bool:
    return len(right) >= fewest and right.mean() < 0.5


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None

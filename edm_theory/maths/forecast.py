"""Forecasts of a target's error from logits. Without labels, all are proxies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from edm_theory.maths.checks import finite_matrix
from edm_theory.maths.class_trouble import ClassForecast, class_forecasts
from edm_theory.maths.label_shift import adapt_to_shares, fit_offsets
from edm_theory.maths.outlook import (
    Basis,
    from_confidence,
    with_judge,
    with_known_shares,
    with_labels,
)
from edm_theory.maths.second_opinion import SecondOpinion, pooling_weights, trust_in
from edm_theory.maths.transport import masses, solve
from edm_train.data.cautions import HEAVY_IMBALANCE
from edm_train.errors import InputError

TEMPERATURES = (0.05, 20.0)
MOST_TRANSPORTED = 10_000


@dataclass(frozen=True, kw_only=True)
class Forecast:
    predicted_error: float
    """By the best evidence at hand, which `basis` names."""
    estimates: dict[str, float]
    """The error that each of `cot`, `cott`, `atc` and `mean_confidence` predicts."""
    validation_error: float
    temperature: float
    class_shares: list[float]
    images: int
    transported: int
    """How many of the target's images COT and COTT used."""
    kind: str = "proxy"
    target: str | None = None
    true_error_oracle: float | None = None
    share_mismatch_oracle: float | None = None
    """Total variation between `class_shares` and the target's: what COT gives a perfect model."""
    cautions: list[str] = field(default_factory=list)
    """Reasons, if any, to trust this forecast less than most."""
    low: float | None = None
    """With `high`, a range for the error. Only records of format 1 lack it."""
    high: float | None = None
    range_kind: str = "empirical"
    basis: Basis = "class shares"
    estimated_shares: list[float] = field(default_factory=list)
    share_shift: float | None = None
    """Total variation between `estimated_shares` and the sources'."""
    balanced_error: float | None = None
    """On source validation, with every class counted equally."""
    classes: dict[str, ClassForecast] = field(default_factory=dict)
    second_opinion: SecondOpinion | None = None
    labels: int = 0
    """How many of the target's labels were used."""
    labels_wrong: int = 0


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T that minimises the cross-entropy of logits / T (Guo et al. 2017)."""

    def cross_entropy(log_t: float) -> float:
        return -log_softmax(logits / np.exp(log_t), axis=1)[np.arange(len(labels)), labels].mean()

    return float(np.exp(minimize_scalar(cross_entropy, bounds=np.log(TEMPERATURES)).x))


def matched_costs(probabilities: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost 1 − p(class) and the mass of each match, in the cheapest transport to `shares`."""
    cost = 1 - probabilities
    plan = solve(cost, None, shares).plan
    return cost[plan > 0], plan[plan > 0]


def threshold(costs: np.ndarray, mass: np.ndarray, error: float) -> float:
    """The least cost that leaves no more than a share `error` of the mass above it."""
    level = max(1 - error - 1e-9, 0)  # Rounding in the summed mass must not skip a step.
    return float(np.quantile(costs, level, weights=mass, method="inverted_cdf"))


def forecast_error(
    validation_logits: ArrayLike,
    validation_labels: np.ndarray,
    target_logits: ArrayLike,
    class_shares: ArrayLike | None = None,
    seed: int = 0,
    *,
    judge: tuple[ArrayLike, ArrayLike] | None = None,
    sample: Mapping[int, int] | None = None,
    settled: Mapping[int, int] | None = None,
) -> Forecast:
    """A headline, beside COT and COTT (Lu et al. 2023), ATC (Garg et al. 2022) and mean confidence.

    Logits are rows × classes, and are scaled by a temperature fitted on the validation rows.
    `class_shares` are those expected in the target: by default, COT and COTT assume the validation
    labels' and the headline estimates them. `judge` holds a second model's validation and target
    logits. `sample` gives the classes of a random sample of the target's rows, and `settled`
    those of other rows.
    """
    validation = finite_matrix(validation_logits, "the validation logits")
    target = finite_matrix(target_logits, "the target's logits")
    labels, classes = validation_labels, validation.shape[1]
    if target.shape[1] != classes or labels.shape != (len(validation),):
        raise InputError(
            f"Shapes do not match: validation logits {validation.shape}, their labels "
            f"{labels.shape}, target logits {target.shape}."
        )
    if labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"Validation labels must lie between 0 and {classes - 1}.")
    source_shares = np.bincount(labels, minlength=classes) / len(labels)
    shares = source_shares if class_shares is None else masses(class_shares, classes)
    error = float(np.mean(validation.argmax(axis=1) != labels))
    temperature = fit_temperature(validation, labels)
    p_source, p_target = (softmax(logits / temperature, axis=1) for logits in (validation, target))

    rng = np.random.default_rng(seed)
    some_source, some_target = (
        p[np.sort(rng.permutation(len(p))[:MOST_TRANSPORTED])] for p in (p_source, p_target)
    )
    costs, mass = matched_costs(some_target, shares)
    cost_limit = threshold(*matched_costs(some_source, source_shares), error)
    doubt_limit = threshold(1 - p_source.max(axis=1), np.ones(len(labels)), error)
    doubt = 1 - p_target.max(axis=1)
    estimates = {
        "cot": float(costs @ mass),
        "cott": float(mass[costs > cost_limit].sum()),
        "atc": float(np.mean(doubt > doubt_limit)),
        "mean_confidence": float(doubt.mean()),
    }
    offsets, prior = np.zeros(classes), source_shares
    # Only then can training have balanced the classes. Otherwise offsets just add noise.
    if source_shares.max() >= HEAVY_IMBALANCE * source_shares.min():
        offsets = fit_offsets(validation / temperature, labels)
        prior = softmax(validation / temperature + offsets, axis=1).mean(axis=0) + 1e-6
    adapted = adapt_to_shares(target / temperature + offsets, prior)
    predicted, right = target.argmax(axis=1), validation.argmax(axis=1) == labels
    risk = 1 - adapted[np.arange(len(target)), predicted]
    fading = 1 - _lead(target) / (_lead(validation) or 1)
    if np.ptp(predicted) == 0:  # One answer for every image suggests a collapse, however confident.
        fading = 1.0
    outlook = from_confidence(risk, estimates, error, fading, len(labels))
    balanced = float(np.mean([1 - right[labels == own].mean() for own in np.unique(labels)]))
    if class_shares is not None:
        outlook = with_known_shares(outlook, estimates["cot"], len(target))
    else:  # A class that the model cannot see may be common here, and leave no sign.
        outlook = replace(outlook, high=min(outlook.high + max(balanced - error, 0), 1))
    opinion = judged = None
    if judge is not None:
        opinion, pooled = _consult(judge, validation / temperature, labels, target / temperature)
        outlook = with_judge(outlook, pooled != predicted, opinion)
        judged = pooled if opinion.trust >= 0.5 else None
    drawn, others = (
        {row: bool(predicted[row] != label) for row, label in (given or {}).items()}
        for given in (sample, settled)
    )
    if drawn:
        outlook = with_labels(outlook, drawn, others)
    by_class = class_forecasts(p_target, adapted.mean(axis=0), labels, right, judged)
    return Forecast(
        predicted_error=outlook.error,
        estimates=estimates,
        validation_error=error,
        temperature=temperature,
        class_shares=shares.tolist(),
        images=len(target),
        transported=len(some_target),
        kind="estimate" if drawn else "proxy",
        low=outlook.low,
        high=outlook.high,
        range_kind="certified" if drawn else "empirical",
        basis=outlook.basis,
        estimated_shares=adapted.mean(axis=0).tolist(),
        share_shift=float(np.abs(adapted.mean(axis=0) - source_shares).sum() / 2),
        balanced_error=balanced,
        classes={str(label): own for label, own in enumerate(by_class)},
        second_opinion=opinion,
        labels=len(drawn | others),
        labels_wrong=sum((drawn | others).values()),
    )


def _lead(logits: np.ndarray) -> float:
    """How far the top logit stands above the mean one, on average."""
    return float(np.mean(logits.max(axis=1) - logits.mean(axis=1)))


def _consult(
    judge: tuple[ArrayLike, ArrayLike],
    validation: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
) -> tuple[SecondOpinion, np.ndarray]:
    """The judge's opinion, and the class that the two together give each of the target's rows."""
    on_sources, on_target = (finite_matrix(own, "the second opinion's logits") for own in judge)
    if (on_sources.shape, on_target.shape) != (validation.shape, target.shape):
        raise InputError("The second opinion's logits must have the same rows and classes.")
    own = forecast_error(on_sources, labels, on_target)
    weights = pooling_weights(validation, on_sources / own.temperature, labels)
    pooled = (weights[0] * target + weights[1] * on_target / own.temperature).argmax(axis=1)
    opinion = SecondOpinion(
        disagreement=float(np.mean(on_target.argmax(axis=1) != target.argmax(axis=1))),
        overruled=float(np.mean(pooled != target.argmax(axis=1))),
        trust=trust_in(validation.argmax(axis=1) == labels, on_sources.argmax(axis=1) == labels),
        validation_error=own.validation_error,
        predicted_error=own.predicted_error,
    )
    return opinion, pooled

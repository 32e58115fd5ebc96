"""Forecasts of a target's error that read none of its labels. All are proxies."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from edm_theory.maths.checks import finite_matrix
from edm_theory.maths.transport import masses, solve
from edm_train.errors import InputError

TEMPERATURES = (0.05, 20.0)
MOST_TRANSPORTED = 10_000


@dataclass(frozen=True, kw_only=True)
class Forecast:
    predicted_error: float
    """By COT."""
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
) -> Forecast:
    """COT and COTT (Lu et al. 2023), ATC (Garg et al. 2022) and mean confidence.

    Logits are rows × classes, and are scaled by a temperature fitted on the validation rows.
    `class_shares` are those expected in the target: by default, the validation labels'.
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
    return Forecast(
        predicted_error=estimates["cot"],
        estimates=estimates,
        validation_error=error,
        temperature=temperature,
        class_shares=shares.tolist(),
        images=len(target),
        transported=len(some_target),
    )

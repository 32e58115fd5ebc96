"""Bounds that hold with probability 1 − δ: in synthetic styles, and in one more real domain.

Their fields are errors, as in the literature. Their sentences and tables give accuracies.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import bdtr, logsumexp, rel_entr

from edm_theory.site.sample import predictions
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.errors import InputError, UnavailableError, warn
from edm_train.base.words import counted, some
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.features.views import Curve
    from edm_train.run.model import Model

WORST = 5
STAKES = 1 - np.geomspace(0.001, 0.95, 24)
"""Most are near 1, which suits the low errors that are worth certifying."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    measured: float
    bound: float
    images: int
    compared: int
    """C: how many checkpoints were compared on those images."""
    delta: float
    kind: str = "certified"


@dataclass(frozen=True, kw_only=True)
class TailCertificate(Certificate):
    styles: int
    epsilon: float
    """The share of styles that the bound may miss."""


@dataclass(frozen=True, repr=False)
class Certificates(Result):
    """They assume that the held-out images are independent draws from the sources, and that the
    styles were drawn without seeing them."""

    environment: Certificate
    tail: TailCertificate | None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why there is no tail certificate, if there is none."""

    def __str__(self) -> str:
        return (
            "This says nothing of the target: on source images in synthetic styles, accuracy is "
            f"at least {1 - self.environment.bound:.1%}, with probability "
            f"{1 - self.environment.delta:g}."
        )

    def table(self) -> pd.DataFrame:
        claims: dict[str, Certificate] = {"Mean over all styles": self.environment}
        if tail := self.tail:
            claims[f"{100 * (1 - tail.epsilon):.4g}% of styles (worst of {tail.styles})"] = tail
        frame = pd.DataFrame(
            [
                (name, 1 - c.measured, 1 - c.bound, c.images, c.compared)
                for name, c in claims.items()
            ],
            columns=["Holds for", "Accuracy", "At least", "Images", "Checkpoints compared"],
        )
        return with_formats(frame, {"Accuracy": PERCENT, "At least": PERCENT})


def certificates(
    subject: Model | Subject,
    *,
    curve: Curve = "edm",
    delta: float = 0.05,
    epsilon: float = 0.1,
    compared: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
) -> Certificates:
    """Bounds on the error of source images in `curve`'s styles. Neither bounds a target's error.

    `compared` counts the checkpoints compared on the held-out images, if more than the run's own.
    """
    styles, subject = styles_needed(delta, epsilon), as_subject(subject)
    if compared is not None and compared < subject.compared:
        warn(f"The run itself compared {subject.compared} checkpoints, so that count is used.")
    compared = max(compared or 1, subject.compared)
    trials = subject.origin.views.trials(
        curve, subject.origin.design.updated(eta=eta, seed=seed), styles
    )
    environment = environment_certificate(trials.environment_wrong, delta, compared)
    try:
        tail = tail_certificate(trials.tail_wrong, delta, epsilon, compared)
    except UnavailableError as error:
        return Certificates(environment, None, {"tail_certificate": str(error)})
    return Certificates(environment, tail)


def invert_kl(measured: float, budget: float) -> float:
    """The largest p with KL(Bernoulli(measured) ‖ Bernoulli(p)) ≤ budget (Langford 2005)."""

    def overspend(p: float) -> float:
        return rel_entr(measured, p) + rel_entr(1 - measured, 1 - p) - budget

    almost_one = 1 - 1e-12
    if measured >= almost_one or overspend(almost_one) <= 0:
        return 1.0
    return brentq(overspend, measured, almost_one)


def environment_certificate(
    wrong: np.ndarray, delta: float = 0.05, compared: int = 1
) -> Certificate:
    """Bound the mean error, from whether each of n images was misread in its own fresh style.

    The bound inverts the binary KL at ln(C/δ)/n.
    """
    check_trial(wrong)
    measured = float(wrong.mean())
    bound = invert_kl(measured, math.log(compared / delta) / len(wrong))
    return Certificate(
        measured=measured, bound=bound, images=len(wrong), compared=compared, delta=delta
    )


def styles_needed(delta: float, epsilon: float) -> int:
    """K = ⌈ln(δ/2)/ln(1−ε)⌉ styles miss the worst share ε with probability at most δ/2."""
    for name, value in ("delta", delta), ("epsilon", epsilon):
        if not 0 < value < 1:
            raise InputError(f"`{name}` must lie strictly between 0 and 1, not {value}.")
    return math.ceil(math.log(delta / 2) / math.log1p(-epsilon))


def tail_certificate(
    wrong: np.ndarray, delta: float = 0.05, epsilon: float = 0.1, compared: int = 1
) -> TailCertificate:
    """Bound the error of a share 1 − ε of all styles, from K styles × n images of mistakes.

    The bound inverts the binary KL for the worst style at ln(2KC/δ)/n.
    """
    check_trial(wrong)
    styles, images = wrong.shape
    if styles < (needed := styles_needed(delta, epsilon)):
        raise UnavailableError(
            f"δ = {delta} and ε = {epsilon} need {needed} styles, but {styles} were scored. "
            "Raise either, or start from the checkpoint."
        )
    worst = float(wrong.mean(axis=1).max())
    return TailCertificate(
        measured=worst,
        bound=invert_kl(worst, math.log(2 * styles * compared / delta) / images),
        images=images,
        compared=compared,
        delta=delta,
        styles=styles,
        epsilon=epsilon,
    )


def check_trial(wrong: np.ndarray) -> None:
    if not wrong.size or not np.isin(wrong, (0, 1)).all():
        raise InputError("A certificate needs at least one image, each marked right or wrong.")


@dataclass(frozen=True, kw_only=True, repr=False)
class NewDomain(Result):
    domains: int
    measured: float
    """The mean of the held-out domains' errors."""
    bound: float
    """On the expected error of a fresh domain."""
    tail_bound: float | None
    """On the error that all but a share `epsilon` of fresh domains show, on as many images."""
    domains_needed: int
    """For `tail_bound`."""
    delta: float
    epsilon: float
    worst: dict[str, float]
    gaps: int = 0
    """The images with no label that the model knows. Each counts as a mistake."""
    unlabelled: list[str] = field(default_factory=list)
    """The targets with no label at all, which take no part."""
    kind: str = "certified"
    assumption: str = (
        "The held-out domains and the new one are independent draws from one population, and "
        "nothing was selected on them."
    )

    def __str__(self) -> str:
        share = f"{100 * (1 - self.epsilon):.4g}%"
        tail = (
            f"A bound for {share} of new domains needs {self.domains_needed} held-out ones: "
            f"{self.domains_needed - self.domains} more."
            if self.tail_bound is None
            else f"{share} of new domains will show at least {1 - self.tail_bound:.1%}."
        )
        return (
            f"In a new domain like the {self.domains:,} held-out ones, the expected accuracy is at "
            f"least {1 - self.bound:.1%} ({self.kind}, with probability {1 - self.delta:.4g}); "
            f"they average {1 - self.measured:.1%}. {tail}"
        )

    def table(self) -> pd.DataFrame:
        accuracies = [(name, 1 - error) for name, error in self.worst.items()]
        frame = pd.DataFrame(accuracies, columns=["Worst held-out domains", "Accuracy"])
        frame.attrs["notes"] = notes = [f"Assumed: {self.assumption}"]
        if self.gaps:
            notes.append(f"Counted as wrong: {counted(self.gaps, 'image')} with no known label.")
        if self.unlabelled:
            notes.append(f"Left out, since they have no label at all: {some(self.unlabelled)}.")
        return with_formats(frame, {"Accuracy": PERCENT})


def new_domain(subject: Model | Subject, *, delta: float = 0.05, epsilon: float = 0.1) -> NewDomain:
    """Bounds on the error in a fresh domain, from the errors in the labelled targets.

    An image without a label counts as a mistake, since the ones that people skip are the hard ones.
    """
    styles_needed(delta, epsilon)
    subject = as_subject(subject)
    if subject.has_use("taught").any() or (
        subject.origin.model and subject.origin.model.config.target_informed
    ):
        raise UnavailableError("The run learnt from its targets, so they are not new to it.")
    rows = {name: subject.rows(name) for name in subject.targets}
    is_labelled = (subject.label >= 0) | subject.unknown
    labelled = {name: own for name, own in rows.items() if is_labelled[own].any()}
    if len(labelled) < 2:
        raise UnavailableError(
            "It needs many labelled domains that were held out, as by `holdout_domains=30`."
        )
    wrong = predictions(subject, subject.require("logits")) != subject.label
    errors = {name: float(wrong[own].mean()) for name, own in labelled.items()}
    values = np.array([*errors.values()])
    return NewDomain(
        domains=len(values),
        measured=float(values.mean()),
        bound=betting_bound(values, delta),
        tail_bound=tolerance_bound(values, delta, epsilon),
        domains_needed=math.ceil(math.log(delta) / math.log1p(-epsilon)),
        delta=delta,
        epsilon=epsilon,
        worst=dict(sorted(errors.items(), key=lambda item: -item[1])[:WORST]),
        gaps=sum(int((subject.label[own] < 0).sum()) for own in labelled.values()),
        unlabelled=[name for name in rows if name not in labelled],
    )


def betting_bound(errors: np.ndarray, delta: float) -> float:
    """The largest mean m that betting does not reject (Waudby-Smith and Ramdas 2024).

    If the mean is m, then Π_i [1 − λ + λ(1 − x_i)/(1 − m)] has expectation 1 for every stake λ, and
    so has its average over stakes. By Markov's inequality it reaches 1/δ with probability ≤ δ.
    """

    def surplus(mean: float) -> float:
        factors = 1 - STAKES[:, None] * (1 - (1 - errors) / (1 - mean))
        return float(logsumexp(np.log(factors).sum(axis=1), b=1 / len(STAKES)) + math.log(delta))

    almost_one = 1 - 1e-9
    return brentq(surplus, 0, almost_one) if surplus(almost_one) > 0 else 1.0


def tolerance_bound(errors: np.ndarray, delta: float, epsilon: float) -> float | None:
    """The k-th largest error, for the largest k with P[Binomial(n, ε) < k] ≤ δ (Wilks 1941)."""
    rank = int((bdtr(np.arange(len(errors)), len(errors), epsilon) <= delta).sum())
    return float(np.sort(errors)[-rank]) if rank else None

"""Bounds that hold with probability 1 − δ: in synthetic styles, and in one more real domain."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, logsumexp, rel_entr

from edm_theory.bound.options import CertificateOptions, GuaranteeOptions
from edm_theory.common.parts import attempt
from edm_theory.site.sample import predictions
from edm_train.base.errors import InputError, UnavailableError, warn
from edm_train.features.subject import Subject

WORST_DOMAINS = 5
"""How many of the held-out domains a result names. Set by hand, to keep its table short."""
STAKES = 1 - np.geomspace(0.001, 0.95, 24)
"""The betting bound averages over these. Most are near 1, which suits the low errors that are worth
certifying."""


@dataclass(frozen=True, kw_only=True)
class StyleCertificate:
    """An upper bound on the error of source images in synthetic styles."""

    measured: float
    bound: float
    images: int
    compared: int
    """C: how many checkpoints were compared on those images."""
    delta: float
    kind: str = "certified"


@dataclass(frozen=True, kw_only=True)
class TailCertificate(StyleCertificate):
    styles: int
    epsilon: float
    """The share of styles that the bound may miss."""


@dataclass(frozen=True)
class StyleBounds:
    """Both certificates assume that the held-out images are independent draws from the sources,
    and that the styles were drawn without seeing them."""

    environment: StyleCertificate
    """On the mean error over all styles."""
    tail: TailCertificate | None
    """On the error in each style, for all but a share `epsilon` of them."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why there is no tail certificate, if there is none."""


def style_bounds(subject: Subject, options: CertificateOptions) -> StyleBounds:
    delta, epsilon = options.delta, options.epsilon
    if options.compared is not None and options.compared < subject.compared:
        warn(f"The run itself compared {subject.compared} checkpoints, so that count is used.")
    compared = max(options.compared or 1, subject.compared)
    design = subject.origin.design.updated(eta=options.eta, seed=options.seed)
    trials = subject.origin.views.trials(options.curve, design, styles_needed(delta, epsilon))
    environment = environment_certificate(trials.environment_wrong, delta, compared)
    left_out: dict[str, str] = {}
    tail = attempt(
        left_out, "tail_certificate", tail_certificate, trials.tail_wrong, delta, epsilon, compared
    )
    return StyleBounds(environment, tail, left_out)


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
) -> StyleCertificate:
    """Bound the mean error, from whether each of n images was misread in a fresh style.

    The bound inverts the binary KL at ln(C/δ)/n.
    """
    check_trial(wrong)
    measured = float(wrong.mean())
    bound = invert_kl(measured, math.log(compared / delta) / len(wrong))
    return StyleCertificate(
        measured=measured, bound=bound, images=len(wrong), compared=compared, delta=delta
    )


def styles_needed(delta: float, epsilon: float) -> int:
    """K = ⌈ln(δ/2)/ln(1−ε)⌉ styles miss the worst share ε with probability at most δ/2."""
    return math.ceil(math.log(delta / 2) / math.log1p(-epsilon))


def tail_certificate(
    wrong: np.ndarray, delta: float = 0.05, epsilon: float = 0.1, compared: int = 1
) -> TailCertificate:
    """Bound the error of a share 1 − ε of all styles, from K styles × n images of mistakes.

    The bound inverts the binary KL for the worst style at ln(2KC/δ)/n.
    """
    check_trial(wrong)
    styles, images = wrong.shape
    needed = styles_needed(delta, epsilon)
    if styles < needed:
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


@dataclass(frozen=True, kw_only=True)
class NewDomainBounds:
    """They assume that the held-out domains and the new one are independent draws from one
    population, and that nothing was selected on them."""

    domains: int
    measured: float
    """The mean of the held-out domains' errors."""
    bound: float
    """On the expected error of a fresh domain."""
    tail_bound: float | None
    """On the error that all but a share `epsilon` of fresh domains show, on as many images."""
    domains_needed: int
    """How many held-out domains `tail_bound` takes."""
    delta: float
    epsilon: float
    worst: dict[str, float]
    """The largest errors, by domain."""
    gaps: int = 0
    """The images with no label that the model knows. Each counts as a mistake."""
    unlabelled: list[str] = field(default_factory=list)
    """The targets with no label at all, which take no part."""
    kind: str = "certified"


def new_domain_bounds(subject: Subject, options: GuaranteeOptions) -> NewDomainBounds:
    model = subject.origin.model
    if subject.has_use("taught").any() or (model and model.config.target_informed):
        raise UnavailableError("The run learnt from its targets, so they are not new to it.")
    targets = {name: subject.rows(name) for name in subject.targets}
    is_labelled = (subject.label >= 0) | subject.unknown
    labelled = {name: rows for name, rows in targets.items() if is_labelled[rows].any()}
    if len(labelled) < 2:
        raise UnavailableError(
            "It needs many labelled domains that were held out, as by `holdout_domains=30`."
        )
    # An image without a label counts as wrong, since the ones that people skip are the hard ones.
    wrong = predictions(subject, subject.require("logits")) != subject.label
    error_by_domain = {name: float(wrong[rows].mean()) for name, rows in labelled.items()}
    errors = np.array(list(error_by_domain.values()))
    worst_first = sorted(error_by_domain.items(), key=lambda item: -item[1])
    delta, epsilon = options.delta, options.epsilon
    return NewDomainBounds(
        domains=len(errors),
        measured=float(errors.mean()),
        bound=betting_bound(errors, delta),
        tail_bound=tolerance_bound(errors, delta, epsilon),
        domains_needed=math.ceil(math.log(delta) / math.log1p(-epsilon)),
        delta=delta,
        epsilon=epsilon,
        worst=dict(worst_first[:WORST_DOMAINS]),
        gaps=sum(int((subject.label[rows] < 0).sum()) for rows in labelled.values()),
        unlabelled=[name for name in targets if name not in labelled],
    )


def betting_bound(errors: np.ndarray, delta: float) -> float:
    """The largest mean m that betting does not reject (Waudby-Smith and Ramdas 2024).

    If the mean is m, then Π_i [1 − λ + λ(1 − x_i)/(1 − m)] has expectation 1 for every stake λ, and
    so has its average over stakes. By Markov's inequality it reaches 1/δ with probability ≤ δ.
    """

    def surplus(mean: float) -> float:
        """Positive where the wealth exceeds 1/δ, which rejects this mean."""
        factors = 1 - STAKES[:, None] * (1 - (1 - errors) / (1 - mean))
        log_wealth = logsumexp(np.log(factors).sum(axis=1), b=1 / len(STAKES))
        return float(log_wealth + math.log(delta))

    almost_one = 1 - 1e-9
    return brentq(surplus, 0, almost_one) if surplus(almost_one) > 0 else 1.0


def tolerance_bound(errors: np.ndarray, delta: float, epsilon: float) -> float | None:
    """The k-th largest error, for the largest k with P[Binomial(n, ε) < k] ≤ δ (Wilks 1941)."""
    binomial_cdf = bdtr(np.arange(len(errors)), len(errors), epsilon)
    rank = int((binomial_cdf <= delta).sum())
    return float(np.sort(errors)[-rank]) if rank else None

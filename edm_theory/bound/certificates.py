"""What can be guaranteed about a subject's error in synthetic styles."""

from dataclasses import dataclass

from edm_theory.maths.certificates import (
    Certificate,
    TailCertificate,
    environment_certificate,
    styles_needed,
    tail_certificate,
)
from edm_theory.radius.draws import require_two_sources
from edm_train.console import warn
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Curve, Subject


@dataclass(frozen=True)
class Certificates:
    environment: Certificate
    tail: TailCertificate | None
    left_out: dict[str, str]
    """Why there is no tail certificate, if there is none."""


def certificates(
    subject: Subject,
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
    styles = styles_needed(delta, epsilon)
    require_two_sources(subject)
    if compared is not None and compared < subject.compared:
        warn(f"The run itself compared {subject.compared} checkpoints, so that count is used.")
    compared = max(compared or 1, subject.compared)
    trials = subject.trials(curve, subject.design.updated(eta=eta, seed=seed), styles)
    environment = environment_certificate(trials.environment_wrong, delta, compared)
    try:
        tail = tail_certificate(trials.tail_wrong, delta, epsilon, compared)
    except UnavailableError as error:
        return Certificates(environment, None, {"tail_certificate": str(error)})
    return Certificates(environment, tail, {})

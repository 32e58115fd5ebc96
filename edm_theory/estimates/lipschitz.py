"""Every Lipschitz proxy that a subject allows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from edm_theory.estimates.draws import require_two_sources
from edm_theory.maths.lipschitz import (
    loss_constant,
    row_distances,
    spectral_norm,
    steepest_slope,
    weight_constant,
)
from edm_theory.maths.networks import (
    POWER_ITERATIONS,
    UncoveredLayerError,
    jacobian_norms,
    log10_ensemble_bound,
    log10_upper_bound,
)
from edm_train.console import track
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject
from edm_train.models.networks import Classifier, Ensemble
from edm_train.randomness import stream
from edm_train.tables import Table

JACOBIAN_IMAGES, JACOBIAN_BATCH = 32, 16
ALL_JACOBIAN_IMAGES = 10 * JACOBIAN_IMAGES

KINDS = {
    "head_spectral_norm": "exact",
    "head_row_distance": "exact",
    "loss_in_features": "upper bound",
    "loss_in_weights": "upper bound on the sample",
    "network_log10": "upper bound",
    "jacobian": "lower bound",
    "loss_in_style": "lower bound",
}


@dataclass(frozen=True)
class Jacobian:
    """Norms of the logits' Jacobian in the normalised pixels, on a sample of one domain."""

    largest: float
    median: float
    images: int


@dataclass(frozen=True, kw_only=True)
class Lipschitz:
    """The loss is 1 − p(true class), and every norm is Euclidean."""

    head_spectral_norm: float
    head_row_distance: float
    loss_in_features: float
    """Theorem 1's L, as printed."""
    loss_in_weights: float
    """Theorem 1's G, as proved."""
    network_log10: float | None
    jacobian: dict[str, Jacobian] | None
    loss_in_style: float | None
    left_out: dict[str, str]
    """Why each value that is missing could not be computed."""
    kinds: dict[str, str] = field(default_factory=KINDS.copy)


def lipschitz(subject: Subject, *, images: int | None = None, seed: int | None = None) -> Lipschitz:
    """Exact values for the head, and bounds for the rest. `images` is per domain, for Jacobians."""
    images = default_images(subject) if images is None else images
    if images < 1:
        raise InputError(f"--images must be at least 1, not {images}.")
    weight, design = subject.linear_head().weight, subject.design.updated(seed=seed)
    left_out: dict[str, str] = {}

    @contextmanager
    def optional(name: str) -> Iterator[None]:
        try:
            yield
        except (UnavailableError, UncoveredLayerError) as error:
            left_out[name] = str(error)

    upper = lower = in_style = None
    with optional("network_log10"):
        upper = network_bound(*with_network(subject))
    with optional("jacobian"):
        lower = jacobians(*with_network(subject), images, design.seed)
    with optional("loss_in_style"):
        require_two_sources(subject)
        trials = subject.trials("edm", design)
        in_style = steepest_slope(trials.tail_styles, trials.tail_loss)
    return Lipschitz(
        head_spectral_norm=spectral_norm(weight),
        head_row_distance=float(row_distances(weight).max()),
        loss_in_features=loss_constant(weight),
        loss_in_weights=largest_g(subject),
        network_log10=upper,
        jacobian=lower,
        loss_in_style=in_style,
        left_out=left_out,
    )


def default_images(subject: Subject) -> int:
    """Each costs some fifteen passes, so many domains and slow models get fewer."""
    if isinstance(subject, Extractor) and subject.slow:
        return 1
    domains = len(subject.sources + subject.targets)
    return min(max(ALL_JACOBIAN_IMAGES // domains, 1), JACOBIAN_IMAGES)


def largest_g(subject: Subject) -> float:
    domains = map(subject.rows, subject.sources + subject.targets)
    return max(weight_constant(subject.column("features", rows)) for rows in domains)


def with_network(subject: Subject) -> tuple[Extractor, nn.Module]:
    if not isinstance(subject, Extractor) or subject.network is None:
        raise UnavailableError("This needs the network itself, as from --ckpt, not only arrays.")
    return subject, subject.network


def network_bound(subject: Extractor, network: nn.Module) -> float:
    example = subject.images(np.arange(1))

    def of(member: nn.Module) -> float:
        if isinstance(member, Classifier):  # Its own forward pass holds autocast, beyond tracing.
            layers = member.backbone, member.neck or nn.Identity(), member.head
            member = nn.Sequential(*layers).eval()
        return log10_upper_bound(member, example)

    if isinstance(network, Ensemble):
        return log10_ensemble_bound([*map(of, network.members)], len(subject.classes))
    return of(network)


def jacobians(
    subject: Extractor, network: nn.Module, images: int, seed: int
) -> dict[str, Jacobian]:
    def on(domain: str) -> Jacobian:
        rows = stream(seed, "jacobian", domain).permutation(subject.held_out(domain))[:images]

        def compute() -> np.ndarray:
            batches = np.array_split(rows, -(-len(rows) // JACOBIAN_BATCH))
            return np.concatenate([jacobian_norms(network, subject.images(at)) for at in batches])

        norms = subject.remember(rows, compute, subject.weights_key, "jacobian", POWER_ITERATIONS)
        return Jacobian(float(norms.max()), float(np.median(norms)), len(rows))

    domains = [name for name in subject.sources + subject.targets if len(subject.held_out(name))]
    return {domain: on(domain) for domain in track(domains, "Jacobians", len(domains))}


MOST_DOMAINS = 8


def lipschitz_tables(result: Lipschitz) -> list[Table]:
    names = {
        "head_spectral_norm": "Head: spectral norm",
        "head_row_distance": "Head: largest distance between class rows",
        "loss_in_features": "Loss in the features (L)",
        "loss_in_weights": "Loss in the head's weights (G)",
        "loss_in_style": "Mean loss in the style, over EDM's styles",
        "network_log10": "Logits in the pixels: log10 of the layer product",
        "jacobian": "Logits in the pixels: Jacobian",
    }
    rows = [
        [name, f"{value:.4g}", result.kinds[key]]
        for key, name in names.items()
        if isinstance(value := getattr(result, key), float)
    ]
    jacobians = [*(result.jacobian or {}).items()]
    if len(jacobians) > MOST_DOMAINS:
        jacobians.sort(key=lambda item: -item[1].largest)
    for domain, norms in jacobians[:MOST_DOMAINS]:
        name = f"Jacobian on {norms.images} of {domain}: largest, median"
        rows.append([name, f"{norms.largest:.4g}, {norms.median:.4g}", result.kinds["jacobian"]])
    notes = [f"Left out, {names[key]}. {why}" for key, why in result.left_out.items()]
    if len(jacobians) > MOST_DOMAINS:
        notes.append(
            f"The steepest {MOST_DOMAINS} of {len(jacobians):,} domains; --json gives all."
        )
    heading = "Lipschitz constants, in Euclidean norm, for the loss 1 − p(true class)"
    return [Table(heading, ["Quantity", "Value", "Kind"], rows, notes)]

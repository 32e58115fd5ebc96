"""How the radius r, from a target to the training domains, changes as domains are added.

This picks the analysis that the options ask for, and gives its numbers their verdict.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_theory.common.options import keywords
from edm_theory.radius.draws import Draws, labelled_rows, named_curves
from edm_theory.radius.features import energy_radius, heads_radius, paired_curves, w1_radius
from edm_theory.radius.options import EDM_SETTINGS, Curves, RadiusOptions
from edm_theory.radius.paired import PairedDraws
from edm_theory.radius.real import RealSources
from edm_theory.radius.runs import check_distinct, grouped
from edm_theory.radius.show import Radius, RadiusComparison, StylePlane
from edm_theory.radius.style import STYLE_CURVES, plane_points, sampling_radius, style_radius
from edm_theory.radius.verdicts import (
    feature_verdict,
    real_verdict,
    sampling_verdict,
    style_verdict,
    w1_verdict,
)
from edm_train.base.errors import InputError, UnavailableError
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

log = logging.getLogger(__name__)

# These analyses pass no image through the network, so by default they draw more than feature space
# does. The numbers were set by hand.
STYLE_SYNTHETIC = 64
STYLE_REPEATS = 100
SAMPLING_REPEATS = 20
REAL_REPEATS = 64

REAL_W1_REPEATS = 8
"""Among hundreds of domains W1 takes seconds a repeat, so beside the energy distance it has few."""


@keywords(RadiusOptions)
def radius(
    subject: Subject | Model | str | Path,
    *,
    target: str | Path | None = None,
    options: RadiusOptions,
) -> Radius:
    """The distance r from the target to the training domains, against their number N.

    `curves` holds the distance that the verdict is about. By default that is the energy distance in
    feature space, and the fields `wasserstein` and `style` hold the same curves by W1 and in style
    space. The curve `all` ranks every augmentation, by the energy distance alone.

    In Python, `curves` may also map names to values of `augment`, to `Augmentation` classes, to
    functions `(images[, rng]) -> images` of values in [0, 1], or to style generators
    `(sources: Style, rng) -> Style`.

    Args:
        subject: A model, the path of its run, or a table of features.
        target: One of the run's targets, or a new folder of images. Among many, by default the
            farthest from the sources.
    """
    subject = as_subject(subject, target)
    result = _estimate(subject, target, options)
    if options.compared and not (result.style or result).variations:
        raise InputError(
            f"Several values of `{next(iter(options.compared))}` are compared on EDM's distance to "
            "the target in style space, which is not drawn here. Give one value, or "
            '`space="style"` with `curves="edm"`.'
        )
    return replace(result, settings=settings_of(subject, options, result))


@keywords(RadiusOptions)
def compare_radii(
    subjects: Sequence[Subject | Model | str | Path],
    *,
    target: str | Path | None = None,
    options: RadiusOptions,
) -> RadiusComparison:
    """The `radius` of several models. Runs that differ only in their seed are pooled.

    Args:
        subjects: Models, the paths of their runs, or tables of features.
        target: As in `radius`.
    """
    opened = [as_subject(subject, target) for subject in subjects]
    check_distinct(opened)
    results = [radius(subject, target=target, **dict(options)) for subject in opened]
    return RadiusComparison(grouped(opened, results), results)


def _estimate(subject: Subject, target: str | Path | None, options: RadiusOptions) -> Radius:
    if options.real:
        return _with_real_sources(subject, target, options)
    if options.definition == "sampling":
        return _sampling(subject, options)
    if options.space == "style":
        return _in_style_space(subject, subject.farthest_target(target, "style"), options)

    target = subject.farthest_target(target, "features")
    if options.space != "heads" and _asks_for_all(options.curves):
        ranking_only = {"space": "features", "estimator": options.estimator or "energy"}
        options = options.model_copy(update=ranking_only)
    result = _in_feature_or_heads_space(subject, target, options)
    if options.space is None:
        try:
            return result.explained_by(_in_style_space(subject, target, options))
        except UnavailableError as error:
            log.info(f"Leaving out style space. {error}")
    return result


def settings_of(subject: Subject, options: RadiusOptions, result: Radius) -> dict[str, Any]:
    """What was analysed, and how. Where a size is None, each space records what it drew."""
    model = subject.origin.model
    design = subject.origin.design.updated(**options.design_changes)
    return {
        "checkpoint": str(model.path.resolve()) if model else subject.name,
        "training_seed": model.config.seed if model else None,
        "sources": list(subject.sources),
        "target": result.target,
        "space": options.space,
        "definition": options.definition,
        "estimator": options.estimator,
        "real": options.real,
        "curves": list(result.curves),
        "max_synthetic": options.max_synthetic,
        "repeats": options.repeats,
        "images": options.images,
        "seed": design.seed,
        **{name: getattr(design, name) for name in EDM_SETTINGS},
        "compared": {name: list(values) for name, values in options.compared.items()},
    }


def _asks_for_all(curves: Curves | None) -> bool:
    names = [curves] if isinstance(curves, str) else curves
    return isinstance(names, Sequence) and "all" in names


def _in_feature_or_heads_space(subject: Subject, target: str, options: RadiusOptions) -> Radius:
    in_heads = options.space == "heads"
    named = named_curves(subject, options.curves, subject.origin.views.curves)
    # A head, or the nearest domain, rests on one domain's images alone, so each needs many of them.
    is_paired = not in_heads and options.definition != "nearest"
    draws = Draws.of(
        subject, target, named, options.max_synthetic, is_paired, **options.design_changes
    )
    if in_heads:
        labelled_rows(subject, target)  # Refuses an unlabelled target before the slow part.
    paired = PairedDraws.of(draws, options.definition)
    curves = paired_curves(paired)

    test = energy_radius(paired, curves)
    by_energy = Radius.of(test, feature_verdict(test))
    if options.estimator == "energy":
        return by_energy
    numbers = heads_radius(draws, test) if in_heads else w1_radius(paired, curves, test)
    by_w1 = Radius.of(numbers, w1_verdict(numbers, test))
    if in_heads or options.estimator == "exact":
        return replace(by_w1, energy=by_energy)
    return replace(by_energy, wasserstein=by_w1)


def _in_style_space(subject: Subject, target: str, options: RadiusOptions) -> Radius:
    design = subject.origin.design.updated(synthetic=STYLE_SYNTHETIC, repeats=STYLE_REPEATS)
    design = design.updated(
        synthetic=options.max_synthetic, target=target, **options.design_changes
    )
    curves = named_curves(subject, options.curves, STYLE_CURVES)
    numbers = style_radius(subject, curves, design, options.definition, options.compared)
    return Radius.of(numbers, style_verdict(numbers))


def _sampling(subject: Subject, options: RadiusOptions) -> Radius:
    design = subject.origin.design.updated(synthetic=STYLE_SYNTHETIC, repeats=SAMPLING_REPEATS)
    design = design.updated(synthetic=options.max_synthetic, **options.design_changes)
    numbers = sampling_radius(subject, named_curves(subject, options.curves, STYLE_CURVES), design)
    return Radius.of(numbers, sampling_verdict(numbers))


def _with_real_sources(
    subject: Subject, target: str | Path | None, options: RadiusOptions
) -> Radius:
    design = subject.origin.design.updated(synthetic=0, repeats=REAL_REPEATS)
    design = design.updated(**options.design_changes)
    sources = RealSources.of(subject, target, design, options.definition)
    numbers = sources.radius(options.estimator or "energy", design.repeats)
    result = Radius.of(numbers, real_verdict(numbers))
    if options.estimator:
        return result
    by_w1 = sources.radius("exact", min(design.repeats, REAL_W1_REPEATS))
    return replace(result, wasserstein=Radius.of(by_w1, real_verdict(by_w1)))


def style_plane(
    subject: Subject | Model | str | Path,
    *,
    target: str | Path | None = None,
    curves: Curves | None = None,
    synthetic: int = STYLE_SYNTHETIC,
    eta: float | None = None,
    seed: int | None = None,
) -> StylePlane:
    """Every domain, and the styles of the first repeat of `radius` in style space.

    `synthetic` is the number of styles for each curve. The other arguments are as in `radius`.
    """
    subject = as_subject(subject, target)
    # Only the first repeat is shown, but a design has at least two.
    design = subject.origin.design.updated(synthetic=synthetic, repeats=2, eta=eta, seed=seed)
    points = plane_points(subject, named_curves(subject, curves, STYLE_CURVES), design)
    return StylePlane(**vars(points))

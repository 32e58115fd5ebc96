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
from edm_theory.radius.features import energy_radius, w1_radius
from edm_theory.radius.options import Curves, RadiusOptions
from edm_theory.radius.real import RealSources
from edm_theory.radius.show import (
    Radius,
    StylePlane,
    feature_verdict,
    real_verdict,
    sampling_verdict,
    style_verdict,
)
from edm_theory.radius.style import STYLE_CURVES, plane_points, sampling_radius, style_radius
from edm_train.base.errors import UnavailableError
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

    Without `space`, the result is that of feature space and its `style` field holds style space's.
    Without `estimator`, it is by W1 and its `energy` field holds the energy distance's. The verdict
    rests on the energy distance either way. The curve `all` ranks every augmentation, by the energy
    distance alone.

    In Python, `curves` may also map names to values of `augment`, to `Augmentation` classes, to
    functions `(images[, rng]) -> images` of values in [0, 1], or to style generators
    `(sources: Style, rng) -> Style`.

    Args:
        subject: A model, the path of its run, or a table of features.
        target: One of the run's targets, or a new folder of images. Among many, by default the
            farthest from the sources.
    """
    subject = as_subject(subject, target)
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
            return replace(result, style=_in_style_space(subject, target, options))
        except UnavailableError as error:
            log.info(f"Leaving out style space. {error}")
    return result


def _asks_for_all(curves: Curves | None) -> bool:
    names = [curves] if isinstance(curves, str) else curves
    return isinstance(names, Sequence) and "all" in names


def _design_changes(options: RadiusOptions) -> dict[str, Any]:
    """The options that are fields of a `Design` too. None leaves a field as it is."""
    return {name: getattr(options, name) for name in ("repeats", "images", "eta", "seed")}


def _in_feature_or_heads_space(subject: Subject, target: str, options: RadiusOptions) -> Radius:
    space = options.space or "features"
    curves = named_curves(subject, options.curves, subject.origin.views.curves)
    draws = Draws.of(subject, target, curves, options.max_synthetic, **_design_changes(options))
    draws = replace(draws, control=True)
    if space == "heads":
        labelled_rows(subject, target)  # Refuses an unlabelled target before the slow part.
    repeats = list(draws.repeats("Radius"))

    test = energy_radius(draws, repeats, options.definition)
    verdict = feature_verdict(test)
    by_energy = Radius.of(test, verdict)
    if options.estimator == "energy":
        return by_energy
    by_w1 = Radius.of(w1_radius(draws, repeats, space, test), verdict)
    if options.estimator is None and space == "features":
        return replace(by_w1, energy=by_energy)
    return by_w1


def _in_style_space(subject: Subject, target: str, options: RadiusOptions) -> Radius:
    design = subject.origin.design.updated(synthetic=STYLE_SYNTHETIC, repeats=STYLE_REPEATS)
    design = design.updated(
        synthetic=options.max_synthetic, target=target, **_design_changes(options)
    )
    curves = named_curves(subject, options.curves, STYLE_CURVES)
    numbers = style_radius(subject, curves, design, options.definition)
    return Radius.of(numbers, style_verdict(numbers))


def _sampling(subject: Subject, options: RadiusOptions) -> Radius:
    design = subject.origin.design.updated(synthetic=STYLE_SYNTHETIC, repeats=SAMPLING_REPEATS)
    design = design.updated(synthetic=options.max_synthetic, **_design_changes(options))
    numbers = sampling_radius(subject, named_curves(subject, options.curves, STYLE_CURVES), design)
    return Radius.of(numbers, sampling_verdict(numbers))


def _with_real_sources(
    subject: Subject, target: str | Path | None, options: RadiusOptions
) -> Radius:
    design = subject.origin.design.updated(synthetic=0, repeats=REAL_REPEATS)
    design = design.updated(**_design_changes(options))
    sources = RealSources.of(subject, target, design, options.definition)
    numbers = sources.radius(options.estimator or "energy", design.repeats)
    verdict = real_verdict(numbers)
    result = Radius.of(numbers, verdict)
    if options.estimator:
        return result
    by_w1 = sources.radius("exact", min(design.repeats, REAL_W1_REPEATS))
    return replace(Radius.of(by_w1, verdict), energy=result)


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

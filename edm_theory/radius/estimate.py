"""How the radius r changes as synthetic domains are added to a subject's sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap, tee
from typing import get_args

import numpy as np

from edm_theory.maths.curves import CONTROL, Definition, Radius, RadiusEstimator, Space
from edm_theory.maths.energy_radius import energy_radius
from edm_theory.maths.sample_radius import sample_radius
from edm_theory.maths.style_radius import REFERENCE_FACTOR, sampling_radius, style_radius
from edm_theory.radius import real as real_domains
from edm_theory.radius.draws import TARGET_FACTOR, Draws, labelled_rows, require_two_sources
from edm_theory.targets import chosen_target
from edm_train.augment import Augmentation, Restyling
from edm_train.augment.registry import ALL
from edm_train.augment.styles import draw_styles
from edm_train.console import note, track, warn
from edm_train.errors import InputError, unknown
from edm_train.features.curves import Curve, augmentation_class, curve_names
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.folds import Design
from edm_train.features.subject import Subject
from edm_train.randomness import stream

Curves = Sequence[str] | Mapping[str, Curve]

STYLE_CURVES = "edm", "inter", "edm-wide"
STYLE_SYNTHETIC, STYLE_REPEATS, SAMPLING_REPEATS = 64, 100, 20
RANKING_DRAWS = {"synthetic": 4, "repeats": 6, "images": 24}
SLOW_RANKING_DRAWS = {"synthetic": 2, "repeats": 4, "images": 6}
"""For `all`, which draws a dozen curves."""


def radius(
    subject: Subject,
    *,
    target: str | None = None,
    space: Space | None = None,
    definition: Definition = "hull",
    curves: Curves | None = None,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
    estimator: RadiusEstimator | None = None,
    real: bool = False,
) -> Radius:
    """r against N. The arguments are the flags of `edm-theory radius`; None takes the default.

    `curves` lists values of --augment, or maps names to those, to `Augmentation` classes, to
    functions `(images[, rng]) -> images` of values in [0, 1], or to style generators
    `(sources: Style, rng) -> Style`. Without `space`, the result is that of feature space and its
    `style` field holds style space's. Without `estimator`, it is by W1 and its `energy` field holds
    the energy distance's. The curve `all` ranks every augmentation, by the energy distance alone.
    """
    if definition not in get_args(Definition):
        raise unknown("radius", definition, get_args(Definition))
    if space not in (None, *get_args(Space)):
        raise unknown("space", str(space), get_args(Space))
    asked = {"synthetic": max_synthetic, "repeats": repeats, "images": images}
    in_style = space == "style" or definition == "sampling"
    if estimator not in (None, *get_args(RadiusEstimator)):
        raise unknown("estimator", str(estimator), get_args(RadiusEstimator))
    if estimator == "energy" and (in_style or space == "heads"):
        raise InputError("The energy distance applies to feature space. Drop --estimator.")
    design = subject.design
    if real:
        if in_style or space == "heads" or curves or max_synthetic or eta:
            raise InputError(
                "--real counts real domains in feature space, so it takes no --curves, "
                "--max-synthetic, --eta, other --space or --radius sampling."
            )
        design = design.updated(repeats=real_domains.REPEATS).updated(**asked, seed=seed)
        return real_domains.against_real_domains(subject, target, design, definition, estimator)
    curves = [curves] if isinstance(curves, str) else curves
    if curves and not isinstance(curves, Mapping) and ALL in curves:
        curves = subject.expanded(curves)
        if not in_style and space != "heads":
            space, estimator = "features", estimator or "energy"
        if isinstance(subject, Extractor):  # A file's draws are fixed.
            design = design.updated(**SLOW_RANKING_DRAWS if subject.slow else RANKING_DRAWS)
    design = design.updated(**asked, eta=eta, seed=seed)
    style_repeats = SAMPLING_REPEATS if definition == "sampling" else STYLE_REPEATS
    style_design = design.updated(synthetic=STYLE_SYNTHETIC, repeats=style_repeats).updated(**asked)
    chosen = named(curves, STYLE_CURVES if in_style else subject.curves, subject.curves)
    for curve in chosen.values() if design.synthetic else ():
        require_sources(subject, curve)
    style_curves = named(curves, STYLE_CURVES, subject.curves)

    if definition == "sampling":
        if space not in (None, "style"):
            raise InputError("--radius sampling exists in style space only. Use --space style.")
        count = (REFERENCE_FACTOR + 1) * style_design.synthetic
        styles = synthetic_styles(subject, style_curves, style_design.updated(synthetic=count))
        return sampling_radius(styles, style_design.synthetic)

    target = chosen_target(subject, target, space or "features")

    def in_style_space() -> Radius:
        styles = synthetic_styles(subject, style_curves, style_design)
        place = subject.style(subject.rows(target))
        result = style_radius(place, domain_styles(subject), styles, definition)
        return replace(result, target=target)

    if space == "style":
        return in_style_space()
    draws = Draws(subject, target, chosen, design)
    result = in_sample_space(draws, space or "features", definition, estimator)
    if space is None:
        try:
            return replace(result, style=in_style_space())
        except UnavailableError as error:
            warn(f"Leaving out style space. {error}")
    return result


def in_sample_space(
    draws: Draws, space: Space, definition: Definition, estimator: RadiusEstimator | None = None
) -> Radius:
    subject, design, in_heads = draws.subject, draws.design, space == "heads"
    size = subject.folds(design, 0).sources.shape[2]
    rows = labelled_rows(subject, draws.target) if in_heads else subject.rows(draws.target)
    if isinstance(subject, Extractor) and subject.slow and design.synthetic:
        count = len(draws.curves) * design.repeats * design.synthetic * 2 * size
        note(
            f"This encoder is slow on a CPU, so the default draws are few. Making {count:,} "
            f"synthetic images: --repeats {design.repeats} --max-synthetic {design.synthetic} "
            f"--images {size}."
        )

    def described(result: Radius) -> Radius:
        return replace(
            result,
            target=draws.target,
            kind="estimate, oracle" if in_heads else result.kind,
            images=size,
            target_images=min(size if in_heads else TARGET_FACTOR * design.images, len(rows) // 2),
            set_aside=[name for name in subject.sources if name not in subject.sampled_sources],
        )

    points = draws.repeats("Radius")
    if in_heads:
        points = starmap(draws.heads, enumerate(points))
    if in_heads or estimator == "exact":
        return described(sample_radius(points, definition, space))
    if estimator == "energy":
        return described(energy_radius(points, definition))
    for_w1, for_energy = tee(points)
    result = described(sample_radius(for_w1, definition, space))
    energy = described(energy_radius(for_energy, definition))
    return replace(result, energy=energy, ranking=energy.ranking, recommended=energy.recommended)


def named(
    curves: Curves | None, default: Sequence[str], stored: Sequence[str] = ()
) -> dict[str, Curve]:
    """The curves other than the control, which the sample spaces always draw.

    Those that a features file has `stored` need not be registered.
    """
    curves = [curves] if isinstance(curves, str) else curves or default
    given: dict[str, Curve] = {
        name: curves[name] if isinstance(curves, Mapping) else name for name in curves
    }
    if given.pop(CONTROL, CONTROL) != CONTROL:
        raise InputError(f"The name '{CONTROL}' is taken. Give that generator another.")
    for curve in given.values():
        if curve not in stored:
            augmentation_class(curve)
    if not given:
        raise InputError("The control needs a curve to compare with. Add one, such as edm.")
    return given


def kind_of(curve: Curve) -> type[Augmentation]:
    """A stored curve whose plugin is not loaded counts as a plain augmentation."""
    is_unregistered = isinstance(curve, str) and curve not in curve_names()
    return Augmentation if is_unregistered else augmentation_class(curve)


def require_sources(subject: Subject, curve: Curve) -> None:
    if kind_of(curve).min_sources == 2:
        require_two_sources(subject)


def with_style_form(curves: Mapping[str, Curve]) -> dict[str, Curve]:
    kept = {name: curve for name, curve in curves.items() if issubclass(kind_of(curve), Restyling)}
    if others := ", ".join(name for name in curves if name not in kept):
        reason = f"Style space holds only changes of colour statistics, so it leaves out {others}."
        if not kept:
            raise UnavailableError(f"{reason} Such curves need a model's feature space.")
        note(reason)
    return kept


def domain_styles(subject: Subject) -> np.ndarray:
    """The sources' N × 2C styles, each from all of its images."""
    return np.stack([subject.style(subject.rows(source)) for source in subject.sources])


def synthetic_styles(
    subject: Subject, curves: Mapping[str, Curve], design: Design
) -> dict[str, np.ndarray]:
    """For each curve, repeats × K × 2C."""
    curves = with_style_form(curves)
    sources, styles = domain_styles(subject), {}
    for name, curve in curves.items():
        if not design.synthetic:  # Then even a lone source will do.
            styles[name] = np.empty((design.repeats, 0, sources.shape[1]))
            continue
        generator = subject.style_generator(curve, design)
        styles[name] = np.array(
            [
                draw_styles(generator, sources, design.synthetic, stream(design.seed, "styles", i))
                for i in track(range(design.repeats), f"Drawing {name} styles", design.repeats)
            ]
        )
    return styles

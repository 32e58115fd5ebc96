"""How the radius r changes as synthetic domains are added to a subject's sources."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap, tee
from typing import get_args

import numpy as np
from scipy.spatial import ConvexHull

from edm_theory.estimates import radius_real as real_domains
from edm_theory.estimates.draws import TARGET_FACTOR, Draws, labelled_rows, require_two_sources
from edm_theory.maths.curves import (
    CONTROL,
    SPACES,
    Definition,
    Radius,
    RadiusEstimator,
    Space,
    title,
)
from edm_theory.maths.energy_radius import energy_radius
from edm_theory.maths.sample_radius import sample_radius
from edm_theory.maths.style_radius import REFERENCE_FACTOR, sampling_radius, style_radius
from edm_theory.maths.verdict import SENTENCES, decimals, too_small
from edm_theory.targets import chosen_target
from edm_train.augment import Augmentation, Restyling
from edm_train.augment.registry import ALL
from edm_train.augment.styles import draw_styles
from edm_train.console import note, track, warn
from edm_train.data.spelling import some
from edm_train.errors import InputError, unknown
from edm_train.features.curves import Curve, augmentation_class, curve_names
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.folds import Design
from edm_train.features.subject import Subject
from edm_train.randomness import stream
from edm_train.tables import Table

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


MOST_CURVES = 4
"""More than this many are ranked, and not shown against N."""


def is_ranking(result: Radius) -> bool:
    return len(result.ranking) > MOST_CURVES


def radius_tables(result: Radius) -> list[Table]:
    """The energy distance's table comes last, so that its advice ends the output."""
    parts = (part for part in (result.style, result, result.energy) if part)
    ranked = is_ranking(result)
    return [ranking_table(p) if ranked and p.estimator == "energy" else table(p) for p in parts]


def sizes(result: Radius) -> str:
    aside = f" Set aside as too small: {some(result.set_aside)}." if result.set_aside else ""
    return (
        f"Each fold has {result.target_images} target images and {result.images} a domain.{aside}"
    )


def ranking_table(result: Radius) -> Table:
    control = result.curves[CONTROL].at(-1)
    form = f".{max(decimals(max(abs(control.low), abs(control.high))) - 1, 0)}f"
    rows = [
        [title(each.name), format(each.r, form), format(each.fall, form), as_share(each.share)]
        for each in result.ranking
    ]
    return Table(
        f"Augmentations by their energy radius r ({result.radius}) to {result.target}, each with "
        f"{result.n[-1] - result.n[0]} synthetic domains: estimates, with 95% intervals over "
        f"{result.repeats} repeats",
        ["Augmentation", "r", "Fall", "Share of r"],
        [*rows, ["none (control)", format(control, form), "", ""]],
        [sizes(result), result.verdict],
    )


def as_share(share: float | None) -> str:
    return "–" if share is None else f"{round(100 * share)}%"


def table(result: Radius) -> Table:
    places = decimals(max(max(map(abs, curve.r)) for curve in result.curves.values()))
    rows = [
        [str(n), *(f"{curve.at(index):.{places}f}" for curve in result.curves.values())]
        for index, n in enumerate(result.n)
    ]
    notes, by = [result.verdict], ""
    if result.estimator == "energy":
        by = ", by energy distance"
        notes.insert(0, f"Like domains give zero, and half of r is at most W1. {sizes(result)}")
        if result.ranking and not result.recommended:
            notes.append("`radius --curves all` tries every augmentation.")
    elif result.floor is not None:
        by = ", by W1"
        gap = "" if result.gap is None else f" Weights are within {result.gap:.2%} of the best."
        floor = f"Floor: {result.floor:.{places}f} between two samples of the target."
        notes.insert(0, f"{floor} {sizes(result)}{gap}")
    to = f" to {result.target}" if result.target else ""
    return Table(
        f"Radius r ({result.radius}){to} in {SPACES[result.space]}{by}: {result.kind}, with 95% "
        f"intervals over {result.repeats} repeats",
        ["N", *map(title, result.curves)],
        rows,
        notes,
    )


def radius_findings(radius: Radius) -> Iterator[str]:
    for name, found in list(radius.against_control.items())[:1]:
        change = found.difference.at(-1)
        yield (
            f"With {radius.n[-1] - radius.n[0]} of {title(name)}'s styles added, "
            f"{SENTENCES[found.outcome].replace('no fall', 'there is no fall in r')}. The distance "
            f"to the nearest blend of domains, r = {radius.start:.3g}, changes against a "
            f"control by {change:+.2f}{too_small(change, found.outcome).rstrip(',')} (estimate)."
        )
    style = radius if radius.space == "style" else radius.style
    if style is not None and len(style.n) > 1:
        ends = ", ".join(f"{c.r[-1]:.2f} with {title(name)}" for name, c in style.curves.items())
        yield (
            f"In colour statistics alone, {style.n[-1] - style.n[0]} synthetic domains take r from "
            f"{style.start:.2f} to {ends} (estimates)."
        )


Point = list[float]
"""The average over channels of the mean, and of the deviation."""


@dataclass(frozen=True)
class StylePlane:
    """The view is linear, so a target outside a hull here is outside it in style space too.
    One that looks inside may still be outside, by its colour."""

    sources: dict[str, Point]
    targets: dict[str, Point]
    synthetic: dict[str, list[Point]]
    hulls: dict[str, list[Point]]
    """Corners in order: of `sources` alone, and of the sources with each curve's styles."""


def style_plane(
    subject: Subject,
    *,
    curves: Curves | None = None,
    synthetic: int = STYLE_SYNTHETIC,
    eta: float | None = None,
    seed: int | None = None,
) -> StylePlane:
    """Every domain, and the styles of the first repeat of `radius` in style space."""
    require_two_sources(subject)
    design = subject.design.updated(synthetic=synthetic, repeats=2, eta=eta, seed=seed)
    sources, targets = (
        {domain: project(subject.style(subject.rows(domain))) for domain in domains}
        for domains in (subject.sources, subject.targets)
    )
    styles = synthetic_styles(subject, named(curves, STYLE_CURVES), design)
    drawn = {name: [project(style) for style in repeats[0]] for name, repeats in styles.items()}
    spans = {"sources": [], **drawn}
    hulls = {name: corners([*sources.values(), *points]) for name, points in spans.items()}
    return StylePlane(sources, targets, drawn, hulls)


def project(style: np.ndarray) -> Point:
    return style.reshape(2, -1).mean(axis=1).tolist()


def corners(points: list[Point]) -> list[Point]:
    if len(points) < 3:
        return points
    # QJ joggles the input, so that points on one line still have a hull.
    return [points[index] for index in ConvexHull(points, qhull_options="QJ").vertices]

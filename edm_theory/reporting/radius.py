"""The radius and the style plane in the report."""

from functools import partial

from edm_theory.estimates.radius import (
    StylePlane,
    radius,
    radius_findings,
    radius_tables,
    ranking_table,
    style_plane,
)
from edm_theory.estimates.radius_figures import (
    plot_ranking,
    plot_style_plane,
    radius_panels,
    reading,
)
from edm_theory.maths.curves import Radius, title
from edm_theory.maths.verdict import SENTENCES
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.parts import Part, Request, Section, Strip
from edm_theory.reporting.samples import sample_strips
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.runs import LARGEST_QUICK

OPENINGS = {
    "reaches": "Yes: {}'s styles bring the training domains closer to the target.",
    "bunched": "Perhaps: {}'s styles seem closer to the target, but may only bunch the features.",
    "no fall": "Not that the data can show: to this model, {}'s styles come no closer to it.",
}


def compute(request: Request) -> Radius | None:
    curves = partial(radius, request.subject, target=request.target, **request.draws)
    return request.attempt(curves, partial(curves, space="style"), partial(curves, max_synthetic=0))


def section(result: Radius, analysis: Analysis) -> Section:
    found = (result.energy or result).against_control
    verdicts = (OPENINGS[own.outcome].format(title(name)) for name, own in found.items())
    return Section(
        next(verdicts, "Not known: no restyled images were scored by this model."),
        radius_panels(result),
        reading(result),
        radius_tables(result),
        "Style space shows what the augmentation does to colour statistics, and feature space "
        "whether that matters to this model. The control adds unchanged source images; the excess "
        "discounts features that merely bunch together. Intervals are over random draws, for "
        "these weights and images. Sample images are clipped for the screen only.",
    )


def cells(result: Radius, analysis: Analysis) -> dict[str, str]:
    found = (result.energy or result).against_control.items()
    return {f"{title(name)} against the control": SENTENCES[c.outcome] for name, c in found}


def is_slow(subject: Extractor) -> bool:
    is_large = subject.checkpoint is not None and subject.config.image_size > LARGEST_QUICK
    return subject.slow or (is_large and subject.images(subject.held_out()[:1]).is_cpu)


def compute_ranking(request: Request) -> Radius:
    subject = request.subject
    if isinstance(subject, Extractor) and is_slow(subject):
        raise UnavailableError(
            "Ranking every augmentation takes this model many minutes on a CPU. "
            "Run `edm-theory radius --curves all`."
        )
    return radius(subject, target=request.target, curves=["all"], **request.draws)


def ranking_findings(result: Radius, analysis: Analysis) -> list[str]:
    return [result.verdict]


def ranking_section(result: Radius, analysis: Analysis) -> Section:
    return Section(
        ranking_findings(result, analysis)[0],
        [partial(plot_ranking, result)] if result.ranking else [],
        "Lines: 95% intervals. A shorter distance does not promise a higher accuracy.",
        [ranking_table(result)],
        "Each augmentation adds the same number of synthetic domains to the sources. r is the "
        "energy distance from the target's features to the nearest blend of them all.",
    )


def best_strips(result: Radius, request: Request) -> list[Strip]:
    best = [each.name for each in result.ranking[:3]]
    return sample_strips(request.subject, request.target, request.seed, best) if best else []


RANKING: Part[Radius] = Part(
    key="ranking",
    heading="Which augmentation comes closest?",
    per_target=True,
    compute=compute_ranking,
    section=ranking_section,
    findings=ranking_findings,
    cells=lambda result, _: {"Recommended augmentation": result.recommended or "none"},
    strips=best_strips,
)


def plane_section(plane: StylePlane, analysis: Analysis) -> Section:
    return Section(
        "A target outside an outline differs in brightness or contrast from every blend of the "
        "domains inside it.",
        [partial(plot_style_plane, plane)],
        "Each small mark is one synthetic domain. This view averages colour away.",
    )


PARTS = [
    RANKING,
    Part(
        key="radius",
        heading="Do synthetic domains reach the target?",
        per_target=True,
        compute=compute,
        section=section,
        findings=lambda result, _: radius_findings(result),
        cells=cells,
        strips=lambda _, request: sample_strips(request.subject, request.target, request.seed),
    ),
    Part(
        key="style_plane",
        heading="Where the styles lie",
        compute=lambda request: style_plane(request.subject, seed=request.seed),
        section=plane_section,
    ),
]

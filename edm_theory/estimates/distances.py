"""Which domains the matrix holds. All are sampled to one size, which the smallest would set."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import cast, get_args

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.estimates.draws import labelled_rows
from edm_theory.maths.checks import check_varies
from edm_theory.maths.curves import SPACES, Space
from edm_theory.maths.distances import (
    FEWEST_ROWS,
    Matrix,
    Metric,
    Sampling,
    Strata,
    bootstrapped_matrix,
    by_shared_class,
    label_shift,
    sampled_matrix,
)
from edm_theory.maths.energy import energy_distance
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.intervals import Interval
from edm_theory.maths.transport import Estimator, sinkhorn_divergence, sliced_w1, w1
from edm_theory.maths.verdict import decimals
from edm_theory.stratification import held_out_bias
from edm_theory.theme import BLUE, INK, ORANGE, PANEL, caption, panels, short, theme
from edm_train.console import track, warn
from edm_train.data.spelling import some
from edm_train.errors import InputError, unknown
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import pooled_style
from edm_train.features.subject import Column, Subject
from edm_train.randomness import stream
from edm_train.tables import Table

SMALL_SHARE = 1 / 4
ENOUGH_ROWS = {"features": 80, "heads": 80, "style": 16}
"""A domain this large always stays. Style space uses domains whole, so it needs fewer."""


def choose_domains(
    subject: Subject, space: Space, class_conditional: bool
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The rows of each domain to compare, and why each of the others is set aside."""
    rows, set_aside = {}, {}
    for name in subject.sources + subject.targets:
        try:
            rows[name] = usable_rows(subject, name, space, class_conditional)
        except UnavailableError as error:
            set_aside[name] = str(error)
    sizes = {name: len(own) for name, own in rows.items()}
    usual = usual_size(sizes, subject.sources)
    for name, size in sizes.items():
        if size < max(FEWEST_ROWS, min(ENOUGH_ROWS[space], SMALL_SHARE * usual)):
            need = f"a distance needs {FEWEST_ROWS}"
            where = need if size < FEWEST_ROWS else f"others have {usual:,} or more"
            set_aside[name] = f"Domain '{name}' has too few rows: {size}, where {where}."
            del rows[name]
    if len(rows) < 2:
        reasons = [*set_aside.values()][:3] or [f"{subject.name} has one domain."]
        raise UnavailableError(" ".join([*reasons, "A distance needs two domains."]))
    return rows, set_aside


def usual_size(sizes: Mapping[str, int], sources: Collection[str]) -> int:
    """A size that at least two domains reach, one of them a source."""
    second = max(sorted(sizes.values())[:-1], default=0)
    return min(second, max((sizes[name] for name in sources if name in sizes), default=second))


def usable_rows(
    subject: Subject, domain: str, space: Space, class_conditional: bool = False
) -> np.ndarray:
    """Training changes an image's features, but not its style."""
    if space == "heads":
        return labelled_rows(subject, domain)
    rows = subject.rows(domain) if space == "style" else subject.held_out(domain)
    if class_conditional and (subject.label[rows] < 0).all():
        raise UnavailableError(
            f"Domain '{domain}' has no labels, which --class-conditional needs. Put its images in "
            "class folders, or add the array 'label' to a features file."
        )
    return rows


MAX_SAMPLES = 2_000
REPEATS, STYLE_REPEATS = 5, 100
FEWEST_APART, MOST_BESIDE_SMALL = 20, 20
"""A small target gets a matrix of its own if it has these rows, among at most these domains."""
MOST_REASONS = 3
RELATIVE_EPSILON = 0.02
HALVES = "floors, and distances in floors, between random halves"

METRICS = {
    "exact": "exact W1",
    "sliced": "sliced W1 (256 directions; smaller than W1)",
    "sinkhorn": "debiased Sinkhorn divergence",
    "energy": "energy distance (zero for like domains; half of it is at most W1)",
}


@dataclass(frozen=True, kw_only=True)
class Distances:
    space: Space
    metric: str
    kind: str
    domains: list[str]
    targets: list[str]
    distance: list[list[float]]
    low: list[list[float]]
    high: list[list[float]]
    floor: dict[str, float]
    """The distance between two disjoint samples of one domain."""
    floor_low: dict[str, float]
    floor_high: dict[str, float]
    in_floors: list[list[float]]
    """The distance between samples of the floors' size, over the mean of the two floors. Empty for
    the energy distance, whose floors are zero."""
    samples: dict[str, int]
    floor_samples: dict[str, int]
    sampling: str
    """How the rows were chosen, in words."""
    label_shift_oracle: list[list[float]] | None = None
    """With `class_conditional`: the total variation between class shares."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Why each domain that is not in the matrix was left out."""
    small_targets_in_floors: dict[str, dict[str, float]] = field(default_factory=dict)
    """From each target that was set aside to the matrix's domains, at that target's own size."""
    energy: "Distances | None" = None
    """The same by the energy distance, when both were asked for."""


def distances(
    subject: Subject,
    *,
    space: Space = "features",
    estimator: Estimator | None = None,
    class_conditional: bool = False,
    max_samples: int = MAX_SAMPLES,
    repeats: int | None = None,
    seed: int = 0,
) -> Distances:
    """The matrix of distances, with floors. The arguments are `edm-theory distances`' flags.

    Without `estimator` it is by exact W1, and in feature space `energy` holds a second matrix.
    """
    adds_energy, estimator = estimator is None and space == "features", estimator or "exact"
    check_choices(space, estimator, class_conditional)
    rows, set_aside = choose_domains(subject, space, class_conditional)
    options = space, estimator, class_conditional, max_samples, repeats, seed
    result = replace(between(subject, rows, *options), set_aside=set_aside)
    for reason in set_aside_sentences(result):
        warn(f"Set aside in {SPACES[space]}. {reason}")
    if estimator == "energy":
        return result
    if adds_energy:
        result = replace(result, energy=between(subject, rows, space, "energy", *options[2:]))
    if uniform := [name for name, floor in result.floor.items() if not floor]:
        warn(f"Nothing varies within {some(uniform)}, so distances in floors mean little.")
    apart = {}
    is_plain = space == "features" and not class_conditional
    for target in subject.targets if is_plain and len(rows) <= MOST_BESIDE_SMALL else ():
        if target in set_aside and len(own := subject.held_out(target)) >= FEWEST_APART:
            *row, _ = between(subject, rows | {target: own}, *options).in_floors[-1]
            apart[target] = dict(zip(rows, row, strict=True))
    return replace(result, small_targets_in_floors=apart)


def set_aside_sentences(result: Distances) -> list[str]:
    """The reasons for the first few domains, and the names of some more."""
    names, reasons = [*result.set_aside][MOST_REASONS:], [*result.set_aside.values()]
    return reasons[:MOST_REASONS] + [f"Likewise: {some(names)}."] * bool(names)


def between(
    subject: Subject,
    rows: Mapping[str, np.ndarray],
    space: Space,
    estimator: Estimator,
    class_conditional: bool,
    max_samples: int,
    repeats: int | None,
    seed: int,
) -> Distances:
    """The matrix between the domains of `rows`."""
    names, rng = [*rows], stream(subject.design.updated(seed=seed).seed, "distances")
    column: Column = "style" if space == "style" else "features"
    # A spread of rows is enough, and a whole domain may be very large.
    probes = (own[:: 1 + len(own) // MAX_SAMPLES] for own in rows.values())
    check_varies(column, *(subject.column(column, own) for own in probes))
    labels = {name: subject.label[own] for name, own in rows.items()}
    strata: dict[str, Strata] = {name: [np.arange(len(own))] for name, own in rows.items()}
    if class_conditional:
        strata = by_shared_class(labels)
    strata = {name: [rows[name][group] for group in groups] for name, groups in strata.items()}
    plan = Sampling.plan(strata, max_samples)
    if repeats is None:
        repeats = STYLE_REPEATS if space == "style" else REPEATS

    if space == "style":
        styles = subject.column("style", np.arange(len(subject.domain)))
        matrix = bootstrapped_matrix(
            plan.domains, lambda at: pooled_style(styles[at]), repeats, rng
        )
        metric, exact = "Euclidean distance between (mean, deviation), the Gaussians' W2", False
        samples = [sum(map(len, groups)) for groups in plan.domains]
        halves = [sum(len(group) // 2 for group in groups) for groups in plan.domains]
        how = f"All images; intervals from {repeats} bootstrap samples; {HALVES}."
    else:
        fixed = plan.whole and space == "features" and estimator != "sliced"
        matrix, metric = transported(subject, plan, space, estimator, fixed, repeats, rng)
        exact = fixed and estimator == "exact"
        samples, halves = ([sum(sizes)] * len(names) for sizes in (plan.sizes, plan.half_sizes))
        how = (
            f"Each domain whole ({samples[0]:,} rows); {HALVES}"
            if plan.whole
            else f"Sampled {samples[0]:,} rows per domain at random, without replacement; floors "
            "between two such samples"
        ) + f", over {repeats} repeats."
        smallest = min(rows, key=lambda name: len(rows[name]))
        if samples[0] == len(rows[smallest]) // 2:
            how += f" That is half of the smallest domain, {smallest}."
        how += " No row was trained on." if subject.trained_on().any() else ""
    if class_conditional:
        how += f" Averaged over the {len(plan.sizes)} classes that all domains share."

    floors = matrix.mean.diagonal()
    parts = matrix.mean, matrix.low.clip(min=np.minimum(matrix.mean, 0)), matrix.high
    if estimator == "energy":  # Its estimate falls on either side of zero.
        own = np.array([held_out_bias(subject, name) * (not class_conditional) for name in names])
        bias = own[:, None] + own - 2 * np.diag(own)
        parts = matrix.mean + bias, matrix.low + bias, matrix.high + bias
    across = [(part * (1 - np.eye(len(names)))).tolist() for part in parts]
    within = [dict(zip(names, part.diagonal().tolist(), strict=True)) for part in parts]
    with np.errstate(divide="ignore", invalid="ignore"):
        in_floors = (matrix.at_floor_size - np.diag(floors)) / ((floors[:, None] + floors) / 2)
    oracle = class_conditional or space == "heads"
    return Distances(
        space=space,
        metric=metric,
        kind=("exact" if exact else "estimate") + (", oracle" if oracle else ""),
        domains=names,
        targets=[name for name in subject.targets if name in rows],
        distance=across[0],
        low=across[1],
        high=across[2],
        floor=within[0],
        floor_low=within[1],
        floor_high=within[2],
        in_floors=[] if estimator == "energy" else in_floors.tolist(),
        samples=dict(zip(names, samples, strict=True)),
        floor_samples=dict(zip(names, halves, strict=True)),
        sampling=how,
        label_shift_oracle=label_shift([*labels.values()]).tolist() if class_conditional else None,
    )


def check_choices(space: Space, estimator: Estimator, class_conditional: bool) -> None:
    if space not in get_args(Space):
        raise unknown("space", space, get_args(Space))
    if estimator not in METRICS:
        raise unknown("estimator", estimator, METRICS)
    if space == "style" and estimator != "exact":
        raise InputError("A distance in style space has a closed form. Drop --estimator.")
    if space == "heads" and estimator == "energy":
        raise InputError("The energy distance applies to feature space. Drop --estimator.")
    if space == "heads" and class_conditional:
        raise InputError("A head needs more than one class. Drop --class-conditional.")


def transported(
    subject: Subject,
    plan: Sampling,
    space: Space,
    estimator: Estimator,
    fixed: bool,
    repeats: int,
    rng: np.random.Generator,
) -> tuple[Matrix, str]:
    """The matrix between samples of features or of heads, and the name of its metric."""
    fitter = None
    if space == "heads":  # One penalty for every domain, so that their heads can be compared.
        used = np.concatenate([rows for strata in plan.domains for rows in strata])
        of_sources = np.intersect1d(used, subject.held_out())
        features = subject.column("features", of_sources if len(of_sources) else used)
        fitter = HeadFitter.scaled_to(features, len(subject.classes))

    def points(rows: np.ndarray) -> np.ndarray:
        features = subject.column("features", rows)
        return features if fitter is None else fitter.fit(features, subject.label[rows], rng)

    def freshly_sliced(x: np.ndarray, y: np.ndarray) -> float:
        """New directions every time, so that the intervals cover their choice."""
        return sliced_w1(x, y, seed=int(rng.integers(2**31)))

    metric: Metric = energy_distance if estimator == "energy" else w1
    name = METRICS[estimator]
    if estimator == "sliced":
        metric = freshly_sliced
    elif estimator == "sinkhorn":
        # One ε for the whole matrix, or its entries could not be compared.
        probes = [points(rng.permutation(np.concatenate(own))[:200]) for own in plan.domains]
        spread = float(np.sqrt(np.vstack(probes).var(axis=0, dtype=np.float64).sum())) or 1.0
        metric = partial(sinkhorn_divergence, epsilon=RELATIVE_EPSILON * spread)
        name += f" (ε = {RELATIVE_EPSILON * spread:.3g})"
    samples = track(plan.draw(repeats, rng), "Distances", repeats)
    return sampled_matrix(samples, points, metric, fixed), name


MOST_PAIRED = 8
"""Up to this many domains, every pair is shown."""
MOST_LISTED = 12


@dataclass(frozen=True)
class Remoteness:
    domain: str
    index: int
    mean: float
    """The mean distance to the sources other than itself."""
    nearest: str


def remoteness(result: Distances) -> list[Remoteness]:
    """Against the other sources or, where there is none, against every other domain."""
    is_source = ~np.isin(result.domains, result.targets)
    found = []
    for index, (name, row) in enumerate(zip(result.domains, result.distance, strict=True)):
        others = np.arange(len(row)) != index
        others = np.flatnonzero(others & is_source if (others & is_source).any() else others)
        to_others = np.array(row)[others]
        nearest = result.domains[others[to_others.argmin()]]
        found.append(Remoteness(name, index, float(to_others.mean()), nearest))
    return sorted(found, key=lambda each: -each.mean)


def distances_tables(result: Distances) -> list[Table]:
    form = "Class-conditional distances" if result.label_shift_oracle else "Distances"
    title = f"{form} in {SPACES[result.space]}, by {result.metric}: {result.kind}"
    notes = [result.sampling, *(f"Set aside. {why}" for why in set_aside_sentences(result))]
    for target, row in [*result.small_targets_in_floors.items()][:MOST_LISTED]:
        ratios = some([f"{ratio:.2f} from {name}" for name, ratio in row.items()], MOST_PAIRED)
        notes.append(f"In floors, on samples of its own smaller size, {target} is {ratios}.")
    if result.energy:
        notes.append("The energy distance is zero for like domains, and half of it is at most W1.")
    if len(result.domains) > MOST_PAIRED:
        return [by_domain(result, title, notes)]
    return [by_pair(result, title, notes), *[floors(result)] * bool(result.in_floors)]


def number_format(result: Distances) -> str:
    return f".{decimals(float(np.abs(result.distance).max()))}f"


def by_pair(result: Distances, title: str, notes: list[str]) -> Table:
    shift, rows = result.label_shift_oracle, []
    for i, j in combinations(range(len(result.domains)), 2):
        value = Interval(result.distance[i][j], result.low[i][j], result.high[i][j])
        rows.append(
            {
                "From": result.domains[i],
                "To": result.domains[j],
                "Distance": format(value, number_format(result)),
            }
        )
        if result.in_floors:
            ratio = result.in_floors[i][j]
            rows[-1]["In floors"] = f"{ratio:.2f}" if math.isfinite(ratio) else "–"
        if energy := result.energy:
            value = Interval(energy.distance[i][j], energy.low[i][j], energy.high[i][j])
            rows[-1]["Energy distance"] = format(value, number_format(result))
        if shift:
            rows[-1]["Label shift"] = f"{shift[i][j]:.1%}"
    return Table(title, [*rows[0]], [[*row.values()] for row in rows], notes)


def floors(result: Distances) -> Table:
    places = number_format(result)
    rows = [
        [
            name,
            format(Interval(floor, result.floor_low[name], result.floor_high[name]), places),
            f"{result.floor_samples[name]:,}",
        ]
        for name, floor in result.floor.items()
    ]
    title = "Floors, between two samples of one domain: estimate, with 95% intervals"
    return Table(title, ["Domain", "Floor", "Rows in each sample"], rows)


def by_domain(result: Distances, title: str, notes: list[str]) -> Table:
    places, ranked = number_format(result), remoteness(result)
    rows = [
        {
            "Domain": each.domain,
            "Role": "target" if each.domain in result.targets else "source",
            "Mean to the sources": format(each.mean, places),
            "Floor": format(result.floor[each.domain], places),
            "Nearest": each.nearest,
        }
        for each in ranked[:MOST_LISTED]
    ]
    if result.energy:
        energies = {each.domain: each.mean for each in remoteness(result.energy)}
        rows = [row | {"Energy distance": format(energies[row["Domain"]], places)} for row in rows]
    pairs = np.array(result.distance)[np.triu_indices(len(ranked), 1)]
    summary = (
        f"The {len(rows)} of {len(ranked):,} domains that lie farthest from the sources. The "
        f"{len(pairs):,} pairs run from {pairs.min():{places}} to {pairs.max():{places}}, with a "
        f"median of {np.median(pairs):{places}}; the median floor is "
        f"{np.median([*result.floor.values()]):{places}}. --json gives every pair."
    )
    return Table(title, [*rows[0]], [[*row.values()] for row in rows], [summary, *notes])


MOST_MAPPED = 40
NAME_HEIGHT = 0.2
"""Inches."""


def labelled(result: Distances, name: str) -> str:
    return short(name, 18) + " (target)" * (name in result.targets)


def plot_distances(result: Distances, axes: Axes) -> None:
    matrix = np.array(result.distance) + np.diag(list(result.floor.values()))
    names = [labelled(result, name) for name in result.domains]
    # The figure grows with the domains, so that their names never overlap.
    if (side := NAME_HEIGHT * len(names) + 2) > PANEL[0]:
        cast(Figure, axes.figure).set_size_inches(side + 1, side)
    numbered = len(names) <= MOST_PAIRED
    places = max(decimals(matrix.max()) - 1, 0)
    cells = {"annot": numbered, "fmt": f".{places}f", "cbar": not numbered, "vmin": 0}
    sns.heatmap(matrix, xticklabels=False, yticklabels=False, cmap="Blues", ax=axes, **cells)
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(
        centres,
        names,
        rotation=30 if numbered else 90,
        ha="right",
        va="top" if numbered else "center",
        rotation_mode="anchor",
    )
    axes.set_yticks(centres, names)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_xlabel("The diagonal is each domain's floor")


def plot_remoteness(result: Distances, axes: Axes) -> None:
    ranked = remoteness(result)
    shown = ranked[:MOST_LISTED]
    places = range(len(shown))
    colors = [ORANGE if each.domain in result.targets else BLUE for each in shown]
    axes.scatter([each.mean for each in shown], places, color=colors, zorder=3)
    median = float(np.median([each.mean for each in ranked]))
    axes.axvline(median, color=INK, linewidth=1, linestyle="--")
    axes.set_yticks(places, [labelled(result, each.domain) for each in shown], fontsize=9)
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    axes.set_title(SPACES[result.space].capitalize())
    axes.set_xlabel(f"Mean distance to the sources\nDashed: the median of {len(ranked):,}")


@theme()
def distances_figure(result: Distances) -> Figure:
    plot = plot_distances if len(result.domains) <= MOST_MAPPED else plot_remoteness
    # A heat map of many domains needs the whole figure.
    beside = [result.energy] if result.energy and len(result.domains) <= MOST_PAIRED else []
    figure, row = panels(1 + len(beside))
    for matrix, axes in zip([result, *beside], row, strict=True):
        plot(matrix, axes)
    if beside:
        row[0].set_title(f"W1 ({result.kind})")
        row[1].set_title(f"Energy distance ({beside[0].kind})")
    set_aside = some([*map(short, result.set_aside)], 3)
    caption(
        figure,
        [
            f"By {result.metric}{', and by energy distance' * bool(beside)}."
            + f" Set aside: {set_aside}." * bool(set_aside)
        ],
    )
    return figure

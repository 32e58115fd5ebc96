"""The radius where a domain is a sample of points: its images' features, or heads fitted to them.

A minimum over more candidates always falls, so weights are chosen on fold A and r is measured on
fold B, beside a control whose new domains are unchanged source images. W1 also rewards points that
bunch together, which the excess takes out.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from edm_theory.maths.checks import check_repeats, check_varies
from edm_theory.maths.curves import CONTROL, Curve, Definition, Radius, Space, doublings
from edm_theory.maths.hull import mixture_hulls, to_mixture
from edm_theory.maths.threads import threaded
from edm_theory.maths.transport import euclidean_cost, solve, w1
from edm_theory.maths.verdict import judge


@dataclass(frozen=True)
class Repeat:
    """One draw of folds, samples and styles. An axis of 2 holds the disjoint folds A and B."""

    target: np.ndarray
    """2 × t × d"""
    sources: np.ndarray
    """N × 2 × m × d"""
    synthetic: Mapping[str, np.ndarray]
    """For each curve, K × 2 × m × d"""
    images: np.ndarray | None = None
    """(N + K) × 2 × m: which image each point is a view of, if any two share one."""
    bias: np.ndarray | None = None
    """2 × (N + K) × (N + K): by how much stratified sampling inflates mean distances."""

    def __post_init__(self) -> None:
        check_varies("features", self.target, self.sources)


class Reach:
    """Distances from a target (2 × t × d) to the first n of some domains (N × 2 × m × d)."""

    def __init__(self, target: np.ndarray, domains: np.ndarray) -> None:
        self.domains = domains
        count, _, size, width = domains.shape
        self.cost_a, self.cost_b = (
            euclidean_cost(target[fold], domains[:, fold].reshape(-1, width)).reshape(
                -1, count, size
            )
            for fold in (0, 1)
        )
        self.gap = 0.0

    def to_each(self, fold: int = 1) -> np.ndarray:
        cost = self.cost_b if fold else self.cost_a
        return np.array([solve(cost[:, n]).cost for n in range(cost.shape[1])])

    def along(self, counts: list[int], definition: Definition) -> tuple[list[float], np.ndarray]:
        """r on fold B for each count, and the weights that fold A chose at the last."""
        if definition == "hull":
            hulls = mixture_hulls(self.cost_a, counts)
            self.gap = max(hull.gap for hull in hulls)
            choices = [hull.weights for hull in hulls]
            return [to_mixture(self.cost_b[:, : len(w)], w)[0] for w in choices], choices[-1]
        if definition == "nearest":
            on_a = self.to_each(fold=0)
            choices = [np.eye(n)[on_a[:n].argmin()] for n in counts]
        else:
            choices = [np.full(n, 1 / n) for n in counts]
        on_b = self.to_each()
        return [float(w @ on_b[: len(w)]) for w in choices], choices[-1]

    def between_folds(self, weights: np.ndarray, definition: Definition) -> float:
        """W1(S_A, S_B) for the chosen mixture S; for `mean`, averaged over the domains."""
        if definition == "mean":
            return float(np.mean([w1(*folds) for folds in self.domains]))
        used = self.domains[weights > 0]
        mass = np.repeat(weights[weights > 0], used.shape[2])
        first, second = used.swapaxes(0, 1).reshape(2, len(mass), -1)
        return solve(euclidean_cost(first, second), mass, mass).cost


@dataclass(frozen=True)
class Measured:
    """What one repeat gives."""

    counts: list[int]
    r: dict[str, list[float]]
    excess: dict[str, float]
    """W1(T_B, S_B) − ½W1(T_A, T_B) − ½W1(S_A, S_B), at the largest N."""
    floor: float
    gap: float


def measure(repeat: Repeat, definition: Definition) -> Measured:
    counts = [len(repeat.sources) + k for k in doublings(len(repeat.synthetic[CONTROL]))]
    floor, gap, r, excess = w1(*repeat.target), 0.0, {}, {}
    for name, synthetic in repeat.synthetic.items():
        reach = Reach(repeat.target, np.concatenate([repeat.sources, synthetic]))
        r[name], weights = reach.along(counts, definition)
        excess[name] = r[name][-1] - (floor + reach.between_folds(weights, definition)) / 2
        gap = max(gap, reach.gap)
    return Measured(counts, r, excess, floor, gap)


def sample_radius(
    repeats: Iterable[Repeat], definition: Definition = "hull", space: Space = "features"
) -> Radius:
    """r against N for every curve of `repeats`, one of which must be named `control`."""
    measured = list(threaded(partial(measure, definition=definition), repeats))
    check_repeats(len(measured))
    counts, names = measured[0].counts, measured[0].r
    r = {name: np.array([each.r[name] for each in measured]) for name in names}
    excess = {name: np.array([each.excess[name] for each in measured]) for name in names}
    comparisons, verdict = judge(r, excess, counts)
    return Radius(
        space=space,
        radius=definition,
        n=counts,
        curves={name: Curve.over(values) for name, values in r.items()},
        verdict=verdict,
        repeats=len(measured),
        floor=float(np.mean([each.floor for each in measured])),
        against_control=comparisons,
        gap=max(each.gap for each in measured) if definition == "hull" else None,
    )

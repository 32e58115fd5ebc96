"""Theorem 1 of Cao and Chen (2024), for a loss in [0, 1]:

    risk ≤ mean_n(empirical risk_n)
         + √[(L₀·r + ln(cN/δ)) / (2(N − 1))]                       the environment term
         + mean_n √[(L_n·W1(Q, P_n) + ln(cN·M_n/δ)) / (2(M_n − 1))]   the task term

As printed, c = 1 and every L is one constant of the loss. As the appendix proves it, c = 2,
L₀ = 8(N − 1)·G and L_n = 8(M_n − 1)·G, so the distance terms never vanish. Either way the inputs
are estimates put in the place of quantities that nobody can observe: the total is a proxy.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edm_train.base.errors import UnavailableError

Version = Literal["printed", "proved"]

MOST_DOMAINS = 10**12
"""Where the search for enough domains gives up: far more than anyone could collect."""


@dataclass(frozen=True, kw_only=True)
class TheoremInputs:
    version: Version
    risks: list[float]
    """Each domain's mean of 1 − p(true class)."""
    sizes: list[int]
    """M_n, each domain's training images."""
    distances: list[float]
    """W1(Q, P_n), from the target to each domain."""
    r: float
    constant: float
    """As printed, L; as proved, G."""
    delta: float

    def __post_init__(self) -> None:
        if min(len(self.sizes), *self.sizes) < 2:
            raise UnavailableError(
                "Theorem 1 divides by N − 1 and M − 1, so it needs at least two source domains "
                "with two training images each."
            )

    def lipschitz(self, count: int) -> float:
        """L₀ for a count of domains, or L_n for a count of images."""
        return self.constant * (8 * (count - 1) if self.version == "proved" else 1)

    def terms(self, domains: int) -> tuple[float, float, float]:
        """The empirical, environment and task terms, had there been `domains` such domains."""
        c = 2 if self.version == "proved" else 1
        union_factor = c * domains / self.delta

        def deviation(count: int, distance: float, log_argument: float) -> float:
            numerator = self.lipschitz(count) * distance + np.log(log_argument)
            return np.sqrt(numerator / (2 * (count - 1)))

        environment = deviation(domains, self.r, union_factor)
        tasks = [
            deviation(size, distance, union_factor * size)
            for size, distance in zip(self.sizes, self.distances, strict=True)
        ]
        return float(np.mean(self.risks)), float(environment), float(np.mean(tasks))


@dataclass(frozen=True, kw_only=True)
class TheoremTerms:
    n: int
    empirical: float
    environment: float
    task: float
    total: float
    vacuous: bool
    """A total of 1 or more says nothing about a loss that cannot exceed 1."""
    domains_needed: int | None
    """The least N that brings the total under 1, all else held fixed; None if no N does."""
    environment_constant: float
    """L₀"""
    task_constants: list[float]
    """L_n"""
    inputs: TheoremInputs
    kind: str = "proxy"
    what_if: list[TheoremTerms] = field(default_factory=list)
    """Against N, counting synthetic domains as if they were independent real ones."""


def theorem_1(inputs: TheoremInputs) -> TheoremTerms:
    count = len(inputs.sizes)
    empirical, environment, task = inputs.terms(count)
    total = empirical + environment + task
    return TheoremTerms(
        n=count,
        empirical=empirical,
        environment=environment,
        task=task,
        total=total,
        vacuous=total >= 1,
        domains_needed=domains_needed(inputs),
        environment_constant=inputs.lipschitz(count),
        task_constants=[inputs.lipschitz(size) for size in inputs.sizes],
        inputs=inputs,
        kind="proxy, oracle" if inputs.version == "proved" else "proxy",
    )


def domains_needed(inputs: TheoremInputs) -> int | None:
    def total(domains: int) -> float:
        return sum(inputs.terms(domains))

    def has_stopped_falling(domains: int) -> bool:
        # The step grows with N, because for a huge N a step of 1 is lost in rounding.
        step = 1 + domains // 1000
        return total(domains + step) >= total(domains)

    # The total falls with N until the task term's ln N takes over. Bisect for that lowest point,
    # and then bisect the falling part for the first total under 1.
    candidates = range(2, MOST_DOMAINS)
    bottom = bisect_left(candidates, True, key=has_stopped_falling)
    falling = candidates[: bottom + 1]
    first = bisect_left(falling, True, key=lambda n: total(n) < 1)
    return falling[first] if first < len(falling) else None

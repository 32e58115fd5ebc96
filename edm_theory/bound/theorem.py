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
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from edm_train.base.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Version = Literal["printed", "proved"]

MOST_DOMAINS = 10**12


@dataclass(frozen=True, kw_only=True)
class Inputs:
    version: Version
    risks: list[float]
    """Each domain's mean of 1 − p(true class)."""
    sizes: list[int]
    """M_n"""
    distances: list[float]
    """W1(Q, P_n)"""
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
        union = (2 if self.version == "proved" else 1) * domains / self.delta

        def deviation(count: int, distance: float, events: float) -> float:
            return np.sqrt((self.lipschitz(count) * distance + np.log(events)) / (2 * (count - 1)))

        tasks = [
            deviation(m, d, union * m) for m, d in zip(self.sizes, self.distances, strict=True)
        ]
        environment = deviation(domains, self.r, union)
        return float(np.mean(self.risks)), float(environment), float(np.mean(tasks))


@dataclass(frozen=True, kw_only=True)
class Terms:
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
    inputs: Inputs
    kind: str = "proxy"
    what_if: list[Terms] = field(default_factory=list)
    """Against N, counting synthetic domains as if they were independent real ones."""

    def vacuity(self) -> str:
        if not self.vacuous:
            return f"totals {self.total:.2f}, under 1, but as a proxy and not a guarantee."
        remedy = "No number of such domains would bring it under 1."
        if self.domains_needed:
            remedy = f"It would take {self.domains_needed:,} such real domains to bring it under 1."
        return f"is vacuous: it totals {self.total:.2f}, for a loss that cannot exceed 1. {remedy}"

    def against_n(self) -> pd.DataFrame:
        rows = [
            (own.n, own.inputs.r, own.empirical, own.environment, own.task, own.total)
            for own in self.what_if or [self]
        ]
        frame = pd.DataFrame(rows, columns=["N", "r", "Empirical", "Environment", "Task", "Total"])
        frame.attrs["notes"] = ["Synthetic domains are not independent draws, as real ones are."]
        return frame

    def draw(self, axes: Axes, title: str) -> None:
        """The terms stacked: solid for the real sources, pale for the what-if."""
        from edm_theory.common.theme import BACKING, BLUE, ORANGE, RED, SKY

        along, bottom = self.against_n(), np.zeros(len(self.what_if or [self]))
        for term, color in ("Empirical", ORANGE), ("Task", SKY), ("Environment", BLUE):
            hatch = "//" if term == "Task" else ""
            bars = axes.bar(
                along.index, along[term], 0.8, bottom, fc=color, hatch=hatch, label=term
            )
            for bar in bars[1:]:
                bar.set_alpha(0.55)
            bottom += along[term].to_numpy()
        axes.bar_label(bars, [f"{x:.2f}" for x in bottom], padding=2, fontsize=9, bbox=BACKING)
        axes.axhline(1, color=RED, linestyle="--", label="vacuous from here")
        axes.set_xticks(along.index, along["N"])
        axes.set(title=f"{title} ({self.kind})", ylabel="Bound on the loss")
        axes.set_xlabel("N (pale: if synthetic domains were real)" if len(along) > 1 else "N")
        axes.margins(x=0.03 if len(along) > 1 else 1.5)
        axes.set_ylim(0, 1.45 * max(bottom.max(), 1))
        axes.grid(axis="x", visible=False)
        axes.legend(loc="upper right", ncols=2)


def theorem_1(inputs: Inputs) -> Terms:
    count = len(inputs.sizes)
    empirical, environment, task = inputs.terms(count)
    total = empirical + environment + task
    return Terms(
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


def domains_needed(inputs: Inputs) -> int | None:
    def total(domains: int) -> float:
        return sum(inputs.terms(domains))

    # The total falls with N until the task term's ln N takes over, so find the bottom first.
    candidates = range(2, MOST_DOMAINS)
    bottom = bisect_left(candidates, True, key=lambda n: total(n + 1 + n // 1000) >= total(n))
    falling = candidates[: bottom + 1]
    first = bisect_left(falling, True, key=lambda n: total(n) < 1)
    return falling[first] if first < len(falling) else None

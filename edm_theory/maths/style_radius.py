"""The radius in style space, where a domain is one point: its channels' means, then deviations.

The Euclidean distance between two such points is the W2 distance between the paper's Gaussians.
"""

from collections.abc import Mapping

import numpy as np

from edm_theory.maths.checks import check_finite
from edm_theory.maths.curves import Curve, Definition, Radius, doublings, title
from edm_theory.maths.hull import convex_hull
from edm_theory.maths.intervals import Interval, t_interval
from edm_theory.maths.transport import w1
from edm_train.errors import InputError

REFERENCE_FACTOR = 16
RESOLUTION = 1e-9


def distance_to_styles(target: np.ndarray, styles: np.ndarray, definition: Definition) -> float:
    if definition == "hull":
        return convex_hull(target, styles).distance
    distances = np.linalg.norm(styles - target, axis=1)
    return float(distances.min() if definition == "nearest" else distances.mean())


def style_radius(
    target: np.ndarray,
    sources: np.ndarray,
    synthetic: Mapping[str, np.ndarray],
    definition: Definition = "hull",
) -> Radius:
    """r against N, for a target of 2C values, sources of N × 2C and curves of repeats × K × 2C."""
    repeats, largest = next(iter(synthetic.values())).shape[:2]
    counts = doublings(largest)
    curves, findings = {}, []
    for name, draws in synthetic.items():
        check_finite(draws, f"the styles of '{name}'")
        r = np.array(
            [
                [
                    distance_to_styles(target, np.vstack([sources, d[:k]]), definition)
                    for k in counts
                ]
                for d in draws
            ]
        )
        curves[name] = Curve.over(r)
        findings.append(f"{title(name)} {describe_fall(t_interval(r[:, 0] - r[:, -1]), r[0, 0])}")
    verdict = f"In style space, the sources alone leave r = {r[0, 0]:.3f}."
    if largest:
        verdict += f" With {largest} synthetic domains, {'; '.join(findings)}."
    return Radius(
        space="style",
        radius=definition,
        n=[len(sources) + k for k in counts],
        curves=curves,
        verdict=verdict,
        repeats=repeats,
    )


def describe_fall(fall: Interval, start: float) -> str:
    if max(abs(fall.low), abs(fall.high)) < RESOLUTION:
        return "leaves it unchanged"
    share = f" ({abs(fall.mean) / start:.1%})" if start > RESOLUTION else ""
    if fall.low > 0:
        return f"lowers it by {fall:.3f}{share}"
    rise = Interval(-fall.mean, -fall.high, -fall.low)
    return f"raises it by {rise:.3f}{share}" if rise.low > 0 else f"moves it by {rise:+.3f}"


def sampling_radius(synthetic: Mapping[str, np.ndarray], largest: int) -> Radius:
    """W1 between N styles and an independent larger draw, with b of r ∝ N^(−b).

    Each curve is repeats × (17·largest) × 2C: the first `largest` styles are the sample and the
    rest the reference. b is the slope of log r on log N, fitted in each repeat.
    """
    if largest < 2:
        raise InputError("A rate needs at least two values of N. Set --max-synthetic to 2 or more.")
    counts = doublings(largest)[1:]
    curves, exponents = {}, {}
    for name, draws in synthetic.items():
        r = np.array([[w1(styles[:n], styles[largest:]) for n in counts] for styles in draws])
        if r.min() < RESOLUTION:
            raise InputError(
                f"The styles of '{name}' do not vary, so r has no rate. Leave that curve out."
            )
        curves[name] = Curve.over(r)
        exponents[name] = t_interval(-np.polyfit(np.log(counts), np.log(r).T, 1)[0])
    dimensions = max(draws.shape[2], 2)
    fits = "; ".join(f"{b:.2f} for {title(name)}" for name, b in exponents.items())
    return Radius(
        space="style",
        radius="sampling",
        n=counts,
        curves=curves,
        verdict=(
            f"r falls as N^(−b), with b = {fits}. The paper says r ∝ 1/N (b = 1) in one place and "
            f"exp(1/N), which levels off, in another. The theorem it cites gives b = 1/max(d, 2): "
            f"{1 / dimensions:.2f} if styles fill all {dimensions} dimensions, and at most 0.50."
        ),
        repeats=len(draws),
        exponents=exponents,
        cited_exponent=1 / dimensions,
    )

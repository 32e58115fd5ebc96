import numpy as np
import pytest

from edm_theory.maths.energy_radius import energy_radius
from edm_theory.maths.sample_radius import Repeat


def simulated(target, moves, seed=0, repeats=6):
    """Sources at the origin, and curves that move the same images by their `moves`."""
    rng = np.random.default_rng(seed)
    pool, targets = rng.normal(size=(96, 16)), rng.normal(size=(96, 16)) + target * np.eye(16)[0]
    for _ in range(repeats):
        halves = rng.permutation(96).reshape(2, 48)
        images = np.array([rng.permuted(halves, axis=1)[:, :24] for _ in range(6)])
        curves = {name: pool[images[2:]] + by * np.eye(16)[0] for name, by in moves.items()}
        yield Repeat(
            rng.permutation(targets).reshape(2, 48, 16),
            pool[images[:2]],
            curves | {"control": pool[images[2:]]},
            images,
        )


@pytest.mark.parametrize("definition", ["hull", "nearest", "mean"])
def test_the_curve_that_reaches_the_target_is_recommended(definition):
    result = energy_radius(simulated(4, {"away": -2, "near": 1, "onto": 4}), definition)
    assert [each.name for each in result.ranking] == ["onto", "near", "away"]
    assert result.recommended == "onto" and "no blind test" in result.verdict
    reached = 1 - result.ranking[0].r.mean / result.start
    assert reached == pytest.approx(2 / 3 if definition == "mean" else 1, abs=0.05)


def test_a_clear_but_small_fall_is_not_recommended():
    result = energy_radius(simulated(6, {"small": 0.5, "away": -1}))
    assert result.ranking[0].fall.low > 0 and result.recommended is None
    assert "None of these reaches" in result.verdict


def test_a_large_but_unclear_fall_is_not_recommended():
    repeats = [*simulated(4, {"lucky": 4}, repeats=2), *simulated(4, {"lucky": 0}, repeats=1)]
    result = energy_radius(repeats)
    assert result.ranking[0].share > 0.5 and result.recommended is None
    assert "More --repeats" in result.verdict


def test_nothing_is_recommended_for_a_target_like_the_sources():
    moves = {f"by {by}": by for by in (-0.3, -0.1, 0.1, 0.3)}
    results = [energy_radius(simulated(0, moves, seed)) for seed in range(10)]
    assert all("already among" in each.verdict and not each.recommended for each in results)
    assert np.mean([each.curves["control"].r[-1] for each in results]) == pytest.approx(0, abs=0.02)

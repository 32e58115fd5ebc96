import numpy as np
import pytest
from scipy import stats

from edm_theory.maths.curves import doublings
from edm_theory.maths.intervals import t_interval
from edm_theory.maths.style_radius import sampling_radius, style_radius
from edm_train.errors import InputError

SOURCES = np.array([[-4.0, 0.0], [4.0, 0.0]])
TARGET = np.array([0.0, 3.0])


@pytest.mark.parametrize(
    ("definition", "expected"),
    [("hull", [3, 2, 1]), ("nearest", [5, 2, 1]), ("mean", [5, 4, 3.25])],
)
def test_each_definition_on_known_points(definition, expected):
    steps = np.array([[[0.0, 1.0], [0.0, 2.0]]] * 3)
    result = style_radius(TARGET, SOURCES, {"up": steps}, definition)
    assert result.n == [2, 3, 4]
    assert result.curves["up"].r == pytest.approx(expected)
    assert f"up lowers it by {expected[0] - expected[-1]:.3f}" in result.verdict


def test_styles_inside_the_hull_change_nothing_and_far_ones_raise_the_mean():
    inside = np.array([[[1.0, 0.0]], [[-2.0, 0.0]]])
    assert "Inter leaves it unchanged" in style_radius(TARGET, SOURCES, {"inter": inside}).verdict
    assert "raises it" in style_radius(TARGET, SOURCES, {"far": inside - 90}, "mean").verdict


def test_the_sampling_rate_on_a_line_is_one_half():
    draws = np.random.default_rng(0).random((60, 17 * 16, 1))
    result = sampling_radius({"uniform": draws}, 16)
    assert result.n == [1, 2, 4, 8, 16]
    assert result.curves["uniform"].r[0] == pytest.approx(1 / 3, abs=0.03)
    assert result.exponents["uniform"].mean == pytest.approx(0.5, abs=0.06)
    with pytest.raises(InputError, match="do not vary"):
        sampling_radius({"fixed": np.ones((2, 34, 1))}, 2)


def test_counts_double_and_end_at_the_largest():
    assert [doublings(k) for k in (0, 1, 4, 6)] == [[0], [0, 1], [0, 1, 2, 4], [0, 1, 2, 4, 6]]


def test_the_interval_is_students():
    values = [1.0, 2.0, 4.0, 8.0]
    interval = t_interval(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(expected)

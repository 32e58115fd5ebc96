import numpy as np
import pytest
from matplotlib.path import Path

from analysis.paper.figures import figure_2, figure_5

SOURCES = {"a": [0, 0, 0, 1, 1, 1], "b": [1, 1, 1, 1, 1, 1], "c": [0.8, 0.5, 0.2, 1, 1, 1]}


def test_a_line_against_eta_uses_only_the_seeds_that_every_eta_has(add, evidence):
    add(0.50), add(0.1, seed=1)
    add(0.52, augment="edm"), add(0.99, augment="edm", seed=1), add(0.56, augment="edm", eta=0.6)
    ((_, figure),) = figure_5(evidence())
    line, *_, base = figure.axes[0].lines
    assert list(line.get_xdata()) == [0.6, 0.9]
    assert list(line.get_ydata()) == pytest.approx([56, 52])
    assert list(base.get_ydata()) == [50, 50]


def test_a_point_of_accuracy_is_as_tall_on_every_target(add, evidence):
    for target, low, high in (("photo", 0.70, 0.71), ("sketch", 0.40, 0.60)):
        add(low, augment="edm", target=target), add(high, augment="edm", eta=0.6, target=target)
    ((_, figure),) = figure_5(evidence())
    (low, high), (other_low, other_high) = (axes.get_ylim() for axes in figure.axes[:2])
    assert high - low == pytest.approx(other_high - other_low)
    assert low < 70 < 71 < high
    assert other_low < 40 < 60 < other_high


def test_a_protocol_with_nothing_to_show_gets_no_figure_beside_one_that_has(add, evidence):
    add(0.52, augment="edm"), add(0.56, augment="edm", eta=0.6), add(0.7, image_size=96)
    assert [suffix for suffix, _ in figure_5(evidence())] == ["_pacs_small"]


def test_r_against_eta_needs_only_the_styles(add, evidence):
    facts = {"styles": SOURCES | {"sketch": [1.5, 1.5, 1.5, 1.2, 1.2, 1.2]}}
    add(0.52, facts=facts, augment="edm"), add(0.56, augment="edm", eta=0.6)
    ((_, figure),) = figure_5(evidence())
    curve, without = figure.axes[1].lines
    start = np.sqrt(3 * 0.5**2 + 3 * 0.2**2)
    assert without.get_ydata()[0] == pytest.approx(start)
    assert curve.get_xdata() == pytest.approx(np.arange(45, 96, 5) / 100)
    assert curve.get_ydata()[0] < 0.5 * start < curve.get_ydata()[-1] <= start


def test_synthetic_domains_lie_within_the_hull_in_their_means_but_have_less_contrast(add, evidence):
    add(0.5, facts={"styles": SOURCES | {"sketch": [2, 2, 2, 1, 1, 1]}})
    ((_, figure),) = figure_2(evidence())
    means, contrast = figure.axes
    hull = Path(means.patches[0].get_xy())
    assert hull.contains_points(means.lines[0].get_xydata()).all()
    assert np.median(contrast.lines[0].get_ydata()) < 0.9

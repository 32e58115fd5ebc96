import pytest

from analysis.figures import figure_5, radius_against_accuracy
from edm_theory.maths.curves import Curve, Radius


def test_a_line_against_eta_uses_only_the_seeds_that_every_eta_has(add, evidence):
    add(0.50), add(0.1, seed=1)
    add(0.52, augment="edm"), add(0.99, augment="edm", seed=1), add(0.56, augment="edm", eta=0.6)
    ((_, figure),) = figure_5.build(evidence())
    line, *_, base = figure.axes[0].lines
    assert list(line.get_xdata()) == [0.6, 0.9]
    assert list(line.get_ydata()) == pytest.approx([56, 52])
    assert list(base.get_ydata()) == [50, 50]


def radius(space="features", floor=None, style=None, **values):
    curves = {name: Curve(r, r, r, r) for name, r in values.items()}
    fixed = {"radius": "hull", "n": [3, 19], "verdict": "", "repeats": 3}
    return Radius(space=space, curves=curves, floor=floor, style=style, **fixed)


def test_a_change_in_r_is_against_the_control_and_in_floors(add, evidence):
    style = radius("style", edm=[1.0, 0.8])
    add(0.50, facts={"radius": radius(edm=[20, 12], control=[20, 18], floor=10, style=style)})
    trained = radius(edm=[9, 8], control=[9, 9], floor=5, style=style)
    add(0.53, facts={"radius": trained}, augment="edm")
    ((_, figure),) = radius_against_accuracy.build(evidence())
    styles, features = (axes.lines[0].get_xydata()[0] for axes in figure.axes)
    assert styles == pytest.approx([0.8 - 1.0, 3])
    assert features == pytest.approx([8 / 5 - 18 / 10, 3])

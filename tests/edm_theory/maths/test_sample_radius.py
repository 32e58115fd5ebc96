import numpy as np
import pytest

from edm_theory.maths.intervals import Interval
from edm_theory.maths.sample_radius import Repeat, sample_radius
from edm_theory.maths.verdict import outcome

WIDTH, SHIFT = 32, 4.0
TOWARD = SHIFT * np.eye(WIDTH)[0]


def repeats(seed, restyles, count=6, synthetic=2):
    """Sources about the origin and a shifted target. A restyle also moves points a little at
    random, so that a curve that does nothing still differs from the control."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        fresh = rng.normal(size=(synthetic, 2, 16, WIDTH))
        curves = {
            name: restyle(0.96 * fresh + 0.28 * rng.normal(size=fresh.shape))
            for name, restyle in restyles.items()
        }
        yield Repeat(
            rng.normal(size=(2, 32, WIDTH)) + TOWARD,
            rng.normal(size=(2, 2, 16, WIDTH)),
            curves | {"control": fresh},
        )


@pytest.mark.parametrize("definition", ["hull", "nearest", "mean"])
def test_planted_domains_are_credited_and_shrunken_ones_are_not(definition):
    restyles = {"edm": lambda x: x + 0.8 * TOWARD, "inter": lambda x: 0.8 * x}
    result = sample_radius(repeats(0, restyles), definition)
    assert result.n == [2, 3, 4]
    assert result.against_control["edm"].outcome == "reaches"
    assert result.against_control["inter"].outcome == "bunched"
    assert "EDM: the synthetic domains reach toward the target" in result.verdict
    assert "Inter: r falls, but bunched features could explain it" in result.verdict
    assert result.curves["edm"].r[0] == result.curves["control"].r[0] > result.floor


def test_styles_that_do_nothing_are_rarely_credited():
    results = [
        sample_radius(repeats(seed, {"idle": lambda x: x}, synthetic=1), "nearest")
        for seed in range(40)
    ]
    found = [result.against_control["idle"].outcome for result in results]
    assert found.count("no fall") >= 37


def test_the_choice_is_made_on_one_fold_and_measured_on_the_other():
    def at(*places):
        return np.array(places, dtype=float).reshape(-1, 2, 1, 1)

    # The second source looks best on fold A, at 1, but lies at 7 on fold B.
    repeat = Repeat(at(0, 0)[0], at(2, 3, 1, 7), {"control": at()})
    for definition, expected in {"hull": 7, "nearest": 7, "mean": 5}.items():
        assert sample_radius([repeat] * 2, definition).curves["control"].r == [expected]


@pytest.mark.parametrize(
    ("difference", "excess", "expected"),
    [
        ((-0.3, -0.5, -0.1), (-0.2, -0.3, -0.1), "reaches"),
        ((-0.3, -0.5, -0.1), (-0.2, -0.5, 0.1), "bunched"),
        ((-0.3, -0.7, 0.1), (-0.2, -0.3, -0.1), "no fall"),
        ((-0.19, -0.2, -0.18), (-0.2, -0.3, -0.1), "no fall"),
    ],
)
def test_the_rule(difference, excess, expected):
    assert outcome(Interval(*difference), Interval(*excess), control_r=20) == expected

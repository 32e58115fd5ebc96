"""The radius's one test, on features whose truth is known."""

import numpy as np
import pytest

from edm_theory.api import Subject, radius
from edm_train.features.origin import Origin
from edm_train.features.views import Views

AXIS = np.eye(16)[0]


class Moves(Views):
    """A curve is a function of features."""

    def __init__(self, features):
        self.real = features

    def features(self, curve, rows, *use, design=None):
        return curve(self.real[rows])


def judged(target, curves, images=96, seed=0, **settings):
    """Two sources at the origin, and a target that far along one axis."""
    domain = np.repeat(["a", "b", "new"], images)
    features = np.random.default_rng(seed).normal(size=(len(domain), 16))
    features[domain == "new"] += target * AXIS
    subject = Subject(
        name="points",
        domain=domain,
        use=np.where(domain == "new", "test", "val"),
        label=np.full(len(domain), -1),
        features=features,
        origin=Origin(views=Moves(features)),
    )
    draws = {"max_synthetic": 2, "repeats": 2, "estimator": "energy", "space": "features"}
    return radius(subject, curves=curves, **draws | settings)


def moved(**distances):
    return {name: lambda x, by=by: x + by * AXIS for name, by in distances.items()}


def outcomes(result):
    return {name: found.outcome for name, found in result.against_control.items()}


@pytest.mark.parametrize("definition", ["hull", "nearest", "mean"])
def test_the_curve_that_reaches_the_target_is_recommended(definition):
    result = judged(4, moved(away=-2, near=1, onto=4), definition=definition)
    assert [each.name for each in result.ranking] == ["onto", "near", "away"]
    assert (result.recommended, result.finding) == ("onto", "reaches")
    assert result.ranking[0].share == pytest.approx(0.5 if definition == "mean" else 1, abs=0.05)


def test_a_clear_but_small_fall_is_not_recommended():
    result = judged(6, moved(small=0.5, away=-1))
    assert result.ranking[0].fall.low > 0 and result.recommended is None
    assert outcomes(result) == {"small": "no fall", "away": "no fall"}
    assert result.finding == "no_fall" and str(result).startswith("None of these 2 reaches")


def test_bunched_features_lower_w1_but_are_not_credited():
    result = judged(4, {"shrunk": lambda x: 0.8 * x}, estimator="exact")
    assert result.against_control["shrunk"].difference.high[-1] < 0
    assert outcomes(result) == {"shrunk": "no fall"}


def test_a_small_shift_needs_more_images():
    few, many = (judged(0.8, moved(onto=0.8), images) for images in (12, 400))
    assert outcomes(few) == {"onto": "too few images"} and str(few).startswith("Too few images")
    assert outcomes(many) == {"onto": "reaches"}
    assert (few.finding, many.finding) == ("shift_unclear", "reaches")


def test_without_synthetic_domains_the_shift_alone_is_judged():
    result = judged(4, moved(onto=4), max_synthetic=0)
    assert (result.finding, result.ranking) == ("no_synthetic_domains", [])
    assert result.headline == "The target differs from the sources."


@pytest.mark.parametrize(
    ("edm", "inter", "code", "words"),
    [(4, 1, "ahead", "beats"), (1, 4, "behind", "loses to"), (4, 4, "unclear", "not clearly beat")],
)
def test_edm_is_compared_with_inter(edm, inter, code, words):
    result = judged(4, moved(edm=edm, inter=inter))
    assert result.edm_against_inter == code and str(result).endswith(f"{words} Inter.")


def test_nothing_is_recommended_for_a_target_like_the_sources():
    curves = moved(a=-0.3, b=-0.1, c=0.1, d=0.3)
    results = [judged(0, curves, seed=seed) for seed in range(30)]
    assert not any(each.recommended for each in results)
    assert np.mean([each.start for each in results]) == pytest.approx(0, abs=0.01)

"""The radius's one test, on features whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from edm_theory.api import Subject, radius
from edm_train.features.origin import Origin
from edm_train.features.views import Views

AXIS = np.eye(16)[0]


class Moves(Views):
    """A curve is a function of features."""

    def __init__(self, features, images):
        self.real = features
        self.images = images

    def features(self, curve, rows, *use, design=None):
        return curve(self.real[rows])

    def in_domain(self, curve, rows, number, design, repeat):
        return curve(self.real[rows])

    def paired_plan(self, design, curves=1):
        return design if "images" in design.fixed else replace(design, images=self.images)


def judged(target, curves, size=96, seed=0, apart=0, planned=48, **settings):
    """Two sources, each `apart` from the origin, and a target that far along another axis."""
    domain = np.repeat(["a", "b", "new"], size)
    features = np.random.default_rng(seed).normal(size=(len(domain), 16))
    features[domain == "new"] += target * AXIS
    features[:, 1] += np.repeat([apart, -apart, 0], size)
    subject = Subject(
        name="points",
        domain=domain,
        use=np.where(domain == "new", "test", "val"),
        label=np.full(len(domain), -1),
        features=features,
        origin=Origin(views=Moves(features, planned)),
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
    assert outcomes(result) == {"small": "small fall", "away": "no fall"}
    start, *_, end = result.curves["small"].r
    assert result.finding == "small_fall" and f"from {start:.2f} to {end:.2f}" in result.headline
    assert judged(6, moved(away=-1, farther=-2)).headline.startswith("Neither away nor farther")


@pytest.mark.parametrize("definition", ["hull", "nearest", "mean"])
def test_an_identity_is_flat_although_the_pooled_sources_are_nearer_than_either(definition):
    settings = {"definition": definition, "estimator": None, "max_synthetic": 8, "planned": 4}
    result = judged(2, moved(same=0), apart=4, **settings)
    assert outcomes(result) == {"same": "no fall"}
    for part in result, result.wasserstein:
        for curve in part.curves.values():
            assert curve.r == pytest.approx([part.start] * 5, rel=1e-4)


def true_energy(shift):
    x, y = np.random.default_rng(0).normal(size=(2, 200_000, 16))
    far, near = (np.linalg.norm(x - y + by * AXIS, axis=1).mean() for by in (shift, 0))
    return 2 * (far - near)


def test_the_fall_is_the_known_one_and_its_interval_covers_it():
    truth = true_energy(4) - true_energy(3)
    draws = {"max_synthetic": 8, "planned": 4, "repeats": 3}
    falls = [judged(4, moved(near=1), seed=seed, **draws).ranking[0].fall for seed in range(60)]
    assert np.mean([fall.mean for fall in falls]) == pytest.approx(truth, rel=0.04)
    assert np.mean([fall.low <= truth <= fall.high for fall in falls]) >= 0.9
    assert np.mean([fall.high - fall.low for fall in falls]) < truth / 2


def test_useless_domains_of_two_images_do_not_make_r_rise():
    rng = np.random.default_rng(0)
    curves = {"sideways": lambda x: x + (1 - AXIS) * rng.normal(0, 0.5, (len(x), 1, 1, 16))}
    result = judged(4, curves, max_synthetic=32, planned=2, repeats=3, estimator=None)
    for part in result, result.wasserstein:
        r = np.array(part.curves["sideways"].r)
        assert (r - np.minimum.accumulate(r)).max() < 0.03 * part.start


@pytest.mark.parametrize("definition", ["hull", "nearest"])
def test_a_change_that_follows_the_real_images_noise_does_not_make_r_rise(definition):
    # Small moves in every direction but the target's, known exactly, among few real images.
    rng = np.random.default_rng(0)
    curves = {"sideways": lambda x: x + (1 - AXIS) * rng.normal(0, 0.15, (len(x), 1, 1, 16))}
    draws = {"max_synthetic": 32, "images": 16, "size": 40, "definition": definition}
    r = np.mean(
        [judged(1.5, curves, seed=seed, **draws).curves["sideways"].r for seed in range(10)], 0
    )
    assert r.max() < 1.03 * r[0]


def test_the_interval_allows_for_other_domains_and_a_sure_fall_stays_clear():
    rng = np.random.default_rng(0)
    curves = {"varied": lambda x: x + AXIS * rng.uniform(0, 4, (len(x), 1, 1, 1))}
    results = [judged(4, curves, max_synthetic=3, images=24) for _ in range(40)]
    falls = [result.ranking[0].fall for result in results]
    mean = np.mean([fall.mean for fall in falls])
    assert np.mean([fall.low <= mean <= fall.high for fall in falls]) >= 0.85
    assert all(result.recommended == "varied" for result in results)


def test_the_domains_of_a_blend_get_more_images_unless_their_number_was_given():
    planned, given = (
        judged(4, moved(onto=4), max_synthetic=1, **sizes).ranking[0].share
        for sizes in ({"planned": 2}, {"images": 2})
    )
    assert given < 0.8 < planned


def test_a_blend_of_many_small_weights_gets_more_images_too():
    # Each image moves far, so two of them earn a domain little weight.
    curves = {"mirrored": lambda x: x * (2 * AXIS - 1) + 2 * AXIS}
    results = [judged(2, curves, max_synthetic=4, planned=2, seed=seed) for seed in range(5)]
    assert all(result.recommended for result in results)


def test_the_blend_names_what_it_is_made_of():
    blends = judged(4, moved(onto=4, away=-4)).blends
    assert blends["onto"].synthetic > 0.85 and blends["away"].synthetic == 0
    assert sum(blends["control"].sources.values()) == pytest.approx(1)


def test_bunched_features_lower_w1_but_are_not_credited():
    result = judged(4, {"shrunk": lambda x: 0.8 * x}, estimator="exact", definition="mean")
    assert result.against_control["shrunk"].difference.high[-1] < 0
    assert outcomes(result) == {"shrunk": "no fall"} and result.energy.estimator == "energy"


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

import numpy as np
import pytest
from scipy.stats import binomtest

from edm_theory.api import Subject, certificates, new_domain
from edm_theory.bound.guarantees import (
    betting_bound,
    environment_certificate,
    invert_kl,
    styles_needed,
    tail_certificate,
    tolerance_bound,
)
from edm_train.base.errors import InputError

DELTA, TRIALS = 0.05, 400


def fails_too_often(failures):
    return binomtest(int(sum(failures)), TRIALS, DELTA, alternative="greater").pvalue < 0.01


def test_kl_inversion_has_its_closed_forms():
    assert invert_kl(0, 0.1) == pytest.approx(1 - np.exp(-0.1))
    assert invert_kl(0.5, 0.1) == pytest.approx((1 + np.sqrt(1 - np.exp(-0.2))) / 2)
    assert invert_kl(1, 0.1) == invert_kl(0.5, 100) == 1


def test_the_budgets_are_as_stated():
    none_wrong = np.zeros((36, 100), dtype=bool)
    assert styles_needed(0.05, 0.1) == 36
    assert environment_certificate(none_wrong[0], 0.05, 10).bound == pytest.approx(1 - 200**-0.01)
    assert tail_certificate(none_wrong, compared=10).bound == pytest.approx(1 - 14_400**-0.01)


def test_the_environment_certificate_covers_the_best_of_many_checkpoints():
    """Each of 50 checkpoints has a mean error of 0.3 over styles, and the luckiest is kept."""
    rng = np.random.default_rng(0)
    sound, blind_to_selection = [], []
    for _ in range(TRIALS):
        wrong = rng.random((50, 200)) < rng.uniform(0, 0.6, 200)
        chosen = wrong[wrong.mean(axis=1).argmin()]
        sound.append(environment_certificate(chosen, DELTA, compared=50).bound < 0.3)
        blind_to_selection.append(environment_certificate(chosen, DELTA).bound < 0.3)
    assert not fails_too_often(sound)
    assert fails_too_often(blind_to_selection)


def test_the_tail_certificate_covers_nine_styles_in_ten():
    """Just over a tenth of the styles are hard, so missing them all is a failure."""
    rng = np.random.default_rng(0)
    sound, too_few_styles = [], []
    for _ in range(TRIALS):
        errors = np.where(rng.random(styles_needed(DELTA, 0.1)) < 0.101, 0.6, 0.1)
        wrong = rng.random((len(errors), 100)) < errors[:, None]
        sound.append(tail_certificate(wrong, DELTA, 0.1).bound < 0.6)
        too_few_styles.append(tail_certificate(wrong[:11], DELTA, 0.3).bound < 0.6)
    assert not fails_too_often(sound)
    assert fails_too_often(too_few_styles)


@pytest.mark.parametrize("guarantee", [certificates, new_domain])
@pytest.mark.parametrize("delta", [0, 1, -0.1, 5, np.nan])
def test_delta_outside_the_unit_interval_is_refused(guarantee, delta):
    with pytest.raises(InputError, match="`delta` must lie strictly between 0 and 1"):
        guarantee(held_out(np.zeros((3, 2), bool)), delta=delta)


def test_a_trial_that_cannot_support_the_claim_is_refused():
    with pytest.raises(InputError, match="need 36 styles"):
        tail_certificate(np.zeros((35, 10)))
    with pytest.raises(InputError, match="at least one image"):
        environment_certificate(np.zeros(0))


def held_out(wrong, blank=False, **changes):
    """Targets in which a model always says 0, from domains × images of its mistakes."""
    count, size = wrong.shape
    arrays = {
        "domain": np.arange(count).astype(str).repeat(size),
        "use": np.full(wrong.size, "test"),
        "label": np.where(blank, -1, wrong).ravel(),
        "logits": np.tile([1.0, 0.0], (wrong.size, 1)),
    }
    return Subject(name="held out", **arrays | changes)


@pytest.mark.parametrize(
    ("draw", "mean", "ninth_decile"),
    [
        (lambda rng: rng.uniform(0, 0.1, 60), 0.05, 0.09),
        (lambda rng: 1.0 * (rng.random(60) < 0.06), 0.06, 0),
        (lambda rng: rng.random(60), 0.5, 0.9),
    ],
    ids=["all small", "a few total failures", "any error"],
)
def test_the_guarantee_for_a_new_domain_holds(draw, mean, ninth_decile):
    rng = np.random.default_rng(0)
    samples = [draw(rng) for _ in range(TRIALS)]
    bounds = np.array([betting_bound(errors, DELTA) for errors in samples])
    assert not fails_too_often(bounds < mean) and bounds.mean() < mean + 0.15
    assert not fails_too_often(
        tolerance_bound(errors, DELTA, 0.1) < ninth_decile for errors in samples
    )


def test_the_guarantee_holds_when_people_skip_the_hard_images():
    """A third of the domains are hard, and three mistakes in ten are left without a label."""
    rng, mean = np.random.default_rng(0), 0.6 / 3
    sound, without_those_domains = [], []
    for _ in range(TRIALS):
        wrong = rng.random((60, 20)) < 0.6 * (rng.random((60, 1)) < 1 / 3)
        blank = wrong & (rng.random(wrong.shape) < 0.3)
        found = new_domain(held_out(wrong, blank))
        assert (found.domains, found.gaps) == (60, blank.sum())
        sound.append(found.bound < mean)
        without_those_domains.append(new_domain(held_out(wrong[~blank.any(axis=1)])).bound < mean)
    assert not fails_too_often(sound)
    assert fails_too_often(without_those_domains)


def test_a_domain_with_no_label_is_named_but_one_of_unknown_classes_counts():
    wrong, blank = np.zeros((4, 5), bool), np.arange(4)[:, None] >= 2
    found = new_domain(held_out(wrong, blank, unknown=np.arange(20) >= 15))
    assert (found.unlabelled, found.worst) == (["2"], {"3": 1, "0": 0, "1": 0})


def test_targets_that_were_taught_are_not_new():
    with pytest.raises(InputError, match="not new"):
        new_domain(held_out(np.zeros((3, 2), bool), use=np.array(["taught", *["test"] * 5])))


def test_a_hundred_domains_certify_within_four_points_and_the_tail_needs_29():
    wrong = np.random.default_rng(0).random((100, 120)) < 0.04
    assert new_domain(held_out(wrong)).bound < wrong.mean() + 0.04
    assert new_domain(held_out(wrong[:28])).tail_bound is None
    assert new_domain(held_out(wrong[:29])).tail_bound == wrong[:29].mean(axis=1).max()

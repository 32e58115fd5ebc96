import numpy as np
import pytest
from scipy.stats import binomtest

from edm_theory.maths.certificates import (
    environment_certificate,
    invert_kl,
    styles_needed,
    tail_certificate,
)
from edm_train.errors import InputError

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
    """Each of 50 checkpoints errs on a style with a chance of mean 0.3; the luckiest is kept."""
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


@pytest.mark.parametrize("delta", [0, 1, -0.1, 5, np.nan])
def test_delta_outside_the_unit_interval_is_refused(delta):
    with pytest.raises(InputError, match="delta must lie strictly between 0 and 1"):
        environment_certificate(np.zeros(5), delta)


def test_a_trial_that_cannot_support_the_claim_is_refused():
    with pytest.raises(InputError, match="need 36 styles"):
        tail_certificate(np.zeros((35, 10)))
    with pytest.raises(InputError, match="at least one image"):
        environment_certificate(np.zeros(0))
    with pytest.raises(InputError, match="at least 1"):
        environment_certificate(np.zeros(5), compared=0)

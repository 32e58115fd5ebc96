"""A promise is about the site's images, however they come in bursts, scenes and groups."""

from functools import cache

import numpy as np
import pytest

from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.sample.order import in_reserved_third
from edm_theory.site.sample.sets import Sets, is_repeat

TRIALS = 1500
"""A rate of 7% is then three standard errors above 5%."""
sequential_test = cache(SequentialTest)


def one_wrong_scene(rng):
    """Of a fixed camera's images, 11% are of a scene that the model gets wrong."""
    return np.append(55, np.ones(445, int)), np.arange(446) == 0


def large_groups_are_hard(rng):
    """A tenth of the groups hold half of the images, and all the mistakes: 10% of the images."""
    sizes = np.where(rng.random(400) < 0.1, 9, 1)
    return sizes, (sizes == 9) & (rng.random(400) < 0.2)


def small_groups_are_hard(rng):
    """They hold a fifth of the images, and half of them are wrong."""
    sizes = np.where(rng.random(400) < 3 / 7, 1, 3)
    return sizes, (sizes == 1) & (rng.random(400) < 0.5)


def even_groups(rng, error=0.1):
    return np.full(300, 4), rng.random(300) < error


def rare_wrong_bursts(size):
    """Of 500 events, a few are bursts. They hold all the mistakes: 10% of images on average."""

    def site(rng):
        is_burst = rng.random(500) < 1 / (9 * size + 1)
        return np.where(is_burst, size, 1), is_burst

    return site


def wrong_bursts_in_the_folder(rng):
    """Five bursts of ten hold all the mistakes: 10% of this folder's images."""
    is_burst = np.arange(455) < 5
    return np.where(is_burst, 10, 1), is_burst


def with_identities(sets, rng, is_grouped=True):
    return Sets(rng.bit_generator.random_raw(len(sets)), sets, np.full(len(sets), is_grouped))


def share_promised(site, is_taught, trials=TRIALS):
    rng = np.random.default_rng(0)
    passes = 0
    for _ in range(trials):
        sizes, set_is_wrong = site(rng)
        sets = np.arange(len(sizes)).repeat(sizes)
        of_site = with_identities(sets, rng, is_grouped=site is not one_wrong_scene)
        may_be_drawn = of_site.is_drawable()
        if is_taught:
            may_be_drawn &= in_reserved_third(of_site.deciding_identities())
        drawn = rng.permutation(sets[may_be_drawn])
        repeats = is_repeat(drawn)
        is_wrong = set_is_wrong[drawn]
        test = sequential_test(0.9, min(int(np.sum(~repeats)), 150))
        passes += test.passes(is_wrong[is_wrong | ~repeats])
    return passes / trials


@pytest.mark.parametrize("is_taught", [False, True])
@pytest.mark.parametrize(
    "site",
    [
        one_wrong_scene,
        large_groups_are_hard,
        small_groups_are_hard,
        even_groups,
        wrong_bursts_in_the_folder,
    ],
)
def test_a_site_that_is_not_over_90_percent_right_is_seldom_promised_that(site, is_taught):
    assert share_promised(site, is_taught) <= 0.06


@pytest.mark.parametrize(("size", "stated"), [(10, 0.11), (50, 0.33)])
def test_the_manual_states_how_often_bursts_that_a_folder_lacks_give_a_false_promise(size, stated):
    assert share_promised(rare_wrong_bursts(size), False) == pytest.approx(stated, abs=0.02)


def test_a_good_model_passes_on_groups():
    assert share_promised(lambda rng: even_groups(rng, 0.02), True, 200) > 0.8


def test_every_image_has_the_same_chance_whatever_the_size_of_its_set():
    rng = np.random.default_rng(0)
    sizes = np.array([1, 2, 4, 4, 4, 5, 6])
    sets = np.arange(7).repeat(sizes)
    drawn = np.mean([with_identities(sets, rng).is_drawable() for _ in range(2000)], 0)
    assert drawn == pytest.approx(np.full(26, 1 / 6), abs=0.04)

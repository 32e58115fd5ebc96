import numpy as np
import pytest

from edm_train import InputError
from edm_train.features.views import Design, NoViews
from edm_train.styles import pooled_style

HELD_OUT = {"small": np.arange(30), "large": np.arange(100, 1000)}


def folds(**settings):
    return NoViews().folds(HELD_OUT, Design(**settings), 0)


def test_folds_share_no_image_and_shrink_to_the_smallest_source():
    drawn = folds(synthetic=40)
    assert (drawn.sources.shape, drawn.synthetic.shape) == ((2, 2, 15), (40, 2, 15))
    samples = np.concatenate([drawn.sources, drawn.synthetic])
    assert not np.intersect1d(samples[:, 0], samples[:, 1]).size
    assert all(len(set(sample)) == 15 for sample in samples.reshape(-1, 15))


def test_synthetic_domains_favour_no_source():
    assert np.mean(folds(synthetic=40).synthetic < 100) == pytest.approx(0.5, abs=0.04)


def test_fewer_synthetic_domains_are_a_prefix():
    assert np.array_equal(folds(synthetic=3).synthetic, folds(synthetic=9).synthetic[:3])
    assert folds(synthetic=0).synthetic.shape == (0, 2, 15)


def test_too_few_images_are_refused():
    with pytest.raises(InputError, match="'a' has too few images"):
        NoViews().folds({"a": np.arange(7)}, Design(), 0)


def test_pooling_the_images_styles_gives_the_pixels():
    pixels = np.random.default_rng(0).normal(size=(5, 3, 9)) + np.arange(5)[:, None, None]
    styles = np.hstack([pixels.mean(axis=2), pixels.std(axis=2)])
    assert pooled_style(styles) == pytest.approx(np.r_[pixels.mean((0, 2)), pixels.std((0, 2))])

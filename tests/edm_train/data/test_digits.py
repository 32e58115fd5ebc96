import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

from edm_train.data.images.store import read_image
from edm_train.data.layouts.digits import digits_catalog


def test_each_original_is_in_one_domain_with_its_label():
    catalog = digits_catalog()
    originals = [int(name.rsplit("/", 1)[1]) for name in catalog.names]
    assert sorted(originals) == list(range(1797))
    assert (catalog.label == load_digits().target[originals]).all()
    assert np.bincount(catalog.domain).tolist() == [450, 449, 449, 449]


def test_domains_stay_apart_once_their_colour_statistics_are_removed():
    catalog = digits_catalog()
    rows = np.arange(0, len(catalog), 5)
    images = np.array([read_image(catalog, row) for row in rows], float)
    images = (images - images.mean((1, 2), keepdims=True)) / images.std((1, 2), keepdims=True)
    edges = np.abs(np.diff(images.mean(3), axis=1)).reshape(len(rows), -1)
    probe = RidgeClassifier().fit(edges[::2], catalog.domain[rows[::2]])
    assert probe.score(edges[1::2], catalog.domain[rows[1::2]]) > 0.75  # Chance is 0.25.

import threading

import numpy as np
import pytest

from edm_train.frozen.cache import ROWS_PER_SAVE, FeatureCache

KEYS = np.random.default_rng(0).integers(4, size=(600, 16), dtype=np.uint8)
KEYS[-1] = KEYS[0]
FEATURES = KEYS[:, :5].astype(np.float32)


def fill(folder, computed, limit=np.inf):
    def compute(rows):
        for batch in np.split(rows, range(8, len(rows), 8)):
            if len(computed) >= limit:
                raise KeyboardInterrupt
            computed.extend(batch)
            yield FEATURES[batch]

    table = np.zeros_like(FEATURES)
    FeatureCache(folder).fill(table, KEYS, np.arange(len(KEYS)), compute, "Extracting")
    return table


def test_identical_images_are_computed_once_and_never_again(tmp_path):
    computed = []
    for _ in range(2):
        np.testing.assert_array_equal(fill(tmp_path, computed), FEATURES)
    assert len(computed) == len(KEYS) - 1


def test_an_interrupted_extraction_resumes(tmp_path):
    before, after = [], []
    with pytest.raises(KeyboardInterrupt):
        fill(tmp_path, before, limit=250)
    np.testing.assert_array_equal(fill(tmp_path, after), FEATURES)
    assert len(set(before) & set(after)) < ROWS_PER_SAVE


def test_simultaneous_extractions_share_the_work(tmp_path):
    computed, tables = [], []
    threads = [
        threading.Thread(target=lambda: tables.append(fill(tmp_path, computed))) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(tables, [FEATURES] * 3)
    assert len(computed) == len(KEYS) - 1


def test_only_a_damaged_file_is_computed_again(tmp_path):
    fill(tmp_path, [])
    (tmp_path / "02.npz").write_bytes((tmp_path / "02.npz").read_bytes()[:900])
    np.testing.assert_array_equal(fill(tmp_path, computed := []), FEATURES)
    assert set(KEYS[computed, 0]) == {2}

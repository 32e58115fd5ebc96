import os
import time

import numpy as np
import pytest

from edm_train import cache
from edm_train.data.discover import open_catalog
from edm_train.data.store import ImageStore
from edm_train.files import cache_folder
from edm_train.models.preprocessing import Preprocessing


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path))


def aged(key, days):
    cache.cached(key, lambda: np.zeros(1000))
    path, then = cache.features_entry(key, ".npz"), time.time() - days * 86_400
    os.utime(path, (then, then))
    return path


def test_features_are_evicted_by_the_rule_that_evicts_images(stripes):
    old, recent, reused = aged("old", 31), aged("recent", 29), aged("reused", 31)
    assert len(cache.cached("reused", lambda: np.zeros(1))) == 1000
    ImageStore(open_catalog(stripes), Preprocessing(8))
    assert [path.exists() for path in (old, recent, reused)] == [False, True, True]


def test_the_least_recently_used_features_go_when_the_cache_is_full(stripes, monkeypatch):
    older, newer = aged("older", 2), aged("newer", 1)
    monkeypatch.setattr(cache, "KEPT_BYTES", newer.stat().st_size)
    ImageStore(open_catalog(stripes), Preprocessing(8))
    assert (older.exists(), newer.exists()) == (False, True)


def test_the_cache_folder_is_where_the_first_release_put_it(tmp_path, monkeypatch):
    monkeypatch.delenv("EDM_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "edm"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache/edm"

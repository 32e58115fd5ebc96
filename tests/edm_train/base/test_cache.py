import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from edm_train import InputWarning
from edm_train.base import cache
from edm_train.base.cache import cached, cached_rows
from edm_train.base.files import cache_folder

DIGESTS = np.random.default_rng(0).integers(4, size=(600, 16), dtype=np.uint8)
DIGESTS[-1] = DIGESTS[0]
FEATURES = np.tile(DIGESTS, 16).astype(np.float32)
DISTINCT = len(DIGESTS) - 1


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path))
    return tmp_path / "features.sqlite"


def computed(key="encoder", before_each=lambda done: None):
    """How many images had to be computed. Every row must be right."""
    done = []

    def compute(places, features):
        before_each(len(done))
        done.extend(places)
        return features

    found = cached_rows(key, DIGESTS, 256, FEATURES.__getitem__, compute)
    np.testing.assert_array_equal(found, FEATURES)
    return len(done)


def test_identical_images_are_computed_once_for_each_key():
    assert [computed(), computed(), computed("another")] == [DISTINCT, 0, DISTINCT]


def test_an_array_is_computed_once():
    assert [cached("key", lambda n=n: np.array(n)) for n in (1, 2)] == [1, 1]


def test_an_interrupted_extraction_resumes():
    reached = []

    def interrupt(done):
        if done > 250:
            reached.append(done)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        computed(before_each=interrupt)
    assert computed() == DISTINCT - reached[0]


def test_what_another_run_stores_meanwhile_is_not_computed():
    assert computed(before_each=lambda done: done or computed()) <= 32


def test_a_write_that_was_killed_is_undone(file):
    computed()
    program = (
        "import os, sqlite3, sys; file = sqlite3.connect(sys.argv[1]);"
        "file.execute('PRAGMA cache_size = 1'); file.execute('DELETE FROM pieces'); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", program, file], check=False)
    assert len(list(file.parent.iterdir())) == 2
    assert computed() == 0
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("kept", [50, 100_000])
def test_a_damaged_cache_is_replaced(file, kept):
    computed()
    file.write_bytes(file.read_bytes()[:kept])
    assert [computed(), computed()] == [DISTINCT, 0]


def test_work_goes_on_where_no_cache_can_be_made(file, monkeypatch):
    file.touch()
    monkeypatch.setenv("EDM_CACHE", str(file))
    assert [computed(), computed()] == [DISTINCT, DISTINCT]


def test_the_oldest_features_go_when_the_cache_is_full(file, monkeypatch):
    monkeypatch.setenv("EDM_CACHE_GB", "0.0015")
    for key in "abcd":
        computed(key)
    assert file.stat().st_size < 1.6e6
    assert [computed("d"), computed("c"), computed("a")] == [0, 0, DISTINCT]


def test_the_cache_folder_is_where_the_first_release_put_it(tmp_path, monkeypatch):
    monkeypatch.delenv("EDM_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "edm"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache/edm"


@pytest.mark.parametrize(("lock", "recomputed"), [("EXCLUSIVE", DISTINCT), ("IMMEDIATE", 0)])
def test_a_locked_cache_is_waited_for_once_and_named(file, monkeypatch, lock, recomputed):
    computed()
    holder = sqlite3.connect(file, isolation_level=None)
    holder.execute(f"BEGIN {lock}")
    waits = []
    connect = sqlite3.connect

    def watched(path, timeout):
        waits.append(timeout)
        return connect(path, timeout=0)

    monkeypatch.setattr(sqlite3, "connect", watched)
    with pytest.warns(InputWarning, match="locked.*EDM_CACHE") as said:
        assert [computed("another"), computed()] == [DISTINCT, recomputed]
    assert len(said) == 1
    assert waits[0] == cache.LOCK_SECONDS and not any(waits[3:])
    holder.close()
    assert computed() == 0

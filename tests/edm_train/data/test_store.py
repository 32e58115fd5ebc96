import gc
import io
import multiprocessing
import os
import resource
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from edm_train import InputError, InputWarning, fit
from edm_train.base import cache
from edm_train.data.images.decode import decode
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore, map_rows
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import (
    ROWS,
    laid_out,
    parquet,
    picture,
    write,
    write_zip,
)

# Forking takes milliseconds, where a new interpreter would take seconds to import torch.
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

VIEW = Preprocessing(image_size=4)
PIXELS = np.stack([np.asarray(decode(picture(*row))) for row in ROWS])


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    return write(tmp_path / "data", laid_out())


def entries(data):
    return [path for path in (data.parent / "cache/images").iterdir() if path.is_dir()]


def watched(data, on_read):
    """The catalog, calling `on_read(row)` before each file is read."""
    catalog = open_catalog(data)

    def read(row):
        on_read(row)
        return catalog.files.read(row)

    return replace(catalog, files=SimpleNamespace(read=read, stamp=catalog.files.stamp))


def reads_to_open(data):
    reads = []
    assert_whole(ImageStore(watched(data, reads.append), VIEW))
    return len(reads)


def assert_whole(store):
    np.testing.assert_array_equal(store.views(np.arange(len(ROWS))), PIXELS)
    np.testing.assert_array_equal([store.picture(row) for row in range(len(ROWS))], PIXELS)


def exit_codes(*functions):
    processes = [FORK.Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("count", [0, 5, 513])
def test_rows_come_in_order(count):
    assert list(map_rows(str, np.arange(count))) == [str(row) for row in range(count)]


def test_images_are_decoded_once(data):
    assert [reads_to_open(data), reads_to_open(data)] == [len(ROWS), 0]


def test_every_form_and_the_uncached_path_give_the_same_images(data, tmp_path):
    folders = ImageStore(open_catalog(data), VIEW)
    uncached = ImageStore(open_catalog(data), VIEW, cache_gb=0)
    assert (uncached.packed_views, uncached.packed_copies) == (None, None)
    others = (
        write_zip(tmp_path / "a.zip", laid_out()),
        write(tmp_path / "p", {"a.parquet": parquet()}),
    )
    for store in uncached, *(ImageStore(open_catalog(other), VIEW) for other in others):
        assert_whole(store)
        np.testing.assert_array_equal(store.digests, folders.digests)


def test_data_too_large_to_cache_keeps_the_first_views_that_fit(data):
    reads = []
    three_views = 3.5 * PIXELS[0].nbytes / 1e9
    for reads_to_cache in [2, 5, 7], []:  # The second store finds the first one's entry.
        store = ImageStore(watched(data, reads.append), VIEW, cache_gb=three_views)
        reads.clear()
        store.cache_views(np.array([7, 2, 5, 1]))
        assert sorted(reads) == reads_to_cache
        reads.clear()
        np.testing.assert_array_equal(store.views(np.array([5, 1, 7, 2])), PIXELS[[5, 1, 7, 2]])
        assert reads == [1]
    assert store.seen_as(Preprocessing(image_size=8)).views(np.array([7])).shape == (1, 8, 8, 3)


def test_a_run_on_such_data_decodes_its_validation_images_once(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    decoded = []
    decode_views = ImageStore._decoded_views

    def counted(store, rows):
        decoded.extend(rows.tolist())
        return decode_views(store, rows)

    monkeypatch.setattr(ImageStore, "_decoded_views", counted)
    uncached = fit(quick, tmp_path / "uncached", cache_gb=0)
    validation = {row for row in decoded if decoded.count(row) >= 3}
    decoded.clear()
    cached = fit(quick, tmp_path / "cached", cache_gb=3e-5)
    assert validation and {decoded.count(row) for row in validation} == {1}
    assert (cached.crops_from, cached.selection) == ("originals", uncached.selection)


def test_copies_keep_their_shape_and_are_never_enlarged(data):
    encoded = io.BytesIO()
    Image.new("RGB", (200, 100)).save(encoded, "PNG")
    catalog = open_catalog(write(data, {"art/cat/0.png": encoded.getvalue()}))
    store = ImageStore(catalog, Preprocessing(image_size=28))
    assert [store.picture(row).shape for row in (0, 1)] == [(32, 64, 3), (4, 4, 3)]
    originals = ImageStore(catalog, Preprocessing(image_size=28), crop_originals=True)
    assert originals.picture(0).shape == (100, 200, 3)


def test_a_changed_file_replaces_the_entry_once_no_run_uses_it(data):
    running = ImageStore(open_catalog(data), VIEW)
    (data / "art/cat/0.png").write_bytes(picture(*ROWS[5]) + b"1")
    np.testing.assert_array_equal(ImageStore(open_catalog(data), VIEW).picture(0), PIXELS[5])
    assert len(entries(data)) == 2
    assert_whole(running)
    del running
    gc.collect()
    (data / "art/cat/0.png").unlink()
    np.testing.assert_array_equal(ImageStore(open_catalog(data), VIEW).picture(0), PIXELS[1])
    assert len(entries(data)) == 1


def test_a_kill_leaves_nothing_that_is_trusted_or_stays(data):
    def die_midway():
        ImageStore(watched(data, lambda row: row == 20 and os.kill(os.getpid(), 9)), VIEW)

    assert exit_codes(die_midway) == [-signal.SIGKILL]
    (remains,) = entries(data)
    ImageStore(open_catalog(data), Preprocessing(image_size=8))
    assert not remains.exists()
    assert exit_codes(die_midway) == [-signal.SIGKILL]
    assert reads_to_open(data) == len(ROWS)


def test_runs_that_start_together_decode_once_between_them(data):
    start, reads = FORK.Barrier(4), FORK.Value("i")

    def run():
        start.wait()
        count = reads_to_open(data)
        with reads.get_lock():
            reads.value += count

    assert exit_codes(*[run] * 4) == [0] * 4
    assert (reads.value, len(entries(data))) == (len(ROWS), 1)


def test_a_failed_write_says_what_to_do_and_frees_its_space(data):
    def run_out_of_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        with pytest.raises(InputError, match="Free some space, or set EDM_CACHE"):
            reads_to_open(data)

    assert exit_codes(run_out_of_space) == [0]
    assert entries(data) == []
    assert reads_to_open(data) == len(ROWS)


@pytest.mark.parametrize("is_parquet", [False, True])
def test_a_cache_folder_that_cannot_be_made_only_costs_time(data, monkeypatch, is_parquet):
    monkeypatch.setenv("EDM_CACHE", str(data / "art/cat/0.png"))
    scratch = data.with_name("scratch")
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    if is_parquet:
        data = write(data.with_name("packed"), {"data.parquet": parquet()})
    with pytest.warns(InputWarning, match="set EDM_CACHE"):
        assert [reads_to_open(data), reads_to_open(data)] == [len(ROWS)] * 2
    assert not list(scratch.iterdir())


def test_a_warm_cache_that_cannot_be_written_is_still_read(data):
    reads_to_open(data)
    for lock in entries(data)[0].parent.glob("*.lock"):
        lock.unlink()
    Path(cache._lock(entries(data)[0]).lock_file).mkdir()  # Permissions would not stop root.
    assert reads_to_open(data) == 0


def test_an_entry_that_stays_locked_is_given_up(data, monkeypatch):
    monkeypatch.setattr(cache, "LOCK_SECONDS", 0.01)
    monkeypatch.setattr(cache, "STALLED_SECONDS", 0.01)
    reads_to_open(data)
    (entry,) = entries(data)
    with cache._lock(entry):
        assert reads_to_open(data) == 0
        (entry / cache.INDEX).unlink()
        with pytest.warns(InputWarning, match="it is locked"):
            assert reads_to_open(data) == len(ROWS)


@pytest.mark.parametrize("name", ["views", "copies", "thumbnails", cache.INDEX])
@pytest.mark.parametrize("size", [None, 0, 480])
def test_a_damaged_entry_is_rebuilt(data, name, size):
    reads_to_open(data)
    path = entries(data)[0] / name
    path.unlink() if size is None else os.truncate(path, size)
    assert reads_to_open(data) == len(ROWS)


def test_a_passing_read_error_is_not_kept_but_a_damaged_file_is(data):
    def drop_out(row):
        if row == 3:
            raise OSError(5, "Input/output error")

    assert ImageStore(watched(data, drop_out), VIEW).unreadable == {3: "Input/output error"}
    assert reads_to_open(data) == 1 + len(ROWS)
    (data / "art/cat/1.png").write_bytes(b"")
    reads = []
    for _ in range(2):
        store = ImageStore(watched(data, reads.append), VIEW)
    assert (store.unreadable, len(reads)) == ({1: "the file is empty"}, len(ROWS) + 1)
    np.testing.assert_array_equal(store.picture(2), PIXELS[2])


def test_long_unused_entries_go_and_then_the_oldest(data, monkeypatch):
    def build(size, days_ago):
        before = set(entries(data))
        ImageStore(open_catalog(data), Preprocessing(image_size=size))
        (entry,) = set(entries(data)) - before
        os.utime(entry, (entry.stat().st_mtime - days_ago * 86_400,) * 2)
        return entry

    reads_to_open(data)
    (reused,) = entries(data)
    os.utime(reused, (0, 0))
    reads_to_open(data)
    older, ancient = build(5, days_ago=2), build(6, days_ago=31)
    newer = build(7, days_ago=1)
    assert set(entries(data)) == {reused, older, newer}
    assert not ancient.exists()
    room = sum(file.stat().st_size for entry in (reused, newer) for file in entry.iterdir())
    monkeypatch.setattr(cache, "KEPT_BYTES", room)
    newest = build(8, days_ago=0)
    assert set(entries(data)) == {reused, newer, newest}

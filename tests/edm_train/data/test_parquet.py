import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edm_train import InputError
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import (
    CLASSES,
    DOMAINS,
    ROWS,
    contents,
    expected,
    parquet,
    picture,
    write,
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))


def test_one_file_gives_the_rows_of_folders_whatever_its_own_order(tmp_path):
    shuffled = random.Random(0).sample(ROWS, len(ROWS))
    path = (
        write(tmp_path, {"train-0.parquet": parquet(shuffled, CLASSES[::-1])}) / "train-0.parquet"
    )
    catalog = open_catalog(path)
    assert (contents(catalog), catalog.split, catalog.problems) == (expected(), None, ())


def test_shards_with_integer_domains_and_splits(tmp_path):
    parts = {"test-0": ROWS[0::3], "train-0": ROWS[1::3], "train-1": ROWS[2::3]}
    files = {f"data/{k}.parquet": parquet(rows, domains=DOMAINS[::-1]) for k, rows in parts.items()}
    catalog = open_catalog(write(tmp_path, files))
    assert contents(catalog) == expected()
    assert catalog.split.tolist() == ["test", "train", "train"] * 9


def test_repeated_and_unsafe_names_stay_apart_and_inside(tmp_path):
    images = [{"bytes": picture(n), "path": "../../1.png"} for n in range(3)]
    table = pa.table({"image": images, "label": ["../x", "../x", None], "domain": [".."] * 3})
    pq.write_table(table, tmp_path / "a.parquet")
    catalog = open_catalog(tmp_path / "a.parquet")
    assert catalog.names == ["_./1.png", "_./_._x/1.png", "_./_._x/1~1.png"]
    assert [image for *_, image in contents(catalog)] == [picture(2), picture(0), picture(1)]


def test_faulty_files(tmp_path):
    path = tmp_path / "a.parquet"
    path.write_bytes(parquet()[:500])
    with pytest.raises(InputError, match="not a whole parquet file"):
        open_catalog(path)
    table = pq.read_table(pa.BufferReader(parquet()))
    pq.write_table(table.drop_columns("label"), path)
    with pytest.raises(InputError, match="no column named label"):
        open_catalog(path)
    pq.write_table(table.set_column(1, "label", pa.array([3] * len(table))), path)
    with pytest.raises(InputError, match="holds 3, but its 3 names"):
        open_catalog(path)

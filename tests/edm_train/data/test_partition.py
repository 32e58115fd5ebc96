import json
from dataclasses import replace

import numpy as np
import pytest

from edm_train import Config, InputError
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.data.catalog import Catalog
from edm_train.data.partition import plan_task


def catalog_of(counts, classes):
    """`counts` maps each domain to its number of images per class."""
    domain = np.repeat(np.arange(len(counts)), [sum(row) for row in counts.values()])
    label = np.concatenate([np.repeat(np.arange(len(classes)), row) for row in counts.values()])
    names = [""] * len(label)
    return Catalog("x", "", tuple(classes), tuple(counts), names, domain, label, None)


def planned(catalog, **settings):
    return plan_task(catalog, Config(data="x", **settings))


def split(task, catalog, domain):
    """A source's training and validation images, where none is a copy of another."""
    whole, count = task.source_part(catalog, domain), len(catalog)
    uses = task.uses(catalog, [whole], np.arange(count), np.full(count, ""))[whole.rows]
    return whole.take(uses == "train"), whole.take(uses == "val")


SMALL = catalog_of({"a": [50, 10, 1, 0], "b": [5, 0, 2, 0], "c": [3, 3, 3, 3]}, "wxyz")
# Images per class in PACS (Li et al. 2017).
PACS = catalog_of(
    {
        "art_painting": [379, 255, 285, 184, 201, 295, 449],
        "cartoon": [389, 457, 346, 135, 324, 288, 405],
        "photo": [189, 202, 182, 186, 199, 280, 432],
        "sketch": [772, 740, 753, 608, 816, 80, 160],
    },
    ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
)


def test_sources_are_split_by_class():
    train, val = split(planned(SMALL, target="c"), SMALL, "a")
    assert (np.bincount(train.labels).tolist(), np.bincount(val.labels).tolist()) == (
        [40, 8, 1],
        [10, 2],
    )
    assert sorted([*train.rows, *val.rows]) == list(range(61))


def test_the_split_depends_on_its_own_seed_alone():
    def held_out(**settings):
        return split(planned(SMALL, **settings), SMALL, "a")[1].rows.tolist()

    assert (
        held_out(target="c") == held_out(target="b", seed=9) != held_out(target="c", split_seed=1)
    )


def test_classes_come_from_the_sources():
    task = planned(SMALL, target="c")
    target = task.test_part(SMALL, "c")
    assert task.classes == ("w", "x", "y")
    assert target.labels[::3].tolist() == [0, 1, 2, -1]
    assert target.unknown[::3].tolist() == [False, False, False, True]


def test_when_the_datas_own_split_applies():
    listed = replace(SMALL, split=np.array(["val", "test"] + ["train"] * (len(SMALL) - 2)))
    assert planned(listed).split == "random"
    assert planned(replace(listed, split_is_binding=True)).split == "manifest"
    task = planned(listed, split="official")
    train, val = split(task, listed, "a")
    assert (train.rows.tolist(), val.rows.tolist()) == (list(range(2, 61)), [0])
    assert list(map(len, split(task, listed, "c"))) == [8, 4]
    with pytest.raises(InputError, match="no split lists"):
        planned(SMALL, split="official")


def test_several_targets():
    assert (
        planned(SMALL, target="c,b").targets
        == planned(SMALL, target=["C", "b"]).targets
        == ("c", "b")
    )
    with pytest.raises(InputError, match="none is left"):
        planned(SMALL, target="a,b,c")


@pytest.mark.parametrize(
    ("target", "known", "unknown"),
    [
        ("art_painting", 1599, 449),
        ("cartoon", 1939, 405),
        ("photo", 1238, 432),
        ("sketch", 3769, 160),
    ],
)
def test_the_pacs_open_split(target, known, unknown):
    task = planned(PACS, target=target, setting="open", benchmark="pacs")
    part = task.test_part(PACS, target)
    assert ((part.labels >= 0).sum(), part.unknown.sum(), len(task.classes)) == (known, unknown, 6)
    kept = [set(split(task, PACS, name)[0].labels) for name in task.sources]
    assert kept == [{0, 1, 3}, {0, 2, 4}, {1, 2, 5}]


def test_source_order_moves_the_class_sets():
    order = "photo", "art_painting", "sketch"
    task = planned(PACS, target="cartoon", setting="open", benchmark="pacs", source_order=order)
    assert set(split(task, PACS, "photo")[0].labels) == {0, 1, 3}


def test_the_office_home_open_split():
    classes = sorted(name.lower() for name in BENCHMARKS["office_home"].classes)
    catalog = catalog_of(dict.fromkeys("acpr", [2] * 65), classes)
    task = planned(catalog, target="r", setting="open", benchmark="office_home")
    split = task.class_split
    assert (len(task.classes), [len(kept) for kept in split.sources]) == (54, [26, 26, 26])
    assert (split.known[:3], len(split.known)) == (("drill", "glasses", "computer"), 16)
    assert (split.unknown[0], split.unknown[-1], len(split.unknown)) == ("clipboards", "marker", 11)
    assert len(task.test_part(catalog, "r")) == 2 * (16 + 11)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"sources": [["w", "x"], ["w"]]}, None),
        ({"unknown": ["x"]}, "misplaces x"),
        ({"known": ["ww"]}, "Did you mean w"),
        ({"sources": [["w", "x"]]}, "for 1 sources"),
        ({"sources": {"a": ["w", "x"]}}, "no classes for the source b"),
        ({"unknown": []}, "at least one class"),
        ({"known": [1]}, "known.0"),
    ],
)
def test_a_split_file(tmp_path, change, cause):
    file = tmp_path / "split.json"
    valid = {"sources": {"b": ["w"], "a": ["w", "x"]}, "known": ["w"], "unknown": ["y", "z"]}
    file.write_text(json.dumps(valid | change))
    if cause:
        with pytest.raises(InputError, match=cause):
            planned(SMALL, target="c", setting="open", class_split=file)
    else:
        task = planned(SMALL, target="c", setting="open", class_split=file)
        assert task.class_split.sources == (("w", "x"), ("w",))
        assert task.test_part(SMALL, "c").unknown.tolist() == [False] * 3 + [True] * 6

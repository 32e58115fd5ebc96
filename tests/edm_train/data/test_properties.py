"""What must hold for any data set. The examples are random, but the same on every run."""

import csv
import io
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edm_train import InputWarning
from edm_train.base.text import csv_text
from edm_train.data.catalog import Entry, Found, assemble
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.labels import (
    BLANK,
    CANNOT_TELL,
    COLUMNS,
    NONE_OF_THESE,
    WORDS,
    labels_csv,
    read_labels,
)
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.layouts.trees import InMemory
from edm_train.data.partition import Task, groups_of, stacked
from edm_train.data.run_data import split_data
from edm_train.data.spelling import plain
from tests.edm_train.data.samples import contents, laid_out, parquet, picture, write, write_zip


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


# A split never leaks.

DOMAINS = ("a", "b", "c")
CLASSES = ("cat", "dog")
GROUPS = ("p11", "p12", "p13", "p14")  # Groups that count from 1 would be each domain's own.


@pytest.fixture(autouse=True, scope="module")
def any_overlap_is_left_out():
    """The drawn targets share so much with their sources that `fit` would stop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edm_train.data.overlap.FEWEST_IN_DOUBT", np.inf)
        yield


def store_of(images):
    """From rows of (domain, class, picture's number, group, split)."""
    files = InMemory()
    entries = []
    for domain, label, number, group, split in images:
        path = f"{domain}/{len(entries)}.png"
        files[path] = picture(number)
        entries.append(Entry(path, domain, label, split, group))
    catalog = assemble(Found("drawn", entries), files, "drawn")
    return ImageStore(catalog, Preprocessing(4), cache_gb=0)


@st.composite
def runs(draw):
    """A task and its images. Few pictures and groups are drawn from, so that many repeat."""
    image = st.tuples(
        st.sampled_from(CLASSES),
        st.integers(0, 40),
        st.just("") | st.sampled_from(GROUPS),
        st.sampled_from(["train", "val", ""]),
    )
    images = st.lists(image, min_size=4, max_size=12)
    store = store_of([(domain, *drawn) for domain in DOMAINS for drawn in draw(images)])

    target = draw(st.sampled_from(DOMAINS))
    target_digests = hex_digests(store)[store.catalog.domain == DOMAINS.index(target)].tolist()
    taught = st.dictionaries(st.sampled_from(target_digests), st.sampled_from(CLASSES), max_size=2)
    task = Task(
        classes=CLASSES,
        sources=tuple(domain for domain in DOMAINS if domain != target),
        targets=(target,),
        split=draw(st.sampled_from(["random", "manifest"])),
        split_seed=draw(st.integers(0, 9)),
        val_fraction=draw(st.sampled_from([0.2, 0.5])),
        target_labels=draw(taught),
        near_copies=draw(st.booleans()),
    )
    return task, store


def identities(data, parts):
    """The digests and the groups of these parts' images."""
    rows, _ = stacked(parts)
    groups = set(groups_of(data.store.catalog)[rows].tolist()) - {""}
    return set(hex_digests(data.store)[rows].tolist()) | groups


def trained_on(data):
    return identities(data, data.sources.training_parts)


def validated_on(data):
    return identities(data, data.sources.val)


def scored(data):
    return identities(data, data.test)


def assert_no_leak(data):
    assert not trained_on(data) & validated_on(data)
    assert not trained_on(data) & scored(data)
    assert not validated_on(data) & scored(data)


@seeded(40)
@given(runs())
def test_a_split_never_leaks(run):
    task, store = run
    data = split_data(task, store)
    assert_no_leak(data)

    # Nor is that achieved by leaving images out: a target's image is scored if it shares nothing.
    in_target = store.catalog.domain == DOMAINS.index(task.targets[0])
    digests = hex_digests(store)
    is_alone = ~np.isin(digests, [*digests[~in_target], *task.target_labels])
    is_new = in_target & is_alone & (groups_of(store.catalog) == "")
    if not task.near_copies:
        assert set(digests[is_new].tolist()) <= scored(data)


@seeded(40)
@given(runs(), runs(), st.booleans())
def test_what_an_earlier_run_saw_does_not_leak(first, second, has_same_images):
    earlier = split_data(*first)
    task, store = second
    if has_same_images:
        store = earlier.store
        task = replace(task, target_labels={})
    data = split_data(task, store, earlier.table)
    assert_no_leak(data)
    assert not trained_on(earlier) & scored(data)
    # A validation image that has changed its group is known only by the new one.
    forgotten = set() if has_same_images else set(GROUPS)
    assert validated_on(earlier) & scored(data) <= forgotten
    assert not trained_on(earlier) & validated_on(data)


def test_a_trained_group_is_remembered_when_its_image_comes_back_without_it():
    task = Task(CLASSES, ("a",), (), split="manifest", split_seed=0, val_fraction=0.2)
    first = store_of([("a", "cat", 0, "p1", "train"), ("a", "cat", 1, "", "val")])
    second = store_of(
        [("a", "cat", 0, "", "train"), ("a", "cat", 1, "", "val"), ("b", "cat", 2, "p1", "")]
    )
    data = split_data(replace(task, targets=("b",)), second, split_data(task, first).table)
    assert not scored(data)


def test_a_group_that_only_an_earlier_run_trained_on_is_not_validated_on():
    task = Task(CLASSES, ("a",), (), split="manifest", split_seed=0, val_fraction=0.2)
    first = store_of([("a", "cat", 0, "p1", "train"), ("a", "cat", 1, "p2", "val")])
    second = store_of([("a", "cat", 2, "p1", "val"), ("a", "cat", 3, "p3", "train")])
    earlier = split_data(task, first)
    assert not trained_on(earlier) & validated_on(split_data(task, second, earlier.table))


# Every layout gives one catalog.

# Each starts with a letter that no word with a meaning of its own, such as `train`, starts with.
FOLDER_NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from("bBkzéÖß猫"),
    st.text("aZ09é_-, '&(", max_size=4),
    st.sampled_from("aZ7é"),
)


@st.composite
def data_sets(draw):
    """Rows of (domain, class, file name). Every domain has the first class, and may lack others."""
    names = st.lists(FOLDER_NAMES, min_size=2, max_size=3, unique_by=plain)
    classes = draw(names)
    rows = []
    for domain in draw(names):
        others = draw(st.lists(st.sampled_from(classes[1:]), min_size=1, unique=True))
        for label in classes[0], *others:
            stems = draw(st.lists(FOLDER_NAMES, min_size=1, max_size=2, unique_by=plain))
            rows += [(domain, label, f"{stem}.png") for stem in stems]
    return draw(st.permutations(rows))


def as_manifest(rows):
    """The folders are only numbered, so that domains and classes must come from the table."""
    paths = [f"images/{number}/{name}" for number, (_, _, name) in enumerate(rows)]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["path", "domain", "label"])
    table.writerows([path, *row[:2]] for path, row in zip(paths, rows, strict=True))
    files = {path: picture(*row) for path, row in zip(paths, rows, strict=True)}
    return files | {"table.csv": text.getvalue().encode()}


def as_lists(rows, classes):
    files = laid_out(rows=rows)
    for domain, label, name in rows:
        path = f"splits/{domain}_train.txt"
        line = f"{domain}/{label}/{name} {classes.index(label)}\n"
        files[path] = files.get(path, b"") + line.encode()
    return files


@seeded(25)
@given(data_sets())
def test_every_layout_gives_one_catalog(rows):
    classes = list(dict.fromkeys(label for _, label, _ in rows))
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        places = {
            "folders": write(root / "folders", laid_out(rows=rows)),
            "zip": write_zip(root / "data.zip", laid_out(rows=rows)),
            "manifest": write(root / "manifest", as_manifest(rows)) / "table.csv",
            "parquet": write(root / "parquet", {"data.parquet": parquet(rows, classes)}),
            "lists": write(root / "lists", as_lists(rows, classes)),
        }
        catalogs = {layout: open_catalog(place) for layout, place in places.items()}
        assert "with lists" in catalogs["lists"].layout

        folders = catalogs["folders"]
        assert sorted(contents(folders)) == sorted((*row[:2], picture(*row)) for row in rows)
        for layout, catalog in catalogs.items():
            assert (catalog.domains, catalog.classes) == (folders.domains, folders.classes), layout
            assert contents(catalog) == contents(folders), layout


# Labels survive a round trip.

# Pieces that mean something to a CSV reader or a spreadsheet, and any other printable character.
PIECES = st.one_of(
    st.sampled_from([*"=+-@'\"#,;| \t\\.?07", "NA", "none", "path", "label", "1.0", "e\u0301"]),
    st.characters(exclude_categories=["C", "Zl", "Zp"], exclude_characters="/"),
)
ANY_NAMES = st.lists(PIECES, min_size=1, max_size=4).map("".join).filter(lambda name: bare(name))


def bare(name):
    """`csv_text` writes `=1` and `'=1` alike, and reading strips spaces. No reader could tell
    two names apart that differ only so."""
    return name.lstrip("' \t").strip()


@st.composite
def labelled_images(draw):
    """Class names, and an answer for each image's name."""
    classes = draw(st.lists(ANY_NAMES, min_size=1, max_size=4, unique_by=bare))
    paths = st.lists(ANY_NAMES, min_size=1, max_size=2).map(lambda parts: "/".join(parts) + ".png")
    images = draw(st.lists(paths, min_size=1, max_size=5, unique_by=bare))
    a_class = st.integers(0, len(classes) - 1)
    any_answer = a_class | st.sampled_from([BLANK, NONE_OF_THESE, CANNOT_TELL])
    # A file with no answer at all is refused.
    answers = [draw(a_class), *(draw(any_answer) for _ in images[1:])]
    return classes, dict(zip(images, answers, strict=True))


@seeded(150)
@given(labelled_images())
@example((["dog", "."], {"'=1.png": 0, "=2.png": CANNOT_TELL, "3.png": BLANK}))
@example(([" +ve", "'-ve"], {" -1.png": 0, " a.png": 1, "a\\b.png": BLANK}))
def test_labels_survive_a_round_trip(labelled):
    classes, answers = labelled
    words = WORDS | dict(enumerate(classes))
    text = csv_text(COLUMNS, [(image, words[answer]) for image, answer in answers.items()])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found no label", InputWarning)
        file = write(Path(folder), {"labels.csv": text.encode()}) / "labels.csv"
        labels = read_labels(file, list(answers), classes)
    assert labels.answers == dict(enumerate(answers.values()))


AWKWARD = st.sampled_from(
    [
        *"\n\r\t \x1b\ufeff\u2028'=#\"\\,;/aAé",
        "e\u0301",
        "#REF!",
        "[a formula]",
        ";path;label;domain;",
    ]
)
AWKWARD_NAMES = st.lists(AWKWARD | PIECES, min_size=1, max_size=4).map("".join)


@seeded(300)
@given(st.lists(AWKWARD_NAMES, min_size=1, max_size=6, unique=True), st.booleans())
@example(["a.png", " a.png", "=1", "'=1", "a\nb", "a\rb", "a\n#b\nc", "#REF!.png"], False)
@example(["P1/a.png", "p1/a.png", "a\\b.png", "a/b.png", "é.png", "e\u0301.png", "x.png "], True)
def test_any_name_that_is_written_for_labelling_is_read_back(names, is_on_disk):
    """`label` gives a file on disk by its absolute path, here in a folder that is not UTF-8."""
    if is_on_disk:
        names = [f"site/{name}" for name in names]
    classes = [f"class {number}" for number in range(len(names))]
    paths = [f"/caf\udce9/{name}" if is_on_disk else name for name in names]
    text = labels_csv(zip(paths, classes, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        file = write(Path(folder), {"labels.csv": text}) / "labels.csv"
        assert read_labels(file, names, classes).answers == {n: n for n in range(len(names))}

import os
import zipfile
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from edm_train import InputError
from edm_train.config.formats import rules_of
from edm_train.config.reading import ReadOptions
from edm_train.data.benchmarks import BENCHMARKS, OFFICE_HOME, PACS, download_folder
from edm_train.data.domains import choose_domains
from edm_train.data.images.store import read_image
from edm_train.data.layouts.discover import open_catalog, open_images
from tests.edm_train.data.samples import (
    CLASSES,
    DOMAINS,
    ROWS,
    contents,
    expected,
    laid_out,
    mentions,
    picture,
    split_of,
    write,
    write_zip,
)

IMAGE = picture("extra")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        "{domain}/{label}/{name}",
        "PACS/kfold/{domain}/{label}/{name}",
        "set/{domain}/{split}/{label}/{name}",
        "set/{split}/{domain}/{label}/{name}",
        "{domain}/{label}/{split}/{name}",
        "{domain}/images/{label}/{name}",
        "{domain}/{domain}/{label}/{name}",
    ],
)
def test_every_nesting_gives_the_same_rows(tmp_path, pattern, packed):
    files = laid_out(pattern)
    catalog = open_catalog(
        write_zip(tmp_path / "a.ZIP", files) if packed else write(tmp_path, files)
    )
    assert contents(catalog) == expected()
    assert catalog.problems == ()
    assert not catalog.split_is_binding
    if "split" in pattern:
        assert catalog.split.tolist() == [split_of(name) for *_, name in ROWS]
    else:
        assert catalog.split is None


def test_a_missing_class_shifts_no_label(tmp_path):
    rows = [row for row in ROWS if row[:2] != ("photo", "cat")]
    catalog = open_catalog(write(tmp_path, laid_out(rows=rows)))
    assert contents(catalog) == expected(rows)
    assert catalog.problems == ("photo has no image of cat.",)


def test_a_class_missing_from_a_split_is_reported(tmp_path):
    rows = [row for row in ROWS if row != ("photo", "cat", "0.png")]
    catalog = open_catalog(write(tmp_path, laid_out("{domain}/{split}/{label}/{name}", rows)))
    assert catalog.problems == ("The val split of photo has no image of cat.",)


def test_strays_are_left_out_and_named(tmp_path):
    hidden = [".git/a/1.png", "art/.ipynb_checkpoints/1.png", "art/cat/._0.png", "__MACOSX/a/1.png"]
    strays = ["preview.png", "art/loose.png", "art/cat/notes.doc", "art/cat/Thumbs.db", "index.csv"]
    write(tmp_path, laid_out() | dict.fromkeys(hidden + strays, IMAGE))
    (tmp_path / "photo/horse").mkdir()
    (tmp_path / "art/again").symlink_to(tmp_path)
    catalog = open_catalog(tmp_path)
    assert contents(catalog) == expected()
    named = ["preview.png", "art/loose.png", "art/cat/notes.doc", "photo/horse", "art/again"]
    assert all(mentions(catalog.problems, name) for name in named)
    assert mentions(catalog.problems, "Did not use the table index.csv")
    assert len(catalog.problems) == len(named) + 1


def test_folders_beside_a_wrapper_or_a_split_are_left_out(tmp_path):
    files = laid_out("VLCS/{domain}/{split}/{label}/{name}")
    files |= laid_out("VLCS/{domain}/full/{label}/{name}") | {"figures/plot.png": IMAGE}
    catalog = open_catalog(write(tmp_path, files))
    assert contents(catalog) == expected()
    assert mentions(catalog.problems, "figures/plot.png")
    assert mentions(catalog.problems, "art/full")


def test_a_domain_that_shares_no_class_is_questioned(tmp_path):
    catalog = open_catalog(write(tmp_path, laid_out() | {"runs/first/radius.png": IMAGE}))
    assert mentions(catalog.problems, "runs", "stray")


@pytest.mark.parametrize("folder", ["wild", "wild/images", "wild/unlabeled"])
def test_a_domain_may_be_unlabelled(tmp_path, folder):
    catalog = open_catalog(write(tmp_path, laid_out() | {f"{folder}/A.JPG": IMAGE}))
    assert contents(catalog) == [*expected(), ("wild", None, IMAGE)]
    assert catalog.problems == ()


def test_spellings_of_a_class_are_one_class_unless_they_are_meant(tmp_path):
    names = ["a/Hot Dog", "b/hot_dog", "c/hot_dog", "a/caf\u00e9", "b/cafe\u0301", "a/-1", "b/1"]
    catalog = open_catalog(write(tmp_path, {f"{name}/1.png": IMAGE for name in names}))
    assert catalog.classes == ("-1", "1", "caf\u00e9", "hot_dog")
    assert mentions(catalog.problems, "Hot Dog and hot_dog")
    letters = write_zip(tmp_path / "z.zip", {f"{d}/{c}/1.png": IMAGE for d in "xy" for c in "aA"})
    assert open_catalog(letters).classes == ("A", "a")


def test_a_file_name_that_is_not_utf8_is_read_and_printable(tmp_path):
    name = os.fsdecode(b"art/cat/caf\xe9.png")
    catalog = open_catalog(write(tmp_path, laid_out() | {name: IMAGE}))
    assert catalog.files.read(catalog.names.index("art/cat/caf\\xe9.png")) == IMAGE


def office_home(path, domains):
    names = (f"{domain}/{label}/1.jpg" for domain in domains for label in OFFICE_HOME.classes)
    return open_catalog(write_zip(path, dict.fromkeys(names, IMAGE)))


@pytest.mark.parametrize("last", ["Real World", "Real_World", "real_world", "RealWorld"])
def test_each_spelling_of_a_benchmarks_domain(tmp_path, last):
    catalog = office_home(tmp_path / "a.zip", ["Art", "Clipart", "Product", last])
    assert (catalog.benchmark, catalog.domains) == ("office_home", OFFICE_HOME.domains)
    assert catalog.classes[58:60] == ("TV", "Table")
    assert {catalog.find_domain(name) for name in ["Real World", "real-world", "Real", "R"]} == {3}
    assert mentions(catalog.problems, "real_world has 65 images", "4,357")
    with pytest.raises(InputError, match="Did you mean product"):
        catalog.find_domain("produce")


def test_initials_are_for_benchmarks_only(tmp_path):
    catalog = open_catalog(write(tmp_path, laid_out(rows=ROWS[:18])))
    assert catalog.find_domain("PHOTO") == 1
    with pytest.raises(InputError, match="art, photo"):
        catalog.find_domain("p")


def test_a_near_copy_of_a_benchmark_is_compared_but_not_taken_for_it(tmp_path):
    classes = [*PACS.classes[1:], "junk"]
    files = {f"{domain}/{label}/1.png": IMAGE for domain in PACS.domains[1:] for label in classes}
    catalog = open_catalog(write(tmp_path, files))
    assert catalog.benchmark is None
    for words in [("Not a class", "junk"), ("class dog",), ("domain art_painting",)]:
        assert mentions(catalog.problems, *words)


def test_published_totals():
    totals = {name: (sum(b.counts.values()), len(set(b.classes))) for name, b in BENCHMARKS.items()}
    assert totals == {
        "pacs": (9991, 7),
        "office_home": (15588, 65),
        "domainnet": (586575, 345),
        "vlcs": (10729, 5),
    }


def test_several_data_sets_are_not_taken_for_domains(tmp_path):
    sets = {"PACS": PACS.domains, "mine": ("sketch", "photo")}
    files = {f"{name}/{d}/{c}/1.png": IMAGE for name in sets for d in sets[name] for c in CLASSES}
    with pytest.raises(InputError, match="several data sets: PACS, mine"):
        open_catalog(write(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ({}, "nowhere", "does not exist"),
        ({}, ".", "holds nothing. Expected <domain>/<class>/<image>"),
        ({"1.png": IMAGE}, ".", "no labelled images .* holds 1.png"),
        ({"a/b/1.nii": IMAGE}, ".", "holds a/b/1.nii"),
        ({"a.zip": "<html>Quota exceeded</html>"}, "a.zip", "not a complete zip"),
        ({"a.tar.gz": "x"}, "a.tar.gz", "Unpack it"),
        ({"a.xls": "x"}, "a.xls", "Save it as CSV"),
    ],
)
def test_what_is_not_data_says_what_was_expected(tmp_path, files, data, message):
    with pytest.raises(InputError, match=message):
        open_catalog(write(tmp_path, files) / data)


def test_names_and_folders_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="edm-train download office_home"):
        open_catalog("Office-Home")
    write(tmp_path / "pacs", laid_out())
    assert open_catalog("pacs").location == str(tmp_path / "pacs")
    write(download_folder("pacs"), laid_out(rows=ROWS[:18]))
    downloaded = open_catalog("pacs")
    assert (downloaded.location, len(downloaded)) == ("pacs", 18)
    assert mentions(downloaded.problems, "./pacs")
    assert len(open_catalog("./pacs")) == len(ROWS)


def test_the_stamp_notices_a_swap_that_keeps_size_and_time(tmp_path):
    write(tmp_path, laid_out())
    before = open_catalog(tmp_path).files.stamp()
    assert open_catalog(tmp_path).files.stamp() == before
    path = tmp_path / "art/cat/0.png"
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # The clock may be coarse.
        path.write_bytes(path.read_bytes()[:-1] + b"x")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_catalog(tmp_path).files.stamp() != before


@pytest.mark.parametrize("name", ["../out.png", "/tmp/out.png", "a\\..\\..\\o.png", "C:/out.png"])
def test_a_zip_entry_that_points_outside_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="outside the archive"):
        open_catalog(write_zip(tmp_path / "a.zip", laid_out() | {name: IMAGE}))


def test_a_zip_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("edm_train.data.layouts.trees.FREE_EXPANSION_BYTES", 1000)
    assert len(open_catalog(write_zip(tmp_path / "a.zip", laid_out()))) == len(ROWS)
    with pytest.raises(InputError, match="limit of 100 times"):
        open_catalog(write_zip(tmp_path / "b.zip", {"a/b/1.png": bytes(1_000_000)}))


def test_a_zip_from_windows_and_a_damaged_entry(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as packed:
        for name, content in laid_out("{domain}\\{label}\\{name}").items():
            packed.writestr(name, content)
    assert contents(open_catalog(path)) == expected()
    first = picture(*ROWS[0])
    path.write_bytes(path.read_bytes().replace(first, first[::-1]))
    with pytest.raises(OSError, match="damaged in the archive"):
        open_catalog(path).files.read(0)


def test_open_images_takes_files_and_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(
        write(tmp_path, laid_out() | {"new/b.png": IMAGE, "new/c.nii": "", "one": IMAGE})
    )
    labelled = open_images([Path("photo")], "art")
    assert [row[1:] for row in contents(labelled)] == [row[1:] for row in expected(ROWS[9:18])]
    assert (labelled.domains, labelled.names[0]) == (("art",), "photo/cat/0.png")
    loose = open_images([Path("new"), Path("one"), Path("new/b.png")], "x")
    assert (loose.names, loose.label.tolist()) == (["new/b.png", "one"], [-1, -1])
    assert loose.problems == ("Left out 1 file of no known image type: c.nii.",)
    everything = open_images([Path()], "x")
    assert len(everything) == len(ROWS) + 1
    assert not set(everything.classes) & set(DOMAINS)
    (tmp_path / "empty").mkdir()
    for name, message in [("empty", "holds no images"), ("absent", "does not exist")]:
        with pytest.raises(InputError, match=message):
            open_images([Path(name)], "x")


@pytest.mark.parametrize(
    "pair",
    [("AB", "AB-"), ("AB+", "AB-"), ("ER PR+", "ER- PR+"), ("at 5", "at -5"), ("Rh", "Rh -")],
)
def test_signs_are_part_of_a_name(tmp_path, pair):
    write(tmp_path, {f"{d}/{c}/1.png": IMAGE for d, c in zip("aab", (*pair, pair[0]), strict=True)})
    assert open_catalog(tmp_path).classes == tuple(sorted(pair))


@pytest.mark.parametrize("name", ["_unlabeled", "no_label", "Not labelled", "to-label", "Unsorted"])
def test_a_folder_for_no_label_is_no_class(tmp_path, name):
    catalog = open_catalog(write(tmp_path, laid_out() | {f"art/{name}/1.png": IMAGE}))
    assert contents(catalog) == [("art", None, IMAGE), *expected()]
    assert open_images(tmp_path / "art").classes == CLASSES


def test_a_stored_run_finds_what_it_found_before(tmp_path):
    extra = ["art/cat-/1.png", "art/no_label/1.png", "art/cat/new.avif"]
    write(tmp_path, laid_out() | dict.fromkeys(extra, IMAGE))
    older = open_catalog(tmp_path, ReadOptions(rules=rules_of(2)))
    assert (older.classes, len(older)) == (("cat", "dog", "no_label", "train"), len(ROWS) + 2)
    newer = open_catalog(tmp_path)
    assert (newer.classes, len(newer)) == (("cat", "cat-", "dog", "train"), len(ROWS) + 3)


@pytest.mark.filterwarnings("ignore:.*is not Unicode")
@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("gbk", ("划痕", "正常", "裂纹")),
        ("cp932", ("不良品", "表面")),  # The second byte of 表 is a backslash.
        ("cp866", ("кот", "собака")),
        ("cp850", ("Größe", "Käfer")),
        ("utf-8", ("café", "狗")),
    ],
)
def test_a_zip_in_a_code_page(tmp_path, encoding, classes):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    files = {Unflagged(f"{d}/{c}/1.png"): IMAGE for d in "ab" for c in classes}
    path = write_zip(tmp_path / "a.zip", files)
    for given in None, encoding:
        catalog = open_catalog(path, ReadOptions(given))
        assert (catalog.classes, catalog.files.read(0)) == (classes, IMAGE)


def test_every_kind_of_input_keeps_its_order_and_every_image_gets_a_row(tmp_path, monkeypatch):
    files = {"z.png": IMAGE, "phone/a.HEIC": "", "phone/b.dng": IMAGE, "phone/notes.txt": ""}
    monkeypatch.chdir(write(tmp_path, files))
    write_zip(tmp_path / "more.zip", {"x/1.png": picture(1)})
    turned = Image.new("L", (4, 2), 7)
    turned.getexif()[ExifTags.Base.Orientation] = 6
    catalog = open_images(["z.png", turned, "phone", Path("more.zip")], every_file=True)
    assert catalog.names == ["z.png", "image 1", "phone/a.HEIC", "phone/b.dng", "more.zip/x/1.png"]
    assert (catalog.files.read(4), read_image(catalog, 1).size) == (picture(1), (2, 4))
    assert mentions(catalog.problems, "notes.txt")
    with pytest.raises(InputError, match="dng files are not read"):
        read_image(catalog, 3)
    assert len(open_images("phone")) == len(open_images(turned)) == 1
    with pytest.raises(InputError, match="not int"):
        open_images([3])


@pytest.mark.parametrize(
    ("domains", "given", "roles"),
    [
        ("train val test", {}, ("train", "test val")),
        ("a b Test_set", {"targets": ["b"]}, ("a", "b")),
        ("seg_train seg_test", {}, ("seg_train", "seg_test")),
        ("train val", {"sources": ["train", "val"]}, ("train val", "")),
        ("train val", {"keep_splits": True}, ("train val", "")),
        ("Valencia contest", {}, ("contest Valencia", "")),
    ],
)
@pytest.mark.filterwarnings("ignore:Did not train on")
def test_a_test_set_is_no_source_unless_named(tmp_path, domains, given, roles):
    write(tmp_path, {f"{d}/{c}/1.png": IMAGE for d in domains.split() for c in "xy"})
    chosen = choose_domains(open_catalog(tmp_path), **{"sources": ()} | given)
    assert tuple(map(" ".join, chosen)) == roles

import csv
import io
import random

import pytest

from edm_train import InputError, InputWarning
from edm_train.base import text
from edm_train.config.reading import ReadOptions
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import (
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

pytestmark = pytest.mark.filterwarnings("ignore:.*is not Unicode")
HEADER = "path,label,domain\n"


def opened(folder, manifest):
    images = {f"{name}.png": picture(name) for name in "abc"}
    return open_catalog(write(folder, images | {"m.csv": manifest}) / "m.csv")


@pytest.mark.parametrize("seed", range(30))
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, seed):
    rng = random.Random(seed)
    classes = rng.sample(["dog", "NA", "007", "a, b", "x;y", '5" nail', "café", "Größe", "#1"], 3)
    rows = [(d, c, f"{n}.png") for d in ("art", "real world") for c in classes for n in range(2)]
    write(tmp_path, laid_out(rows=rows))
    columns = rng.sample(["path", "label", "domain", "split", "note"], 5)
    separator, pad = rng.choice(",;\t|"), rng.choice(["", "", " "])
    table = []
    for d, c, n in rng.sample(rows, len(rows)):
        path = rng.choice(["", "./", f"{tmp_path}/"]) + f"{d}/{c}/{n}"
        cells = {"path": path.replace("/", rng.choice("/\\")), "label": c, "domain": d}
        cells |= {"split": rng.choice([str, str.upper])(split_of(n)), "note": "one,\ntwo;"}
        table += [[cells[column] + pad for column in columns], *rng.choice([[], [[]], [[""] * 5]])]
    saved = io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n"]), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    saved.write(rng.choice(["", f"sep={separator}{ending}", f"My images, 2024{ending}{ending}"]))
    writer = csv.writer(saved, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([[rng.choice([str, str.title])(column) + pad for column in columns], *table])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252", "mac_roman"])
    write(tmp_path, {"m.tsv": saved.getvalue().encode(encoding)})
    # One accented word is too little to tell the Mac's code page from Windows'.
    options = ReadOptions(encoding if encoding == "mac_roman" else None)
    catalog = open_catalog(tmp_path / "m.tsv", options)
    assert contents(catalog) == expected(rows)
    assert catalog.split.tolist() == ["val", "train"] * 6
    assert (catalog.problems, catalog.split_is_binding) == ((), True)


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("cp1250", "żółw"),
        ("cp1251", "кот"),
        ("cp932", "いぬ"),
        ("gb18030", "飞机"),
        ("utf-8", "é狗"),
    ],
)
def test_usual_code_pages(tmp_path, encoding, label):
    manifest = f"{HEADER}{label}/1.png,{label},art\n".encode(encoding)
    write(tmp_path, {f"{label}/1.png": picture(1), "m.csv": manifest})
    assert contents(open_catalog(tmp_path / "m.csv")) == [("art", label, picture(1))]


def test_a_guessed_code_page_is_named_and_can_be_corrected(tmp_path):
    manifest = f"{HEADER}a.png,café,d\n".encode("cp1252")
    with pytest.warns(InputWarning, match=r"it has café.*`encoding`"):
        assert opened(tmp_path, manifest).classes == ("café",)
    assert open_catalog(tmp_path / "m.csv", ReadOptions("cp1251")).classes == ("cafй",)
    for encoding, message in [("utf-8", "not utf-8 text at line 2"), ("ansi!", "Unknown encoding")]:
        with pytest.raises(InputError, match=message):
            open_catalog(tmp_path / "m.csv", ReadOptions(encoding))


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("stray", [b"caf\xe9,d\n", b"dog,d\xa0\n", b"dog\x92s,d\n"])
def test_a_stray_byte_splits_no_class(tmp_path, start, stray):
    with pytest.raises(InputError, match=r"at line 3|mixes UTF-8"):
        opened(tmp_path, start + f"{HEADER}a.png,café,d\nb.png,".encode() + stray)


def test_accents_composed_otherwise_on_disk(tmp_path):
    write(tmp_path, {"e\u0301.png": picture(1)})
    assert contents(opened(tmp_path, f"{HEADER}\u00e9.png,x,d")) == [("d", "x", picture(1))]


def test_a_folder_or_zip_that_needs_its_manifest_uses_it(tmp_path):
    files = laid_out("set/images/{domain}-{label}-{name}")
    files["set/m.csv"] = HEADER + "".join(f"images/{d}-{c}-{n},{c},{d}\n" for d, c, n in ROWS)
    for data in write(tmp_path / "a", files), write_zip(tmp_path / "a.zip", files):
        catalog = open_catalog(data)
        assert contents(catalog) == expected()
        assert (catalog.split, catalog.split_is_binding) == (None, False)


@pytest.mark.parametrize("blank", ["", "NA", "-1", "?"])
def test_an_unlabelled_domain_beside_numbers_from_pandas(tmp_path, blank):
    catalog = opened(tmp_path, f"{HEADER}a.png,1.0,s\nb.png,1,s\nc.png,{blank},t\n")
    assert (catalog.classes, catalog.label.tolist()) == (("1",), [0, 0, -1])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["3.000000e+00", "3", "n/a"], ("3",)),
        (["-1", "1", "1"], ("-1", "1")),
        (["Dog", "dog.", "Dog"], ("Dog",)),
        (["Dog", "dog ", "none"], ("Dog", "none")),
        (["1.10", "1.1", "01"], ("01", "1.1", "1.10")),
    ],
)
def test_which_labels_are_one_class(tmp_path, labels, classes):
    rows = "".join(f"{name}.png,{label},d\n" for name, label in zip("abc", labels, strict=True))
    assert opened(tmp_path, HEADER + rows).classes == classes


def test_repeated_rows_count_once_and_a_missing_image_fails_when_read(tmp_path):
    catalog = opened(tmp_path, f"{HEADER}a.png,x,d\n./a.png,x,d\n{HEADER}gone.png,x,d\n")
    assert catalog.names == ["a.png", "gone.png"]
    assert mentions(catalog.problems, "more than once", "a.png")
    with pytest.raises(FileNotFoundError):
        catalog.files.read(1)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("", "no column named path or label or domain"),
        (
            "path;label\na.png;x",
            "no column named domain. Its columns are path, label. Give `domain_col",
        ),
        ("path,label,Label,domain\na.png,x,y,d", "two columns named label"),
        (HEADER, "no rows"),
        (f"{HEADER}a.png,x,d\n\nb.png,x,y,d", "line 4, has more cells"),
        (f"{HEADER}a.png,#REF!,d", "line 2, has the spreadsheet error #REF!"),
        (f"{HEADER}a.png,x", "line 2, has no domain"),
        (f'{HEADER}a.png,x,"d\nb.png,x,d', "line 2.*quote"),
        ('path,label,domain,note\na.png,x,d,"oops\nb.png,x,d,', "line 2.*quote"),
        ("path,label,domain,split\na.png,x,d,trian", "line 2, has the split 'trian'"),
        (f"{HEADER}elsewhere/a.png,x,d", "relative to the manifest's folder"),
        (picture(1), r"not.* text"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, manifest, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, manifest)


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 20)
    with pytest.raises(InputError, match="limit of 20"):
        opened(tmp_path, f"{HEADER}a.png,x,d")

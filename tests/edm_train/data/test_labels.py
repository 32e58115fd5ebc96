import unicodedata

import numpy as np
import pytest

from edm_train import InputError, InputWarning
from edm_train.base.text import csv_text
from edm_train.data.labels import (
    BLANK,
    CANNOT_TELL,
    NONE_OF_THESE,
    distinct_names,
    labels_csv,
    read_labels,
)

NAMES = ["photo/dog/1.png", "site/a/1.png", "site/b/1.png", "site/b/café.png", "site/b/2.png"]
CLASSES = ("back_pack", "dog", "+ve")


@pytest.fixture
def read(tmp_path):
    def run(text, names=NAMES, classes=CLASSES, encoding="utf-8"):
        (tmp_path / "labels.csv").write_text(text, encoding, newline="")
        return read_labels(tmp_path / "labels.csv", names, classes).answers

    return run


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label\nsite/a/1.png,dog\nsite/b/café.png,back_pack\n", "utf-8"),
        ("Site 3\r\n\r\nClass;File name;Note\r\nDog ;a/1.png;?\r\nBack pack;café.png;", "utf-16"),
        ("path\tlabel\nC:\\data\\site\\A\\1.PNG\tDOG\n./site/b/café.png\tbackpack\n", "utf-8-sig"),
        (unicodedata.normalize("NFD", "path,label\n../a/1.png,dog\ncafé.png,back-pack"), "utf-8"),
        ("path,label\na/1.png,dog\npath,label\na/1.png,dog\ncafé.png,back_pack\n,\n", "utf-8"),
    ],
)
def test_a_table_is_read_as_people_save_it(read, recwarn, text, encoding):
    assert read(text, encoding=encoding) == {1: 1, 3: 0}
    assert not recwarn


def test_classes_that_spreadsheets_respell(read):
    assert read(csv_text(["path", "label"], [["-1.png", "+ve"]]), ["-1.png"]) == {0: 2}
    text = "path,label\na/1.png,7\nb/1.png,10.0\n2.png,None\n"
    assert read(text, classes=("007", "010", "none")) == {1: 0, 2: 1, 4: 2}
    assert read("path,label\n2.png,A\n", classes=("a", "A")) == {4: 1}


def test_a_moved_folder_is_followed_but_another_sites_labels_are_refused(read, tmp_path):
    old, new = tmp_path / "old/1.png", tmp_path / "new/1.png"
    for image in (old, new):
        image.parent.mkdir()
    new.write_text("one image")
    with pytest.warns(InputWarning, match=f"{old} was taken for {new}"):
        assert read(f"path,label\n{old},dog\n", [str(new)]) == {0: 1}
    old.write_text("another")
    with pytest.raises(InputError, match="another image of the same name"):
        read(f"path,label\n{old},dog\n", [str(new)])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2.png,dgo", "line 2: Unknown class 'dgo'. Did you mean dog"),
        ("2.png,1", "Unknown class '1'"),
        ("3.png,dog", "3.png is not among the images"),
        ("1.png,dog", "could be photo/dog/1.png or site/a/1.png"),
        ("2.png,dog\nb/2.png,+ve", r"line 3: b/2.png is labelled \+ve here and dog in .*line 2"),
        (",dog", "no path"),
        ("2.png,#REF!", "spreadsheet error"),
        ("2.png,", "no labels yet"),
    ],
)
def test_what_cannot_be_matched_is_named(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(f"path,label\n{rows}\n")


def test_blank_rows_are_kept_and_named_and_doubt_is_an_answer(read):
    rows = "a/1.png,\nb/1.png,Can't tell\n2.png,dog\ncafé.png,None of these\ngone.png\n"
    with pytest.warns(InputWarning, match=r"1 row: site/a/1.png \(.*line 2\)"):
        assert read(f"path,label\n{rows}") == {1: BLANK, 2: CANNOT_TELL, 4: 1, 3: NONE_OF_THESE}


def test_a_later_file_fills_a_blank_but_a_blank_erases_nothing(tmp_path, recwarn):
    (tmp_path / "a.csv").write_text("path,label\n2.png,\na/1.png,dog\n")
    (tmp_path / "b.csv").write_text("path,label\na/1.png,\n2.png,+ve\n")
    labels = read_labels([tmp_path / "a.csv", tmp_path / "b.csv"], NAMES, CLASSES)
    assert list(labels.answers.items()) == [(4, 2), (1, 1)]
    assert labels.where[4].endswith("b.csv, line 3")
    assert not recwarn


@pytest.mark.parametrize(
    "stored",
    [
        "/data/upload/3/0a1b2c3d-scan_1.png",
        "http://localhost:8080/data/upload/3/0a1b2c3d-scan_1.png",
        "/data/local-files/?d=site/scan%20%281%29.png",
        "s3://lab/site/scan (1).png",
    ],
)
def test_a_label_studio_export(read, recwarn, stored):
    text = f"annotation_id,annotator,choice,id,image,lead_time\n7,1,dog,7,{stored},2.5\n"
    assert read(text, ["/lab/site/scan 2.png", "/lab/site/scan (1).png"]) == {1: 1}
    assert not recwarn
    with pytest.raises(InputError, match="several values"):
        read(text.replace("dog", '"{""choices"": [""dog"", ""+ve""]}"'))


def test_a_sign_tells_classes_apart(read):
    assert read("path,label\n2.png,ab−\na/1.png,ab\n", classes=("AB", "AB-")) == {4: 1, 1: 0}
    with pytest.raises(InputError, match="Unknown class 'AB-'"):
        read("path,label\n2.png,AB-\n", classes=("AB", "O"))


def test_rows_that_share_a_path_are_labelled_apart(read):
    names = distinct_names(np.array(["1.png", "1.png", "2.png", ""])).tolist()
    assert names == ["1.png (row 0)", "1.png (row 1)", "2.png", "(row 3)"]
    text = labels_csv([(names[0], "dog"), (names[1], "back_pack"), (names[3], "dog")])
    assert read(text, names) == {0: 1, 1: 0, 3: 1}


def test_a_name_that_macos_decomposed_is_not_set_aside_as_absent(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("path,label\nsite/e\u0301.png,cat\nsite/gone.png,cat\n", encoding="utf-8")
    labels = read_labels(path, ["site/a.png", "site/\u00e9.png"], ["cat"], allows_absent=True)
    assert labels.answers == {1: 0}
    assert labels.absent == [("site/gone.png", "cat")]

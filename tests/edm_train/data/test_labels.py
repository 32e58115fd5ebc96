import unicodedata

import pytest

from edm_train.data.labels import read_labels
from edm_train.errors import InputError
from edm_train.text import csv_text

NAMES = ["photo/dog/1.png", "site/a/1.png", "site/b/1.png", "site/b/café.png", "site/b/2.png"]
CLASSES = ("back_pack", "dog", "+ve")


@pytest.fixture
def read(tmp_path):
    def run(text, names=NAMES, classes=CLASSES, encoding="utf-8"):
        (tmp_path / "labels.csv").write_text(text, encoding, newline="")
        return read_labels(tmp_path / "labels.csv", names, classes)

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
def test_a_table_is_read_as_people_save_it(read, capsys, text, encoding):
    assert read(text, encoding=encoding) == {1: 1, 3: 0}
    assert "Warning" not in capsys.readouterr().err


def test_blank_labels_are_skipped_and_counted(read, capsys):
    assert read("path,label\na/1.png,\nb/1.png,?\n2.png,dog\ngone.png\n") == {4: 1}
    assert "Skipped 3 rows" in capsys.readouterr().err


def test_classes_that_spreadsheets_respell(read):
    assert read(csv_text(["path", "label"], [["-1.png", "+ve"]]), ["-1.png"]) == {0: 2}
    text = "path,label\na/1.png,7\nb/1.png,10.0\n2.png,None\n"
    assert read(text, classes=("007", "010", "none")) == {1: 0, 2: 1, 4: 2}
    assert read("path,label\n2.png,A\n", classes=("a", "A")) == {4: 1}


def test_a_moved_folder_is_followed_but_another_sites_labels_are_refused(read, tmp_path, capsys):
    old, new = tmp_path / "old/1.png", tmp_path / "new/1.png"
    for image in (old, new):
        image.parent.mkdir()
    new.write_text("one image")
    assert read(f"path,label\n{old},dog\n", [str(new)]) == {0: 1}
    assert f"{old} was taken for {new}" in capsys.readouterr().err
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
        ("2.png,dog\nb/2.png,+ve", r"line 3: b/2.png is labelled \+ve here and dog above"),
        (",dog", "no path"),
        ("2.png,#REF!", "spreadsheet error"),
        ("2.png,", "no labels yet"),
    ],
)
def test_what_cannot_be_matched_is_named(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(f"path,label\n{rows}\n")

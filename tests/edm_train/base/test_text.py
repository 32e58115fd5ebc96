import csv
import io

import pytest

from edm_train.base import text
from edm_train.base.errors import InputError
from edm_train.base.text import csv_text, read_text


@pytest.mark.filterwarnings("ignore:.*is not Unicode")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_usual_encodings_and_line_ends(tmp_path, encoding, ending):
    path = tmp_path / "run.toml"
    path.write_bytes(f'data = "café"{ending}steps = 3{ending}'.encode(encoding))
    assert read_text(path) == 'data = "café"\nsteps = 3\n'


@pytest.mark.parametrize("last", ["é", "狗", "a+AGE-b", "~{ab~}", "\x1b(B", "\x1b(Bé", "\ufffd"])
def test_unicode_is_exact_and_gets_no_note(tmp_path, recwarn, last):
    written = "plain\n" * 5_000 + last
    (tmp_path / "a").write_bytes(written.encode())
    assert read_text(tmp_path / "a") == written
    assert not recwarn


def test_empty_missing_binary_and_oversized_files(tmp_path, monkeypatch):
    path = tmp_path / "a"
    with pytest.raises(InputError, match="No such file"):
        read_text(path)
    path.touch()
    assert read_text(path) == ""
    path.write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"not.* text"):
        read_text(path)
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 255)
    with pytest.raises(InputError, match="limit of 255"):
        read_text(path)


def test_names_cannot_run_as_formulas_and_numbers_stay_numbers():
    names = ["=1+1", "+a", "-a", "@a", "\t=1", " =1"]
    written = csv_text(["=name", "value"], [*([name, -0.5] for name in names), ['a,"b"\r=1', 2]])
    assert list(csv.reader(io.StringIO(written))) == [
        ["'=name", "value"],
        *([f"'{name}", "-0.5"] for name in names),
        ['a,"b"\r=1', "2"],
    ]

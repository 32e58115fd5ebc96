import datetime
import io
import zipfile

import openpyxl
import pytest

from edm_train import InputError
from edm_train.config.formats import rules_of
from edm_train.config.reading import ReadOptions
from edm_train.data.labels import CANNOT_TELL, read_labels
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.layouts.workbook import workbook_sheet
from tests.edm_train.data.samples import ROWS, contents, laid_out, picture, write, write_zip

HEADER = ["path", "label", "domain"]
IMAGES = {f"images/{number}.png": picture(*row) for number, row in enumerate(ROWS)}
TABLE = [HEADER, *([path, row[1], row[0]] for path, row in zip(IMAGES, ROWS, strict=True))]
EXPECTED = sorted((*row[:2], picture(*row)) for row in ROWS)


def book(edit=lambda sheet: None, **sheets):
    """`edit` changes the last sheet."""
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(sheet)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def cells(encoded):
    sheet = workbook_sheet(encoded, "a.xlsx")
    return [sheet.column(at).tolist() for at in range(sheet.cells.shape[1])]


@pytest.mark.parametrize("data", ["table.xlsx", ".", "all.zip"])
def test_a_table_is_found_among_notes_and_under_a_title(tmp_path, data):
    shifted = [["Images of March"], [], *([None, *row] for row in TABLE)]
    encoded = book(notes=[["Ask Ann"]], legend=[["id", "class"], [1, "cat"]], images=shifted)
    files = IMAGES | {"table.xlsx": encoded, "~$table.xlsx": "Excel has it open"}
    write_zip(tmp_path / "all.zip", files) if data == "all.zip" else write(tmp_path, files)
    catalog = open_catalog(tmp_path / data)
    assert (sorted(contents(catalog)), catalog.problems) == (EXPECTED, ())


def test_a_run_from_before_workbooks_were_read_still_goes_by_its_folders(tmp_path):
    swapped = [HEADER, *([f"{d}/{c}/{n}", n, d] for d, c, n in ROWS)]
    write(tmp_path, laid_out() | {"table.xlsx": book(images=swapped)})
    assert open_catalog(tmp_path).classes == ("0.png", "1.png", "2.png")
    assert sorted(contents(open_catalog(tmp_path, ReadOptions(rules=rules_of(3))))) == EXPECTED


def test_typed_cells_are_read_as_they_are_shown():
    def pad(sheet):
        sheet["A2"].number_format = "000"

    rows = [HEADER, [7, 3.0, datetime.datetime(2024, 3, 1)], [8, True, 1.5], ["009", "NA", " x "]]
    assert cells(book(pad, a=rows)) == [
        ["007", "8", "009"],
        ["3", "TRUE", "NA"],
        ["2024-03-01", "1.5", "x"],
    ]


def test_merged_and_filtered_rows_count_and_formatting_costs_nothing():
    def edit(sheet):
        sheet.merge_cells("B2:B3")
        sheet.row_dimensions[3].hidden = True
        sheet["XFD1048576"].number_format = "0"

    rows = [HEADER[:2], ["1.png", "dog"], ["2.png"], ["3.png"]]
    assert cells(book(edit, a=rows)) == [["1.png", "2.png", "3.png"], ["dog", "dog", ""]]


def test_a_formula_gives_its_saved_result():
    original = zipfile.ZipFile(io.BytesIO(book(a=[HEADER[:2], ["1.png", "=1"], ["2.png", "=2"]])))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as saved:
        for name in original.namelist():
            text = (
                original.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            )
            text = text.replace("><f>1</f><v>", ' t="str"><f>1</f><v>dog')
            saved.writestr(name, text.replace("><f>2</f>", ' t="str"><f>2</f>'))
    assert cells(file.getvalue())[1] == ["dog", ""]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [HEADER, ["1.png", "=D2", "x"]]}, "sheet 'a', row 2, has a formula with no result"),
        ({"a": [HEADER, [], ["1.png", "#REF!", "x"]]}, "row 3, has the spreadsheet error #REF!"),
        ({"a": TABLE, "b": [["path"], ["1.png"]]}, "several sheets: a, b"),
        ({"a": []}, "is empty"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(sheets, message):
    with pytest.raises(InputError, match=message):
        cells(book(**sheets))


def test_a_hidden_sheet_is_not_read():
    encoded = book(lambda sheet: setattr(sheet, "sheet_state", "hidden"), new=TABLE[:2], old=TABLE)
    assert cells(encoded) == [["images/0.png"], ["cat"], ["art"]]


@pytest.mark.parametrize("name", ["check.xlsx", "renamed.csv"])
def test_labels_come_from_a_workbook(tmp_path, name):
    rows = [["Path", "Label", "Notes"], ["/site/é.png", 7, "=A2"], ["/site/2.png", "?"]]
    write(tmp_path, {name: book(check=rows)})
    labels = read_labels(tmp_path / name, ["site/2.png", "site/é.png"], ["006", "007"])
    assert labels.answers == {1: 1, 0: CANNOT_TELL}
    assert labels.where[0].endswith("sheet 'check', row 3")


@pytest.mark.parametrize(
    "content", [b"\xd0\xcf\x11\xe0" + bytes(600), book(a=TABLE)[:900]], ids=["old", "cut"]
)
def test_an_old_or_damaged_workbook_gets_the_right_remedy(tmp_path, content):
    with pytest.raises(InputError, match=r"Save it as CSV or \.xlsx"):
        read_labels(write(tmp_path, {"a.xls": content}) / "a.xls", ["1.png"], ["dog"])

import io
import sys

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from edm_train import Config, InputError, fit, predict
from edm_train.config.formats import rules_of
from edm_train.config.reading import ReadOptions
from edm_train.data.images import dicom
from edm_train.data.images.decode import Scale, decode
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import file_digest
from edm_train.data.layouts.discover import open_catalog
from edm_train.run import onnx_input
from edm_train.run.export import reading
from edm_train.run.folder import RunFolder
from tests.edm_train.data.samples import laid_out, write, write_zip

SECRETS = {"PatientName": "Roe^Janet", "InstitutionName": "Saint Elsewhere"}
CT = {"RescaleSlope": 2, "RescaleIntercept": -1000}
WINDOW = {"WindowCenter": [128, 0], "WindowWidth": [256, 2]}
"""The first shows 0 to 255 as they are."""


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return [dataset]


def scan(values, kind="MONOCHROME2", bits=12, dtype=np.uint16, compression=None, **fields):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(np.array(values, dtype), kind, bits)
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2.3"
    dataset.update(SECRETS | fields)
    if compression:
        dataset.compress(compression)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def lookup(first, table):
    (dataset,) = item()
    dataset.add_new("LUTDescriptor", "US", [len(table), first, 16])
    dataset.add_new("LUTData", "OW", np.array(table, "<u2").tobytes())
    return [dataset]


ENHANCED = item(PixelValueTransformationSequence=item(**CT), FrameVOILUTSequence=item(**WINDOW))
SLICE = [[0, 500, 550, 4000]]
GREYS = {
    "rescaled, then windowed": (scan(SLICE, **CT, **WINDOW), [0, 0, 100, 255]),
    "inverted last": (scan(SLICE, "MONOCHROME1", **CT, **WINDOW), [255, 255, 155, 0]),
    "inverted once": (scan([[0, 4095]], "MONOCHROME1", PresentationLUTShape="INVERSE"), [255, 0]),
    "by its stated bits": (scan([[0, 341, 1023]], bits=10), [0, 85, 255]),
    "empty window": (scan([[0, 1365]], WindowCenter="", WindowWidth=""), [0, 85]),
    "signed": (scan([[-900, 60, 900]], dtype=np.int16, bits=16, **WINDOW), [0, 60, 255]),
    "bytes": (scan([[3, 200]], bits=8, dtype=np.uint8), [3, 200]),
    "few bits": (scan([[5, 15]], bits=4, dtype=np.uint8), [85, 255]),
    "compressed": (scan(SLICE, compression=uid.RLELossless, **CT, **WINDOW), [0, 0, 100, 255]),
    "enhanced": (scan(SLICE, SharedFunctionalGroupsSequence=ENHANCED), [0, 0, 100, 255]),
    "lookup": (scan([[0, 6, 9]], VOILUTSequence=lookup(5, [0, 257 * 40, 65535])), [0, 40, 255]),
    "no preamble": (scan(SLICE, **CT, **WINDOW)[132:], [0, 0, 100, 255]),
}


@pytest.mark.parametrize("name", GREYS)
def test_grey_is_shown_as_the_standard_says_and_so_is_its_stripped_copy(name):
    encoded, expected = GREYS[name]
    copy = dicom.stripped(encoded, file_digest(encoded))
    for file in encoded, copy:
        assert np.asarray(decode(file))[0].tolist() == [[value] * 3 for value in expected]
    assert file_digest(copy) == file_digest(encoded)
    assert b"Janet" in encoded and b"Janet" not in copy


def test_colour_in_each_form():
    palette = {}
    for colour, value in ("Red", 255), ("Green", 0), ("Blue", 0):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = bytes([0, 0, value, value])
    for values, kind, fields in (
        ([[[255, 0, 0]]], "RGB", WINDOW),
        ([[[76, 85, 255]]], "YBR_FULL", {}),
        ([[1]], "PALETTE COLOR", palette),
    ):
        pixel = decode(scan(values, kind, 8, np.uint8, **fields)).getpixel((0, 0))
        assert pixel == pytest.approx((255, 0, 0), abs=1), kind


def test_a_pixel_range_is_in_rescaled_units_and_replaces_the_window():
    with pytest.raises(InputError, match=r"from -1000 to 7000.*pixel_range"):
        decode(scan(SLICE, **CT))
    for encoded in scan(SLICE, **CT), scan(SLICE, **CT, **WINDOW):
        assert np.asarray(decode(encoded, Scale((-100, 410))))[0, :, 0].tolist() == [
            0,
            50,
            100,
            255,
        ]


def test_a_volume_is_refused_and_the_recipe_refuses_every_file():
    with pytest.raises(InputError, match="volume or video of 5 frames"):
        decode(scan(np.zeros((5, 3, 3))))
    for encoded, _ in GREYS.values():
        with pytest.raises((ValueError, OSError), match=r"DICOM|cannot identify"):
            onnx_input.read(encoded, reading(Preprocessing(16, depths=())))


def hospital(suffix=".dcm"):
    """Three sites with eight patients each, who each have four scans."""
    rng = np.random.default_rng(0)
    files = {}
    for site in "abc":
        for number in range(32):
            label, level = ("clear", 1200) if number % 8 < 4 else ("lesion", 2800)
            values = rng.normal(level, 300, (16, 16)).clip(0, 4095)
            patient = f"MRN{site}{number // 4}"
            files[f"{site}/{label}/{number:02}{suffix}"] = scan(values, PatientID=patient)
    return files


@pytest.mark.parametrize("suffix", [".DCM", "", ".840.1"])
def test_patients_are_groups_however_the_files_are_named(tmp_path, suffix):
    files = hospital(suffix)
    table = "path,label,domain\n" + "".join(f"{n},{n.split('/')[1]},{n[0]}\n" for n in files)
    write(tmp_path, files | {"a/clear/README": "Not a scan"})
    for data in (
        write_zip(tmp_path / "a.zip", files),
        write(tmp_path, {"t.txt": table}) / "t.txt",
        tmp_path,
    ):
        catalog = open_catalog(data)
        assert len(catalog) == 96
        assert np.array_equal(catalog.group[::4].repeat(4), catalog.group)
        assert len(set(catalog.group)) == 24


def test_the_user_may_name_other_groups_or_none(tmp_path):
    write(tmp_path, hospital())
    assert set(open_catalog(tmp_path, ReadOptions(group_column="folder")).group) == {
        "clear",
        "lesion",
    }
    assert open_catalog(tmp_path, ReadOptions(group_column="none")).group is None


def test_an_erased_id_does_not_join_all_patients():
    files = [scan([[0]], PatientID="Anonymous", StudyInstanceUID=f"1.{n}") for n in (1, 1, 2)]
    first, again, other = map(dicom.pseudonym, files)
    assert first == again != other


def test_a_pseudonym_never_changes_since_runs_store_it():
    assert dicom.pseudonym(scan([[0]], PatientID="abc")) == "patient-ba7816bf8f01cfea"


def test_a_run_from_before_dicom_was_read_finds_the_same_images(tmp_path):
    write(tmp_path, laid_out() | {"art/cat/9.dcm": scan([[0]]), "art/cat/IM1": scan([[0]])})
    assert len(open_catalog(tmp_path, ReadOptions(rules=rules_of(3)))) == len(laid_out())


def test_without_pydicom_the_extra_is_named(tmp_path, monkeypatch):
    write(tmp_path, hospital())
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"edm-dg\[dicom\]"):
        open_catalog(tmp_path)


def test_a_run_keeps_patients_apart_and_holds_no_header_field(tmp_path):
    files = hospital()
    site = {name[2:].replace("/", "-"): files.pop(name) for name in list(files) if name[0] == "c"}
    site["returning.dcm"] = scan(np.arange(256).reshape(16, 16) * 16, PatientID="MRNa0")
    write(tmp_path / "site", site | {"../labels.csv": "path,label\nclear-00.dcm,clear\n"})
    config = Config(
        data=write(tmp_path / "data", files),
        target=str(tmp_path / "site"),
        labels=[str(tmp_path / "labels.csv")],
        preset="demo",
        image_size=16,
        steps=2,
        device="cpu",
    )
    fit(config, tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    table = folder.image_table(folder.description())
    trained = set(table.group[table.has_use("train", "taught")])
    assert not trained & set(table.group[table.has_use("val", "test")])
    assert table.has_use("test").sum() == 28

    (kept,) = folder.labelled.iterdir()
    both = predict(folder.path, [kept, tmp_path / "site/clear-00.dcm"])
    assert both["confidence"][0] == both["confidence"][1]
    assert not any("MRN" in group for group in table.group)
    for file in filter(lambda path: path.is_file(), folder.path.rglob("*")):
        assert not any(word in file.read_bytes() for word in (b"Janet", b"Elsewhere", b"MRNc"))

    # A later round trains on the stripped copy, once the original has gone.
    (tmp_path / "site/clear-00.dcm").unlink()
    fit(config.replace(from_run=str(folder.path), labels=[]), tmp_path / "next")
    assert (tmp_path / "next/labelled" / kept.name).read_bytes() == kept.read_bytes()

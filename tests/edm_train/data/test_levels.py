import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from edm_train import InputError
from edm_train.data.audit import audit
from edm_train.data.images.decode import Scale, decode
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore
from edm_train.data.layouts.discover import open_catalog, open_images
from tests.edm_train.data.samples import laid_out, mentions, write
from tests.edm_train.data.test_decode import saved

TWELVE = np.array([[0, 819, 2457, 4095]])
SHOWN = [0, 51, 153, 255]


def grey(values, dtype, kind="TIFF"):
    return saved(Image.fromarray(np.asarray(values, dtype)), kind)


def tiff(values, order="<", **options):
    tifffile.imwrite(file := io.BytesIO(), values, byteorder=order, **options)
    return file.getvalue()


def colour_png(values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", values.shape[1], 1, 16, 2, 0, 0, 0)
    pixels = zlib.compress(b"\0" + values.astype(">u2").tobytes())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [b"IHDR" + header, b"IDAT" + pixels, b"IEND"])
    )


COLOUR = np.stack([TWELVE, TWELVE * 0, TWELVE], axis=2).astype("u2")
FORMS = {
    "png": (grey(TWELVE, "u2", "PNG"), (0, 4095)),
    "pgm": (b"P5 4 1 4095 " + TWELVE.astype(">u2").tobytes(), (0, 4095)),
    "int16": (tiff((TWELVE - 1024).astype("i2")), (-1024, 3071)),
    "int32": (grey(TWELVE - 1024, "i4"), (-1024, 3071)),
    "float32": (grey(TWELVE / 4095 * 2 - 1, "f4"), (-1, 1)),
    "float64": (tiff(TWELVE / 4095 * 255), (0, 255)),
    "clipped": (grey([[-3000, 20, 60, 3000]], "i4"), (0, 100)),
    "missing": (grey([[np.nan, 0.2, 0.6, np.inf]], "f4"), None),
    "colour png": (colour_png(COLOUR), (0, 4095)),
    "colour tiff": (tiff(COLOUR), (0, 4095)),
    "big-endian colour": (tiff(COLOUR, ">"), (0, 4095)),
    "compressed colour": (tiff(COLOUR, ">", compression="lzw"), (0, 4095)),
    "12 bits by default": (grey(TWELVE, "u2", "PNG"), None),
    "12-bit colour by default": (colour_png(COLOUR), None),
    "12-bit colour ppm": (b"P6 4 1 65535 " + COLOUR.astype(">u2").tobytes(), None),
    "16 bits by default": (grey([SHOWN] * np.array(257), "u2"), None),
    "float colour": (tiff((COLOUR / 4095).astype("f4"), photometric="rgb"), None),
    "planes": (tiff(COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), None),
    "channels": (tiff(np.stack([TWELVE] * 2).astype("u2"), imagej=True), None),
    "bands": (tiff(COLOUR, photometric="minisblack", planarconfig="contig"), None),
    "white is zero": (tiff((4095 - TWELVE).astype("u2"), photometric="miniswhite"), None),
    "packed": (tiff(TWELVE.astype("u2"), bitspersample=12), None),
    "signed bytes": (tiff((np.array([SHOWN]) - 128).astype("i1")), (-128, 127)),
    "8 bits": (grey([SHOWN], "u1"), (0, 4095)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_range_becomes_black_to_white(form):
    encoded, pixel_range = FORMS[form]
    assert np.asarray(decode(encoded, Scale(pixel_range)))[0, :, 0].tolist() == SHOWN


@pytest.mark.parametrize(
    ("encoded", "reason"),
    [
        (FORMS["int16"][0], "from -1024 to 3071.*`pixel_range`"),
        (FORMS["float64"][0], "from 0 to 255.*`pixel_range`"),
        (tiff(np.zeros((3, 5, 6), "u1"), photometric="minisblack"), "3 pages"),
        (tiff(np.zeros((2, 5, 6), "u2"), imagej=True, metadata={"axes": "ZYX"}), "2 pages"),
        (tiff(np.zeros((5, 5, 6), "u2"), imagej=True, metadata={"axes": "CYX"}), "5 channels"),
        (tiff(np.zeros((5, 6, 4), "u1"), photometric="rgb", extrasamples=[0]), "4 channels"),
    ],
    ids=["signed", "float", "pages", "slices", "channels", "infrared"],
)
def test_a_whole_file_is_not_called_damaged(encoded, reason):
    with pytest.raises(InputError, match=reason) as raised:
        decode(encoded)
    assert "damaged" not in str(raised.value)


def test_a_range_without_deep_images_is_questioned(tmp_path):
    found = audit(open_catalog(write(tmp_path, laid_out())), pixel_range=(0, 100))
    assert mentions(found.problems, "changes nothing")


def test_a_preview_page_is_not_a_stack_and_a_stored_run_keeps_its_pixels():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(TWELVE.astype("u2"))
        writer.write(np.zeros((1, 3), "u1"), subfiletype=1)
    assert np.asarray(decode(file.getvalue()))[0, :, 0].tolist() == SHOWN
    stack = tiff(np.stack([TWELVE, 0 * TWELVE]).astype("u2"), photometric="minisblack")
    assert np.asarray(decode(stack, Scale(depths=None)))[0, :, 0].tolist() == [0, 3, 10, 16]


def deep(*peaks):
    return [grey([[0, peak]], "u2", "PNG") for peak in peaks]


@pytest.fixture
def measured(tmp_path):
    """The store of a new run whose domains hold these images."""

    def build(**domains):
        files = {f"{d}/x/{n}.png": encoded for d in domains for n, encoded in enumerate(domains[d])}
        catalog = open_catalog(write(tmp_path / "data", files))
        return ImageStore(catalog, Preprocessing(2, depths=())).measured()

    return build


def peaks(store):
    store.check_levels()
    return store.views(np.arange(len(store.catalog))).max(axis=(1, 2, 3)).tolist()


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
def test_a_run_reads_each_domain_at_its_depth_and_dark_images_stay_dark(measured, tmp_path, white):
    images = deep(white // 51, white, white)
    store = measured(a=[grey([[0, 255]], "u1", "PNG")], b=images)
    assert peaks(store) == [255, 5, 255, 255]
    alone = open_images(write(tmp_path, {"alone.png": deep(white // 5)[0]}) / "alone.png")
    with pytest.warns(match="sliver"):
        assert peaks(ImageStore(alone, store.preprocessing)) == [51]


@pytest.mark.parametrize("trained", [[grey([[0, 255]], "u1", "PNG")], deep(4095), deep(65535)])
@pytest.mark.parametrize(
    ("site", "shown"),
    [
        ((2457, 4095), [153, 255]),
        ((39321, 65535), [153, 255]),
        ((600, 1023), "sliver"),
        ((9000, 16383), "sliver"),
        ((3000, 60000), "12 and 16 bits"),
    ],
)
def test_a_new_site_is_read_rightly_or_refused(measured, tmp_path, trained, site, shown):
    run = measured(a=trained, b=trained).preprocessing
    folder = write(
        tmp_path / "site", {f"{n}.png": encoded for n, encoded in enumerate(deep(*site))}
    )
    store = ImageStore(open_images(folder), run)
    if isinstance(shown, list):
        assert peaks(store) == shown
    else:
        with pytest.raises(InputError, match=f"{shown}.*`pixel_range`"):
            peaks(store)


def test_a_domain_that_may_be_dark_or_of_fewer_bits_stops_a_new_run(measured, tmp_path):
    with pytest.raises(InputError, match="images of b use a sliver"):
        measured(a=deep(100, 60000, 60000), b=deep(4000, 4095))
    assert mentions(audit(open_catalog(tmp_path / "data")).problems, "images of b use a sliver")

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from edm_train.data.audit import audit
from edm_train.data.decode import decode
from edm_train.data.discover import open_catalog
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.models.preprocessing import Preprocessing
from tests.edm_train.data.samples import laid_out, mentions, write
from tests.edm_train.data.test_decode import saved

TWELVE = np.array([[0, 819, 2457, 4095]])
SHOWN = [0, 51, 153, 255]


def grey(values, dtype, kind="TIFF"):
    return saved(Image.fromarray(np.asarray(values, dtype)), kind)


def tiff(values, order="<", deflate=False):
    """Pillow cannot write most deep kinds."""
    pixels = values.astype(values.dtype.newbyteorder(order)).tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    bands = values.shape[2] if values.ndim == 3 else 1
    tags = {256: values.shape[1], 257: len(values), 258: 8 * values.itemsize}
    tags |= {259: 8 if deflate else 1, 262: 1 if bands == 1 else 2, 273: 8 + 2 + 12 * 9 + 4}
    tags |= {277: bands, 279: len(pixels), 339: "_uif".index(values.dtype.kind)}
    fields = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + fields + bytes(4) + pixels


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
    "compressed colour": (tiff(COLOUR, ">", deflate=True), (0, 4095)),
    "8 bits": (grey([SHOWN], "u1"), (0, 4095)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_range_becomes_black_to_white(form):
    assert np.asarray(decode(*FORMS[form]))[0, :, 0].tolist() == SHOWN


@pytest.mark.parametrize(
    ("encoded", "reason"),
    [
        (FORMS["int16"][0], "from -1024 to 3071.*--pixel-range"),
        (FORMS["float64"][0], "from 0 to 255.*--pixel-range"),
        (tiff(COLOUR.astype("f4")), "float colour"),
    ],
    ids=["signed", "float", "float colour"],
)
def test_a_whole_file_is_not_called_damaged(encoded, reason):
    with pytest.raises(InputError, match=reason) as raised:
        decode(encoded)
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("form", ["png", "colour png"])
def test_one_faint_domain_is_named_until_its_range_is_given(tmp_path, monkeypatch, form):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    files = laid_out() | {f"scan/cat/{n}.png": FORMS[form][0] for n in range(5)}
    files["scan/cat/saturated.png"] = files["full/cat/0.png"] = grey([[0, 65535]], "u2", "PNG")
    catalog = open_catalog(write(tmp_path / "data", files))
    row = np.array([catalog.names.index("scan/cat/0.png")])
    plain = ImageStore(catalog, Preprocessing(4))
    assert mentions(plain.range_problems(), "images of scan use a sliver", "--pixel-range")
    assert plain.range_problems()[0] in audit(catalog).problems
    assert plain.views(row).max() <= 16
    for cache_gb in 0, 1:
        store = ImageStore(catalog, Preprocessing(4, pixel_range=(0, 4095)), cache_gb=cache_gb)
        assert store.views(row)[0, 0, :, 0].tolist() == SHOWN
        assert store.picture(row[0])[0, :, 0].tolist() == SHOWN
        assert store.range_problems() == []
    assert mentions(audit(catalog, pixel_range=(5000, 60000)).problems, "scan use a sliver")


def test_a_range_without_deep_images_is_questioned(tmp_path):
    found = audit(open_catalog(write(tmp_path, laid_out())), pixel_range=(0, 100))
    assert mentions(found.problems, "changes nothing")

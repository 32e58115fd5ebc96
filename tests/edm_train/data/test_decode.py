import io
import random
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from edm_train import InputError
from edm_train.data.images.decode import decode

WHITE = (255, 255, 255)


def saved(image, kind, **options):
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()


def filled(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("image", "kind", "options", "colour"),
    [
        (filled("L", 90), "JPEG", {}, (90, 90, 90)),
        (filled("1", 1), "PNG", {}, WHITE),
        (filled("RGB", (9, 99, 199)).quantize(), "GIF", {}, (9, 99, 199)),
        (filled("RGB", (9, 99, 199)).quantize(), "PNG", {"transparency": 0}, WHITE),
        (filled("RGB", (9, 99, 199)), "WEBP", {"lossless": True}, (9, 99, 199)),
        (filled("RGB", (9, 99, 199)), "BMP", {}, (9, 99, 199)),
        (filled("RGBA", (0, 0, 0, 0)), "PNG", {}, WHITE),
        (filled("RGBA", (255, 0, 0, 128)), "PNG", {}, (255, 127, 127)),
        (filled("LA", (0, 0)), "PNG", {}, WHITE),
        (filled("CMYK", (0, 255, 255, 0)), "JPEG", {}, (255, 0, 0)),
        (filled("I;16", 100 * 257), "PNG", {}, (100, 100, 100)),
        (filled("I;16", 100 * 257), "PNG", {"transparency": 100 * 257}, WHITE),
        (filled("I;16", 100 * 257), "PPM", {}, (100, 100, 100)),
        (filled("I;16B", 100 * 257), "TIFF", {}, (100, 100, 100)),
        (filled("L", 90), "AVIF", {"quality": 100}, (90, 90, 90)),
        (filled("RGB", (9, 99, 199)).quantize(), "TIFF", {}, (9, 99, 199)),
        (filled("CMYK", (0, 255, 255, 0)), "TIFF", {}, (255, 0, 0)),
        (filled("RGBA", (255, 0, 0, 128)), "TIFF", {"compression": "tiff_lzw"}, (255, 127, 127)),
        (filled("LA", (0, 0)), "TIFF", {}, WHITE),
        (filled("1", 1), "TIFF", {"compression": "group4"}, WHITE),
        (filled("F", 0.2), "TIFF", {}, (51, 51, 51)),
    ],
)
def test_each_mode_gives_the_colour_that_a_viewer_shows(image, kind, options, colour):
    decoded = decode(saved(image, kind, **options))
    assert decoded.mode == "RGB"
    assert decoded.getpixel((3, 3)) == colour


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation(kind):
    sideways = Image.new("RGB", (32, 16))
    sideways.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = decode(saved(sideways, kind, exif=exif))
    assert upright.size == (16, 32)
    assert upright.getpixel((8, 4))[0] > 240 > 15 > upright.getpixel((8, 28))[0]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_lose_the_picture(kind):
    assert decode(saved(filled("RGB", WHITE), kind, exif=b"Exif\0\0nonsense")).size == (8, 8)


def noise(kind):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    return saved(Image.fromarray(pixels), kind)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_half_a_file_is_refused(kind):
    whole = noise(kind)
    with pytest.raises(InputError, match="truncated"):
        decode(whole[: len(whole) * 3 // 4])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
def test_damage_gives_a_picture_or_a_reason(kind):
    rng, whole, outcomes = random.Random(0), noise(kind), set()
    for _ in range(50):
        damaged = bytearray(whole)
        damaged[rng.choice([*range(6), *range(20, 60)])] = rng.randrange(256)
        try:
            outcomes.add(decode(bytes(damaged)).mode)
        except InputError:
            outcomes.add("refused")
    assert "refused" in outcomes
    assert outcomes <= {"RGB", "refused"}


@pytest.mark.parametrize(("encoded", "reason"), [(b"", "empty"), (b"<html>", "not an image")])
def test_what_is_no_image(encoded, reason):
    with pytest.raises(InputError, match=reason):
        decode(encoded)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_the_pixel_limit_is_applied_to_the_header(side):
    small = saved(filled("L", 0), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    with pytest.raises(InputError, match="150,000,000 pixels"):
        decode(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


def test_heic_is_read_with_its_extra_and_names_it_otherwise(monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(filled("L", 90)).save(file := io.BytesIO(), quality=-1)
    assert decode(file.getvalue()).getpixel((3, 3)) == (90, 90, 90)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"edm-dg\[heic\]"):
        decode(file.getvalue())

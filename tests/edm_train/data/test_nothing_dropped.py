"""No file, part of a file or folder is left out without a word."""

import io
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

from edm_train.data.images.decode import Scale, UndecodableError, decode
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import picture, write

RNG = np.random.default_rng(0)
COLOURS = RNG.integers(256, size=(24, 24, 3), dtype=np.uint8)
STORED = Scale(refuses_partial_reads=False)
FOLDERS = {f"{d}/{c}/1.png": picture(d, c) for d in ("north", "south") for c in ("cat", "dog")}


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_band(low, high):
    return np.dstack([COLOURS, RNG.integers(low, high, (24, 24), dtype=np.uint8)])


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("TIFF", 0, 12), ("TIFF", 0, 1), ("TIFF", 90, 256), ("PNG", 0, 12), ("WEBP", 1, 12)],
)
def test_a_band_of_data_is_not_taken_for_alpha(kind, low, high):
    encoded = saved(Image.fromarray(with_band(low, high)), kind)
    with pytest.raises(UndecodableError, match="infrared"):
        decode(encoded)
    assert np.asarray(decode(encoded, STORED)).mean() > COLOURS.mean() + 20


def test_a_deep_band_of_data_is_not_taken_for_alpha():
    tifffile.imwrite(
        file := io.BytesIO(), with_band(30, 200).astype(np.uint16) * 16, photometric="rgb"
    )
    with pytest.raises(UndecodableError, match="infrared"):
        decode(file.getvalue())


def test_a_tiffs_mask_is_still_transparency():
    bands = with_band(255, 256)
    bands[:18, :, 3], bands[18, :, 3] = 0, 100
    pixels = np.asarray(decode(saved(Image.fromarray(bands), "TIFF")))
    assert (pixels[:18] == 255).all() and np.array_equal(pixels[19:], COLOURS[19:])


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_not_read_as_its_first_frame(kind):
    frames = [Image.fromarray(COLOURS), Image.fromarray(255 - COLOURS)]
    encoded = saved(frames[0], kind, save_all=True, append_images=frames[1:])
    with pytest.raises(UndecodableError, match="animation"):
        decode(encoded)
    assert decode(encoded, STORED).size == (24, 24)


@pytest.mark.parametrize("name", ["east.zip", "north/dogs.tar", "north/clip.mp4", "slide.svs"])
def test_a_file_that_may_hold_images_is_named_wherever_it_lies(name, tmp_path):
    write(tmp_path, FOLDERS | {name: b"x", "README.md": b"x"})
    (problem,) = open_catalog(tmp_path).problems
    assert name in problem and "README" not in problem


def test_a_link_to_a_missing_domain_is_named(tmp_path):
    write(tmp_path, FOLDERS)
    (tmp_path / "east").symlink_to(tmp_path / "unmounted")
    assert open_catalog(tmp_path).problems == ("Left out east, a link that leads nowhere.",)


def test_a_zips_shadowed_entry_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name, content in [*FOLDERS.items(), ("./north/cat/1.png", picture(7))]:
            archive.writestr(zipfile.ZipInfo(name), content)
    (problem,) = open_catalog(tmp_path / "data.zip").problems
    assert "north/cat/1.png" in problem

"""The usual augmentation must keep what tells the classes apart."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edm_train import InputWarning, fit
from edm_train.augment.basic import draw_boxes
from edm_train.data.images.copies import thumbnail
from edm_train.data.images.mirrors import mirrored_classes


def boxes(shape, squeezed):
    return draw_boxes(np.tile(shape, (2000, 1)), 0.7, np.random.default_rng(0), squeezed)


@pytest.mark.parametrize("side", [5, 32, 227, 256])
def test_squeezing_changes_no_crop_of_a_square(side):
    assert np.array_equal(boxes((side, side), True), boxes((side, side), False))


@pytest.mark.parametrize("shape", [(100, 200), (400, 100), (100, 3000)])
def test_a_long_picture_is_cropped_as_its_squeezed_square_is(shape):
    shares = boxes(shape, True) / np.tile(shape, 2)
    assert shares.mean(axis=0) == pytest.approx(
        boxes((200, 200), True).mean(axis=0) / 200, abs=0.01
    )


def background(rng, size):
    return Image.fromarray(rng.integers(40, 110, (size[1], size[0], 3), dtype=np.uint8))


def arrow(direction, rng):
    """A triangle at any place, which points left, right, up or down."""
    picture = background(rng, (32, 32))
    along = {"left": -1, "right": 1, "up": -1j, "down": 1j}[direction]
    corners = complex(*rng.integers(9, 23, 2)) + along * np.array([7, -6 + 6j, -6 - 6j])
    ImageDraw.Draw(picture).polygon([(c.real, c.imag) for c in corners], "white")
    return picture


def write(folder, classes, draw):
    rng = np.random.default_rng(0)
    for domain, label in [(domain, label) for domain in "ab" for label in classes]:
        (folder / domain / label).mkdir(parents=True)
        for index in range(30):
            draw(label, rng).save(folder / domain / label / f"{index}.png")
    return folder


def test_a_class_at_the_edge_of_a_wide_picture_is_learnt(tmp_path):
    def draw(label, rng):
        picture = background(rng, (96, 32))
        if label == "marked":
            left = int(rng.choice([0, 86]))
            picture.paste("red", (left, 4, left + 10, 28))
        return picture

    data = write(tmp_path / "data", ("marked", "clear"), draw)
    assert fit(data, tmp_path / "run", target="b", preset="demo", steps=80).target_accuracy > 0.9


@pytest.mark.parametrize(
    ("classes", "pairs"),
    [(("up", "left", "down", "right"), [(1, 3)]), (("up", "down"), []), (("up", "left"), [])],
)
@pytest.mark.parametrize("seed", range(3))
def test_only_classes_that_swap_are_mirror_images(classes, pairs, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(24 * len(classes)) % len(classes)
    thumbnails = np.stack([thumbnail(arrow(classes[label], rng)) for label in labels])
    assert mirrored_classes(thumbnails, labels) == pairs


def test_mirrored_classes_are_trained_without_flips(tmp_path):
    data = write(tmp_path / "data", ("left", "right"), arrow)
    settings = {"target": "b", "preset": "demo", "steps": 100, "near_copies": False}
    with pytest.warns(InputWarning, match="`flip=0`: left and right"):
        model = fit(data, tmp_path / "run", **settings)
    assert model.target_accuracy > 0.9
    recorded = json.loads((model.folder / "config.json").read_text())
    assert recorded["mirrored_classes"] == [["left", "right"]]

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from edm_train.data.images.copies import copy_sets, has_copy, thumbnail

RNG = np.random.default_rng(0)


def picture():
    blobs = Image.fromarray(RNG.integers(30, 220, (8, 8, 3), dtype=np.uint8))
    return blobs.resize((96, 96), Image.Resampling.BICUBIC)


def noisy(image, deviation):
    pixels = np.asarray(image) + RNG.normal(0, deviation, (image.height, image.width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def thumbnails(images):
    return np.stack([*map(thumbnail, images)])


PICTURES = [picture() for _ in range(60)]
CHANGES = {
    "resized": lambda image: image.resize((50, 70)),
    "recompressed": recompressed,
    "cropped": lambda image: image.crop((4, 1, 93, 91)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.85),
    "noisy": lambda image: noisy(image, 4),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_image_is_a_copy_of_its_original_alone(change):
    changed = thumbnails(map(change, PICTURES[:30]))
    assert has_copy(changed, thumbnails(PICTURES[15:])).tolist() == [False] * 15 + [True] * 15
    sets = copy_sets(np.concatenate([changed, thumbnails(PICTURES)]))
    assert (sets[:30] == sets[30:60]).all() and len(set(sets)) == 60


def test_a_copy_is_found_among_a_few_images():
    sets = copy_sets(thumbnails([recompressed(PICTURES[0]), *PICTURES[:3]]))
    assert sets[0] == sets[1] and len(set(sets)) == 3


def test_a_long_burst_is_one_set():
    burst = [noisy(PICTURES[0], 3) for _ in range(50)]
    sets = copy_sets(thumbnails([*burst, *(picture() for _ in range(400))]))
    assert (len(set(sets[:50])), len(set(sets))) == (1, 401)


def test_parts_from_one_production_line_are_not_copies():
    parts = thumbnails(Image.blend(PICTURES[0], other, 0.03) for other in PICTURES[1:])
    assert len(set(copy_sets(parts))) == 59
    assert not has_copy(parts[:20], parts[20:]).any()


def test_blank_images_are_not_copies():
    blank = [Image.new("RGB", (9, 9), (grey,) * 3) for grey in (0, 100, 101)]
    assert len(set(copy_sets(thumbnails([*blank, *PICTURES])))) == 63


def test_a_recoloured_image_stays_with_its_original_but_is_new_to_a_model():
    stained = thumbnails([Image.blend(PICTURES[0], Image.new("RGB", (96, 96), "blue"), 0.3)])
    sets = copy_sets(np.concatenate([stained, thumbnails(PICTURES)]))
    assert sets[0] == sets[1] and not has_copy(stained, thumbnails(PICTURES)).any()


def test_copies_are_found_among_thousands():
    known = thumbnails([*PICTURES, *(picture() for _ in range(3000))])
    assert has_copy(thumbnails(map(recompressed, PICTURES)), known).all()

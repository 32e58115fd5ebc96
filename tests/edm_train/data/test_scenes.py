"""Leaving out what a run has seen must not change what a score is about."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edm_train import InputError, InputWarning
from edm_train.config.formats import Rules, rules_of
from edm_train.data.audit import audit
from edm_train.data.catalog import Entry, Found, assemble
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore
from edm_train.data.layouts.trees import InMemory
from edm_train.data.partition import Task
from edm_train.data.run_data import split_data

TASK = Task(("a", "b"), ("old",), ("new",), split="random", split_seed=0, val_fraction=0.2)


def catalog_of(images):
    """From rows of (domain, class, picture), and perhaps a group."""
    files, entries = InMemory(), []
    for domain, label, picture, *group in images:
        path = f"{domain}/{len(entries):04}.png"
        picture.save(file := io.BytesIO(), "PNG")
        files[path] = file.getvalue()
        entries.append(Entry(path, domain, label, "", *group))
    return assemble(Found("drawn", entries), files, "drawn")


def split(images, rules=Rules()):  # noqa: B008
    return split_data(
        TASK, ImageStore(catalog_of(images), Preprocessing(4), cache_gb=0), rules=rules
    )


def scene(rng):
    coarse = Image.fromarray(rng.integers(40, 215, (8, 8, 3), dtype=np.uint8))
    return coarse.resize((64, 64), Image.Resampling.BICUBIC)


def shot(view, rng, has_animal=False):
    pixels = np.asarray(view) * rng.uniform(0.85, 1.05) + rng.normal(0, 3, (64, 64, 3))
    if has_animal:
        top, left = rng.integers(6, 38, 2)
        pixels[top : top + 14, left : left + 20] = 120, 80, 40
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def unrelated(domain, count, rng):
    return [(domain, "ab"[index % 2], scene(rng)) for index in range(count)]


def resized(images):
    return [("new", label, picture.resize((50, 50))) for _, label, picture in images]


def cameras(count, old_empty, new_empty):
    """Class a has an animal, and b is empty. The new month has no labels."""
    rng = np.random.default_rng(0)
    images = []
    for view in [scene(rng) for _ in range(count)]:
        images += [("old", "a", shot(view, rng, has_animal=True)) for _ in range(8)]
        images += [("old", "b", shot(view, rng)) for _ in range(old_empty)]
        images += [("new", "", shot(view, rng)) for _ in range(new_empty)]
    return images


@pytest.mark.parametrize(("old_empty", "new_empty"), [(6, 20), (1, 20), (10, 1)])
def test_new_frames_of_fixed_cameras_are_scored(old_empty, new_empty):
    images = cameras(12, old_empty, new_empty)
    with pytest.warns(InputWarning, match="new pictures of scenes"):
        assert len(split(images).test[0]) == 12 * new_empty
    assert len(split(images, rules_of(3)).test[0]) < 3 * new_empty


def test_every_frame_of_a_held_out_scene_is_validated_on():
    data = split([*cameras(12, 10, 0), *unrelated("new", 4, np.random.default_rng(1))])
    assert "copy" not in data.table.use
    assert 10 <= np.sum(data.sources.val[0].labels == 1) <= 40


def test_one_cameras_empty_frames_reach_both_splits():
    rng = np.random.default_rng(1)
    others = [("old", "a", scene(rng)) for _ in range(200)]
    data = split([*cameras(1, 20, 0), *others, *unrelated("new", 4, rng)])
    assert np.sum(data.sources.val[0].labels == 1) == 4


@pytest.mark.parametrize("seed", range(3))
def test_plain_shapes_are_scored(seed):
    rng = np.random.default_rng(seed)
    images = []
    for domain, label in [(d, c) for d in ("old", "new") for c in "ab" for _ in range(100)]:
        picture = Image.new("RGB", (64, 64), (int(rng.integers(200, 230)),) * 3)
        corner, side = rng.integers(4, 30, 2), rng.integers(16, 30)
        draw = ImageDraw.Draw(picture)
        (draw.ellipse if label == "a" else draw.rectangle)([*corner, *corner + side], "black")
        images.append((domain, label, picture))
    with pytest.warns(InputWarning, match="new pictures"):
        assert len(split(images).test[0]) >= 190  # A few are, by chance, all but the same picture.
    assert len(split(images, rules_of(3)).test[0]) < 100


def test_look_alikes_with_different_labels_are_different_pictures():
    rng = np.random.default_rng(0)
    old = unrelated("old", 40, rng)
    scratched = [("new", "b", shot(picture, rng)) for _, label, picture in old if label == "a"]
    with pytest.warns(InputWarning, match="new pictures"):
        assert len(split([*old, *scratched]).test[0]) == 20


def test_turned_copies_are_no_scene():
    rng = np.random.default_rng(0)
    old = unrelated("old", 60, rng)
    turned = [("old", "a", old[0][2].transpose(way)) for way in Image.Transpose]
    data = split([*old, *turned, *resized(old[:1]), *unrelated("new", 9, rng)])
    assert (len(data.test[0]), len(data.targets[0].copies)) == (9, 1)


def test_leaving_out_much_of_a_target_or_most_of_a_class_stops():
    rng = np.random.default_rng(0)
    old, new = unrelated("old", 40, rng), unrelated("new", 20, rng)
    assert len(split([*old, *new, *resized(old[:6])]).test[0]) == 20
    with pytest.raises(InputError, match=r"20 of the 40 images of new.*near_copies=False"):
        split([*old, *new, *resized(old[:20])])
    with pytest.raises(InputError, match="6 of the 46 images"):
        split([*old, *unrelated("new", 80, rng)[1::2], *resized(old[:12:2])])


def test_check_calls_a_scene_a_scene():
    problems = " ".join(audit(catalog_of(cameras(12, 6, 6)), ["new"]).problems)
    assert "different pictures of one scene" in problems and "leaves them out" not in problems


def patients(old_names, new_names):
    rng = np.random.default_rng(0)
    return [
        (domain, label, scene(rng), name)
        for domain, names in (("old", old_names), ("new", new_names))
        for name in names
        for label in "ab"
    ]


@pytest.mark.parametrize("pattern", ["{}", "P{:03}"])
def test_sites_that_count_their_patients_from_one_are_scored_whole(pattern):
    images = patients(map(pattern.format, range(1, 9)), map(pattern.format, range(1, 11)))
    with pytest.warns(InputWarning, match="count their groups from the start"):
        assert len(split(images).test[0]) == 20
    assert len(split(images, rules_of(3)).test[0]) == 4
    assert "16 images of new" in audit(catalog_of(images), ["new"]).problems[0]


@pytest.mark.parametrize(("old", "new"), [("123456", "123456"), ("ABCDEF", "CDEFGH")])
def test_groups_that_may_be_the_same_and_fill_a_target_stop(old, new):
    images = patients(old, new)
    with pytest.raises(InputError, match="groups that a source has too"):
        split(images)
    assert "`fit` would stop" in audit(catalog_of(images), ["new"]).problems[0]


def test_a_patient_who_visits_two_sites_is_left_out():
    images = patients("135789", ["1", "2", "4", "6", "10", "11"])
    assert len(split(images).test[0]) == 10
    assert audit(catalog_of(images), ["new"]).problem_codes == ["shared_groups"]

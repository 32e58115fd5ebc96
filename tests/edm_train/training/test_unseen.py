"""An image that was trained on, or a copy of one, is never scored as unseen."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edm_train import InputError, fit, load_checkpoint
from edm_train.data.partition import LABELLED_TARGET

SETTINGS = {"preset": "demo", "image_size": 16, "batch_size": 2, "steps": 1, "device": "cpu"}


@pytest.fixture
def data(tmp_path):
    """Three domains of 20 unrelated pictures, with no two of one name."""
    rng = np.random.default_rng(0)
    for domain in ("north", "south", "site"):
        for index in range(20):
            folder = tmp_path / "data" / domain / ("cat", "dog")[index % 2]
            folder.mkdir(parents=True, exist_ok=True)
            blobs = Image.fromarray(rng.integers(30, 220, (6, 6, 3), dtype=np.uint8))
            blobs.resize((64, 64)).save(folder / f"{domain}{index}.png")
    return tmp_path / "data"


def save_near_copy(file, folder):
    folder.mkdir(parents=True, exist_ok=True)
    Image.open(file).crop((1, 2, 63, 64)).resize((50, 50)).save(folder / f"{file.stem}.jpg")


def splits_by(keys, images):
    found = defaultdict(list)
    for key, split in zip(keys, images.use, strict=True):
        found[key].append(split)
    return {tuple(sorted(splits)) for splits in found.values()}


def stems(images):
    return [Path(path).name.partition(".")[0] for path in images.path]


def write_table(data, **columns):
    rows = [["path", "label", "domain", *columns]]
    for file in sorted(data.rglob("*.*g")):
        cells = (str(value(file)) for value in columns.values())
        rows.append([str(file), file.parent.name, file.parts[-3], *cells])
    (table := data.parent / "table.csv").write_text("\n".join(map(",".join, rows)))
    return table


def write_labels(path, files):
    path.write_text("\n".join(["path,label", *(f"{file},{file.parent.name}" for file in files)]))
    return path


def test_copies_stay_on_one_side_across_domains_and_count_once(data, tmp_path):
    for file in [*data.glob("north/*/*")]:
        shutil.copy(file, file.with_suffix(".again.png"))
        save_near_copy(file, data / "south" / file.parent.name)
    model = fit(data, tmp_path / "run", target="site", **SETTINGS)
    images = model.images.take(np.char.startswith(stems(model.images), "north"))
    assert splits_by(stems(images), images) == {("train",) * 3, ("copy", "val", "val")}
    scores = model.evaluate()
    assert (scores.val_accuracy, scores.domains["north"].images) == (model.val_accuracy, 4)


def test_roboflows_rotated_variants_stay_with_their_original(data, tmp_path):
    for number, file in enumerate([*data.glob("north/*/*")]):
        for angle in 0, 20, 40:
            name = f"{file.stem}.rf.{100 * number + angle:032x}.png"
            Image.open(file).rotate(angle).save(file.with_name(name))
        file.unlink()
    model = fit(data, tmp_path / "run", target="site", **SETTINGS)
    images = model.images.take(model.images.domain == "north")
    assert splits_by(stems(images), images) == {("train",) * 3, ("copy", "copy", "val")}


def test_a_tables_split_cannot_validate_on_a_copy_of_a_training_image(data, tmp_path):
    save_near_copy(data / "north/cat/north0.png", data / "north/cat")
    table = write_table(
        data, split=lambda f: "val" if f.suffix == ".jpg" or "h1" in f.stem else "train"
    )
    images = fit(table, tmp_path / "run", target="site", **SETTINGS).images
    assert [Path(path).name for path in images.path[images.use == "copy"]] == ["north0.jpg"]


def test_a_run_keeps_its_split_unless_the_tables_changes(data, tmp_path, monkeypatch):
    save_near_copy(data / "north/cat/north0.png", data / "north/cat")
    table = write_table(
        data, split=lambda f: "val" if f.suffix == ".jpg" or "h1" in f.stem else "train"
    )
    fit(table, tmp_path / "run", target="site", **SETTINGS)
    # As on a machine whose rounding makes that copy none.
    monkeypatch.setattr(
        "edm_train.data.run_data.copy_sets", lambda thumbnails: np.arange(len(thumbnails))
    )
    assert "copy" in fit(table, tmp_path / "run", target="site", **SETTINGS).images.use
    table.write_text(
        table.read_text().replace("north2.png,cat,north,train", "north2.png,cat,north,val")
    )
    with pytest.raises(InputError, match="split of north"):
        fit(table, tmp_path / "run", target="site", **SETTINGS)


def test_a_targets_copies_are_left_out_and_counted_everywhere(data, tmp_path):
    files = sorted(data.glob("north/cat/*"))
    for file in files[:4]:
        shutil.copy(file, data / "site/cat")
    for file in files[4:]:
        save_near_copy(file, data / "site/cat")
    model = fit(data, tmp_path / "run", target="site", **SETTINGS)
    for score in (model.target_scores["site"], model.evaluate().domains["site"]):
        assert (score.images, score.copies) == (20, 10)
    loaded = model.load_data(target=shutil.copytree(data / "site", tmp_path / "later"))
    assert (len(loaded.test[0]), len(loaded.targets[0].copies)) == (20, 10)
    strict = fit(data, tmp_path / "strict", target="site", near_copies=False, **SETTINGS)
    assert strict.target_scores["site"].copies == 4 and not strict.images.thumbnail.any()


def test_the_split_does_not_depend_on_the_target(data, tmp_path):
    save_near_copy(data / "north/cat/north0.png", data / "site/cat")
    with_site = fit(data, tmp_path / "a", target="site", **SETTINGS).images
    without = fit(data, tmp_path / "b", sources=["north", "south"], **SETTINGS).images
    assert with_site.use[:40].tolist() == without.use.tolist()
    assert with_site.digest[:40].tolist() == without.digest.tolist()


def test_a_patient_stays_on_one_side_and_is_not_scored_in_a_target(data, tmp_path):
    table = write_table(data, patient=patient_of)
    model = fit(table, tmp_path / "run", target="site", group_column="patient", **SETTINGS)
    sources = model.images.take(model.images.domain != "site")
    assert splits_by(sources.group, sources) == {("train",) * 4, ("val",) * 4}
    assert (model.target_scores["site"].images, model.evaluate().domains["site"].copies) == (16, 4)
    with pytest.raises(InputError, match="groups"):
        fit(table, tmp_path / "other", target="site", group_column="domain", **SETTINGS)


def test_a_later_run_validates_on_nothing_that_an_earlier_one_trained_on(data, tmp_path):
    first = fit(data, tmp_path / "first", sources=["north", "south"], **SETTINGS)
    trained = first.images.digest[first.images.use == "train"]
    (data / "south").rename(away := tmp_path / "away")
    second = fit(
        data, tmp_path / "second", from_run=first.folder, sources="north", split_seed=1, steps=1
    )
    assert not np.isin(second.images.digest[second.images.use == "val"], trained).any()
    third = fit(
        out=tmp_path / "third", from_run=second.folder, target=away, sources="north", steps=1
    )
    assert (third.target_scores["away"].images, third.target_scores["away"].copies) == (0, 20)


def test_labels_accumulate_even_when_their_files_and_folder_are_gone(data, tmp_path):
    (data / "site").rename(site := tmp_path / "site")
    files, frozen = sorted(site.glob("*/*"))[::2], SETTINGS | {"frozen": True}
    first = fit(data, tmp_path / "first", target=site, **frozen)
    one = [write_labels(tmp_path / f"{at}.csv", files[at : at + 2]) for at in (0, 2)]
    second = fit(from_run=first.folder, labels=one, out=tmp_path / "second")
    assert (second.target_labels, second.target_scores["site"].images) == (4, 16)
    for file in (*one, *files[:3]):
        file.unlink()
    save_near_copy(files[3], files[3].parent)
    shutil.rmtree(first.folder)
    two = write_labels(tmp_path / "two.csv", files[4:7])
    site.rename(moved := tmp_path / "moved")
    third = fit(from_run=second.folder, labels=two, target=moved, out=tmp_path / "third")
    shutil.rmtree(second.folder)
    assert (third.teaching.labels, third.teaching.new_labels) == (7, 3)
    score = third.target_scores["moved"]
    assert (score.images, score.copies, len(third.load_data().sources.taught)) == (13, 1, 7)
    shutil.rmtree(third.folder / "labelled")
    with pytest.raises(InputError, match="taught 3 images"):
        fit(from_run=third.folder, out=tmp_path / "fourth")


def test_a_later_label_corrects_an_earlier_one(data, tmp_path, edm_train):
    labels = write_labels(tmp_path / "labels.csv", [data / "site/cat/site0.png"])
    fit(data, tmp_path / "first", target="site", labels=labels, frozen=True, **SETTINGS)
    labels.write_text("path,label\nsite0.png,dog")
    words = "fit", "--from", tmp_path / "first", "--labels", labels, "--out", tmp_path / "second"
    assert "edm-theory label --ckpt" in edm_train(*words)
    assert [*load_checkpoint(tmp_path / "second").task.target_labels.values()] == ["dog"]


def patient_of(file):
    """Four images each. The site's first four are of a patient whom the north saw too."""
    domain, index = file.parts[-3], int(file.stem.lstrip("northsuie"))
    return "north0" if (domain, index // 4) == ("site", 0) else f"{domain}{index // 4}"


def test_a_patients_folder_is_known_in_a_separate_target(data, tmp_path):
    for file in [*data.glob("*/*/*")]:
        (folder := file.parent / patient_of(file)).mkdir(exist_ok=True)
        file.rename(folder / file.name)
    (data / "site").rename(site := tmp_path / "site")
    model = fit(data, tmp_path / "run", target=site, group_column="folder", **SETTINGS)
    for score in model.target_scores["site"], model.evaluate(site).domains["site"]:
        assert (score.scored_images, score.copies) == (16, 4)
    (new,) = model.load_data(target=shutil.copytree(site, tmp_path / "new")).targets
    assert len(new.copies) == 4


def test_groups_and_the_target_follow_data_that_moves_or_is_copied(data, tmp_path):
    table = write_table(data, patient=patient_of)
    first = fit(table, tmp_path / "first", target="site", group_column="patient", **SETTINGS)
    copy = shutil.copy(table, tmp_path / "copy.csv")
    copied = fit(copy, tmp_path / "copied", from_run=first, target="site", steps=1)
    table.unlink()
    moved = fit(copy, tmp_path / "moved", from_run=first, steps=1)
    for model in copied, moved:
        assert (model.target_scores["site"].images, model.target_scores["site"].copies) == (16, 4)


def test_a_run_that_is_given_as_weights_brings_its_record(data, tmp_path):
    first = fit(data, tmp_path / "first", target="site", **SETTINGS)
    second = fit(data, tmp_path / "second", target="north", weights=first.path, **SETTINGS)
    assert (second.target_scores["north"].images, second.target_scores["north"].copies) == (0, 20)


def test_a_bare_name_in_a_file_of_labels_means_the_targets_image(data, tmp_path):
    for file in [*data.glob("*/*/*")]:
        file.rename(file.with_name(file.name.lstrip("northsuie")))
    (labels := tmp_path / "labels.csv").write_text(
        "image,choice\n/data/upload/1/0a1b2c3d-1.png,dog"
    )
    images = fit(data, tmp_path / "run", target="site", labels=labels, **SETTINGS).images
    assert images.path[images.domain == LABELLED_TARGET].tolist() == ["site/dog/1.png"]


def test_evaluate_takes_other_spellings_of_a_class_and_a_table_without_domains(data, tmp_path):
    (data / "site").rename(site := tmp_path / "site")
    model = fit(data, tmp_path / "run", **SETTINGS)
    (site / "cat").rename(site / "Cat")
    archive = shutil.make_archive(tmp_path / "site", "zip", site)
    for form in archive, write_labels(site / "labels.csv", site.glob("*/*")):
        assert model.evaluate(form).domains["site"].scored_images == 20

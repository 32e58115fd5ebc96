"""`Model`, as `fit` and `load_checkpoint` return it."""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from edm_train import InputError, fit, load_checkpoint


@pytest.fixture(scope="module")
def model(stripes, tmp_path_factory):
    settings = {"preset": "demo", "image_size": 16, "batch_size": 4, "steps": 40, "device": "cpu"}
    return fit(stripes, target="night", out=tmp_path_factory.mktemp("run"), **settings)


@pytest.fixture(scope="module")
def run(model):
    return model.folder


def test_fit_and_load_checkpoint_give_the_same_model(model, run):
    loaded, images = load_checkpoint(run / "best.safetensors", "cpu"), torch.randn(2, 3, 16, 16)
    assert torch.equal(loaded.network(images), model.network(images))
    assert (loaded.classes, loaded.targets) == (("across", "checked", "down"), ("night",))
    assert loaded.table().accuracy.tolist() == [model.val_accuracy, model.target_accuracy]
    assert repr(loaded) == str(model) and len(str(model)) < 200


def test_predict_and_evaluate_agree_with_the_result(model, stripes):
    answers, scores = model.predict(stripes / "night"), model.evaluate()
    right = answers.label == [Path(path).parent.name for path in answers.path]
    assert right.mean() == scores.target_accuracy == model.target_accuracy > 0.6
    assert scores.val_accuracy == model.val_accuracy == model.result.val_accuracy


def test_the_record_names_every_image(model, stripes):
    images = model.images
    assert [(images.use == split).sum() for split in ("train", "val", "test")] == [72, 18, 30]
    for row in (0, 80, 119):
        file = stripes / images.path[row]
        assert hashlib.sha256(file.read_bytes()).hexdigest()[:32] == images.digest[row]
        assert file.parts[-3:-1] == (images.domain[row], images.class_names()[row])


def test_the_recorded_split_outlasts_changes_to_the_data(model, stripes, tmp_path):
    def held_out(data):
        digests = data.store.digests
        return [digests[part.rows].tolist() for part in data.sources.val]

    moved = shutil.copytree(stripes, tmp_path / "moved")
    (moved / "dusk").rename(moved / "evening")
    (moved / model.images.path[model.images.use == "train"][0]).unlink()
    data = model.load_data(moved)
    assert held_out(data) == held_out(model.load_data())
    assert [len(part) for part in data.sources.train] == [23, 24, 24] and len(data.caveats) == 1
    shutil.rmtree(moved / "dawn")
    with pytest.raises(InputError, match="dawn"):
        model.load_data(moved)


def test_a_checkpoint_alone_still_knows_its_split(model, run, demo_run, tmp_path):
    shutil.copy(run / "best.safetensors", tmp_path)
    shutil.copy(demo_run / "images.npz", tmp_path)  # Another run's is ignored.
    alone = load_checkpoint(tmp_path)
    assert dict(zip(alone.images.digest, alone.images.use, strict=True)) == dict(
        zip(model.images.digest, model.images.use, strict=True)
    )
    with pytest.raises(InputError, match=r"result\.json"):
        _ = alone.target_accuracy


def test_a_damaged_record_is_refused(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "images.npz").write_bytes((run / "images.npz").read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        load_checkpoint(copy).evaluate()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a readable checkpoint"),
        (lambda data: data[: len(data) // 2], "not a readable checkpoint"),
        (lambda data: data[:-4] + b"oops", "checksum"),
        (lambda data: data.replace(b"across", b"acrose"), "checksum"),
    ],
)
def test_a_damaged_checkpoint_is_refused(run, refusal, tmp_path, damage, cause):
    (tmp_path / "best.safetensors").write_bytes(damage((run / "best.safetensors").read_bytes()))
    assert cause in refusal("evaluate", "--ckpt", tmp_path)


def test_missing_foreign_and_newer_files_say_so(run, refusal, tmp_path):
    assert "no checkpoint" in refusal("evaluate", "--ckpt", tmp_path)
    best, file = run / "best.safetensors", tmp_path / "other.safetensors"
    save_file(load_file(best), file)
    assert "EDM did not write it" in refusal("evaluate", "--ckpt", file)
    with safe_open(best, "pt") as stored:
        save_file(load_file(best), file, stored.metadata() | {"format_version": "99"})
    assert "newer release" in refusal("evaluate", "--ckpt", file)

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from edm_train import InputError, fit, from_checkpoint, load_checkpoint, write_features
from edm_train.features.file import from_features
from edm_train.features.folds import pooled_style
from edm_train.features.models import from_model
from edm_train.frozen.encoder import FrozenEncoder
from edm_train.models.networks import Classifier


@pytest.fixture(scope="module")
def run(tmp_path_factory, write_stripes, quick):
    root = tmp_path_factory.mktemp("features")
    fit(quick.replace(data=write_stripes(root / "data", images=15)), root / "run")
    return root / "run"


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """How many images each forward pass takes, starting from an empty cache."""
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    sizes, features = [], Classifier.features
    monkeypatch.setattr(Classifier, "features", lambda m, x: sizes.append(len(x)) or features(m, x))
    return sizes


def test_the_file_holds_what_the_network_gives(edm_train, run, tmp_path):
    flags = "--synthetic", 3, "--repeats", 2, "--curves", "edm"
    edm_train("features", "--ckpt", run, "--out", tmp_path / "F.npz", *flags)
    stored, subject = np.load(tmp_path / "F.npz"), from_checkpoint(run)
    real = stored["role"] != "synthetic"
    assert (real.sum(), (~real).sum()) == (180, 2 * 3 * 2 * 4)
    assert set(stored["domain"][stored["role"] == "target"]) == {"night"}
    assert not (stored["split"][~real] == "train").any()
    with torch.no_grad():
        logits = load_checkpoint(run).network(subject.images(np.arange(180)))
    assert stored["logits"][real] == pytest.approx(logits.numpy(), abs=1e-4)


def test_an_ensembles_head_gives_its_logits(quick, tmp_path):
    fit(quick.replace(method="erm-ensemble", steps=4), tmp_path)
    subject, rows = from_checkpoint(tmp_path), np.array([99, 3, 50, 3])
    with torch.no_grad():
        logits = subject.network(subject.images(rows))
    assert subject.head.weight.ndim == 3
    assert subject.column("logits", rows) == pytest.approx(logits.numpy(), abs=1e-4)


def test_restyling_moves_training_images_exactly_to_the_style(run):
    subject, style = from_checkpoint(run), np.array([1.0, 0, -1, 0.5, 1, 2])
    rows = subject.training(subject.sources[1])
    images = subject.restyled_images(rows, np.tile(style, (len(rows), 1)))
    own = torch.cat([images.mean((2, 3)), images.std((2, 3), correction=0)], dim=1)
    assert pooled_style(own.numpy()) == pytest.approx(style, abs=1e-4)


def test_a_second_command_repeats_no_forward_pass(edm_train, run, passes, tmp_path):
    command = "features", "--ckpt", run, "--out", tmp_path / "F.npz", "--synthetic", 1
    edm_train(*command)
    first, count = dict(np.load(tmp_path / "F.npz")), len(passes)
    edm_train(*command)
    assert len(passes) == count > 0

    for entry in (tmp_path / "cache" / "features").iterdir():
        damaged = bytearray(entry.read_bytes())
        damaged[len(damaged) * 2 // 3] ^= 1
        entry.write_bytes(damaged)
    edm_train(*command)
    assert len(passes) > count
    assert np.array_equal(np.load(tmp_path / "F.npz")["features"], first["features"])


def test_new_weights_images_or_styles_are_never_served_old_features(run, passes, tmp_path):
    config = load_checkpoint(run).config
    data = shutil.copytree(config.data, tmp_path / "data")

    def measure(ckpt, **changes):
        subject = from_checkpoint(ckpt, data=data)
        restyled = subject.restyled_folds("edm", subject.design.updated(synthetic=1, **changes), 0)
        return subject.column("features", subject.rows("night")), restyled

    target, restyled = measure(run)
    assert not np.allclose(measure(run, eta=0.5)[1], restyled)
    fit(config.replace(seed=1), tmp_path / "other")
    other_target, other_restyled = measure(tmp_path / "other")
    assert not np.allclose(other_target, target) and not np.allclose(other_restyled, restyled)
    Image.new("RGB", (20, 20), "red").save(next((data / "night").rglob("*.png")))
    assert np.sum(~np.isclose(measure(run)[0], target, atol=1e-5).all(axis=1)) == 1


def test_a_new_folder_is_labelled_by_class_name_and_checked_for_training_images(
    run, tmp_path, capsys
):
    folder = shutil.copytree(run.parent / "data" / "dawn", tmp_path / "dawn")
    (folder / "across").rename(folder / "zigzag")
    subject = from_checkpoint(run, target=folder)
    assert subject.targets == ["dawn (new)"] and subject.open_set
    assert set(subject.label[subject.rows("dawn (new)")]) == {-1, 1, 2}
    assert "trained on 36 of the 45" in capsys.readouterr().err


def test_bad_requests_leave_no_file(refusal, run, tmp_path):
    command = "features", "--ckpt", run, "--out"
    assert ".npz" in refusal(*command, tmp_path / "F.csv")
    assert "at least 0" in refusal(*command, tmp_path / "F.npz", "--synthetic", -1)
    assert "Did you mean edm" in refusal(*command, tmp_path / "F.npz", "--curves", "edn")
    assert not list(tmp_path.iterdir())


IMAGES = torch.ones(8, 3, 2, 2)


@pytest.mark.parametrize(
    ("featurize", "target", "message"),
    [
        (lambda x: x, IMAGES, "one row for each image"),
        (lambda x: x.flatten(1) / 0, IMAGES, "NaN or infinite"),
        (torch.nn.Flatten(), IMAGES, "training mode"),
        (torch.nn.Flatten().forward, IMAGES, "training mode"),
        (torch.nn.Flatten().eval(), IMAGES.byte(), "floating-point"),
        (torch.nn.Flatten().eval(), IMAGES[:0], "no images"),
        (torch.nn.Flatten().eval(), TensorDataset(IMAGES, torch.arange(8)), "labels up to 7"),
    ],
)
def test_a_faulty_model_or_data_set_is_refused(featurize, target, message):
    with pytest.raises(InputError, match=message):
        subject = from_model(featurize, {"a": IMAGES}, {"b": target}, classes=["x", "y"])
        subject.column("features", subject.rows("b"))


def test_the_destination_is_checked_before_the_run_is_opened(refusal, tmp_path):
    (tmp_path / "file").touch()
    out = tmp_path / "file" / "F.npz"
    assert "Change --out" in refusal("features", "--ckpt", tmp_path / "absent", "--out", out)


def test_sources_leave_the_other_rows_as_they_were(run):
    whole, picked = from_checkpoint(run), from_checkpoint(run, sources=["Noon,dawn"])
    assert (picked.sources, picked.targets) == (["dawn", "noon"], ["night"])
    features = (each.column("features", each.held_out("noon")) for each in (whole, picked))
    assert np.array_equal(*features)
    with pytest.raises(InputError, match="Unknown source 'night'"):
        from_checkpoint(run, sources=["night"])


def test_renamed_domains_are_recognised_and_a_changed_target_is_reported(run, tmp_path, capsys):
    data = shutil.copytree(run.parent / "data", tmp_path / "data")
    (data / "dawn").rename(data / "Dawn")
    (data / "night").rename(data / "Night")
    for target in ("Dawn", data / "Dawn", str(data / "Dawn")):
        with pytest.raises(InputError, match="trained on dawn"):
            from_checkpoint(run, data=data, target=target)
    assert from_checkpoint(run, data=data, target="Night").targets == ["night"]
    assert "have changed" not in capsys.readouterr().err
    next((data / "Night").rglob("*.png")).unlink()
    from_checkpoint(run, data=data)
    assert "target night have changed" in capsys.readouterr().err


def test_only_the_target_with_an_unknown_class_is_open_set(quick, tmp_path):
    data = shutil.copytree(quick.data, tmp_path / "data")
    (data / "night" / "down").rename(data / "night" / "zigzag")
    fit(quick.replace(data=data, target=("night", "noon"), steps=4), tmp_path / "run")
    subject = from_checkpoint(tmp_path / "run")
    write_features(subject, tmp_path / "F.npz")
    for each in (subject, from_features(tmp_path / "F.npz")):
        assert (each.is_open_set("night"), each.is_open_set("noon")) == (True, False)


def test_a_frozen_run_encodes_no_real_image_again_and_few_restyled(quick, tmp_path, monkeypatch):
    monkeypatch.setattr("edm_train.features.runs.LARGEST_QUICK", 8)
    fit(quick.replace(frozen=True, val_fraction=0.6), tmp_path)
    encoded, forward = [], FrozenEncoder.forward

    def counting(layer, inputs):
        encoded.append(len(inputs) * (inputs.ndim == 4))
        return forward(layer, inputs)

    monkeypatch.setattr(FrozenEncoder, "forward", counting)
    monkeypatch.setattr("edm_train.frozen.extraction.encode", None)
    subject, rows = from_checkpoint(tmp_path, device="cpu"), np.arange(120)[::-1]
    features = subject.column("features", rows)
    assert sum(encoded) == 0
    write_features(subject, tmp_path / "F.npz", synthetic=subject.design.synthetic)
    assert sum(encoded) == 256 + 36 * 8 + 54
    with torch.no_grad():
        direct = subject.network.features(subject.images(rows))
    assert features == pytest.approx(direct.numpy(), abs=1e-4)

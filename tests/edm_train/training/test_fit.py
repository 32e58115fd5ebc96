import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from edm_train import InputWarning, fit, load_checkpoint
from edm_train.base.errors import RunError
from edm_train.methods.erm import ERM

QUICK = "--preset", "demo", "--image-size", 16, "--batch-size", 4, "--steps", 4, "--device", "cpu"


def weights_of(run):
    return load_file(run / "best.safetensors")


def test_a_run_learns_and_writes_its_files(demo_run, metrics_of):
    result = json.loads((demo_run / "result.json").read_text())
    assert result["val_accuracy"] > 0.8 and result["target_accuracy"] > 0.4
    assert (result["sources"], result["targets"]) == (["blocks", "marker", "pen"], ["faded"])
    lines = metrics_of(demo_run)
    assert [line["step"] for line in lines] == [30, 60, 90, 120]
    assert result["val_accuracy"] == max(line["val_accuracy"] for line in lines)
    record = json.loads((demo_run / "config.json").read_text())
    assert record["versions"]["torch"] in torch.__version__
    assert sorted(record["fingerprints"]) == ["blocks", "faded", "marker", "pen"]
    with safe_open(demo_run / "best.safetensors", "pt") as file:
        assert json.loads(file.metadata()["classes"]) == result["classes"] == list("0123456789")


def test_target_labels_cannot_change_the_selected_weights(quick, stripes, tmp_path):
    shuffled = shutil.copytree(stripes, tmp_path / "shuffled")
    (shuffled / "night" / "a new class").mkdir()
    folders, rng = sorted((shuffled / "night").iterdir()), np.random.default_rng(0)
    for image in sorted(shuffled.glob("night/*/*.png")):
        image.rename(rng.choice(folders) / image.name)
    config = quick.replace(augment="edm", steps=32)
    honest = fit(config, tmp_path / "first")
    scrambled = fit(config.replace(data=shuffled), tmp_path / "second")
    assert honest.target_accuracy > scrambled.target_accuracy + 0.3
    first, second = weights_of(tmp_path / "first"), weights_of(tmp_path / "second")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_json_is_all_that_standard_output_holds(edm_train, stripes, tmp_path):
    words = "fit", "--data", stripes, "--target", "night", "noon", *QUICK, "--out", tmp_path
    result = edm_train(*words, "--json")
    assert result == json.loads((tmp_path / "result.json").read_text())
    accuracies = [result["target_scores"][name]["accuracy"] for name in ("night", "noon")]
    assert result["target_accuracy"] == pytest.approx(np.mean(accuracies))
    assert "Target noon: accuracy" in edm_train(*words)


def test_no_target_and_an_unlabelled_one_have_no_accuracy(quick, stripes, tmp_path):
    assert fit(quick.replace(target=()), tmp_path / "all").target_accuracy is None
    data = shutil.copytree(stripes, tmp_path / "data")
    for folder in list((data / "night").iterdir()):
        for image in folder.iterdir():
            image.rename(data / "night" / image.name)
        folder.rmdir()
    result = fit(quick.replace(data=data), tmp_path / "unlabelled")
    assert (result.target_accuracy, result.target_scores["night"].images) == (None, 30)


def test_the_open_setting_reports_its_scores(edm_train, tmp_path):
    words = "--data", "digits", "--target", "faded", "--preset", "demo", "--steps", 60
    result = edm_train("fit", *words, "--setting", "open", "--out", tmp_path, "--json")
    assert result["classes"] == list("01234567")
    assert (
        0 < result["h_score"] < 1 and 0 < result["h_score_oracle"] < 1 and 0 < result["auroc"] < 1
    )
    scores = edm_train("evaluate", "--ckpt", tmp_path, "--json")
    assert scores["domains"]["faded"] == result["target_scores"]["faded"]
    text = edm_train("evaluate", "--ckpt", tmp_path)
    assert "Oracle H-score" in text and "known-class accuracy" in text
    model = load_checkpoint(tmp_path, "cpu")
    assert "known-class accuracy" in str(model)
    assert result["threshold"] is None

    blank = Image.new("RGB", (32, 32), "grey")
    blank.save(tmp_path / "blank.png")
    (answer,) = edm_train("predict", "--ckpt", tmp_path, tmp_path, "--json")["predictions"]
    pixels = torch.full((1, 3, 32, 32), blank.getpixel((0, 0))[0] / 255)
    logits = model.network(model.preprocessing.normalise(pixels))
    margin = (logits.max() - logits.mean()).item()
    assert (answer["label"] == "unknown") == (margin < result["margin_threshold"])


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(quick, tmp_path, monkeypatch, metrics_of):
    loss = ERM.loss
    monkeypatch.setattr(ERM, "loss", lambda self, batch: loss(self, batch) / (self.step.index < 6))
    with pytest.raises(RunError, match=r"not finite at step 7.*last good"):
        fit(quick, tmp_path)
    assert load_checkpoint(tmp_path).selection.step == 4
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())
    assert len(metrics_of(tmp_path)) == 1 and not (tmp_path / "result.json").exists()


def test_after_running_out_of_memory_a_smaller_batch_may_start(quick, tmp_path, monkeypatch):
    def exhausted(self, batch):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(RunError, match="lower `batch_size`"):
        patch.setattr(ERM, "loss", exhausted)
        fit(quick, tmp_path)
    result = fit(quick.replace(batch_size=2, steps=1, precision="bfloat16"), tmp_path)
    assert (result.config.batch_size, result.precision) == (2, "bfloat16")


def test_chance_accuracy_is_warned_of(quick, tmp_path):
    with pytest.warns(InputWarning, match="near chance"):
        fit(quick.replace(lr=1e-12, steps=1), tmp_path)


def test_an_unreadable_image_is_named_before_training_or_counted(
    edm_train, refusal, stripes, tmp_path
):
    data = shutil.copytree(stripes, tmp_path / "data")
    broken = data / "dawn" / "down" / "down3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    words = "fit", "--data", data, *QUICK, "--out", tmp_path / "run"
    assert "down3.png" in refusal(*words)
    assert edm_train(*words, "--skip-unreadable", "--json")["skipped_images"] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--target", "nigth"], "Did you mean night"),
        (["--target", "dawn", "dusk", "noon", "--augment", "edm"], "at least two source domains"),
        (["--method", "grupdro"], "Did you mean groupdro"),
        (["--device", "gpu"], "auto, cpu, cuda"),
        (["--device", "cuda:63"], "--device cpu"),
        (["--weights", "absent.pth"], "no weights file"),
        (["--benchmark", "pac"], "Did you mean pacs"),
        (["--setting", "open"], "--class-split"),
        (["--data", "absent"], "absent"),
    ],
)
def test_bad_input_is_refused_and_starts_no_run(refusal, stripes, tmp_path, words, cause):
    assert cause in refusal("fit", "--data", stripes, *QUICK, "--out", tmp_path, *words)
    assert not (tmp_path / "config.json").exists()


def test_too_few_images_are_refused(refusal, write_stripes, tmp_path):
    words = "fit", "--data", tmp_path / "data", *QUICK, "--out", tmp_path / "run"
    (tmp_path / "data").mkdir()
    assert "image" in refusal(*words)
    write_stripes(tmp_path / "data", images=1)
    assert "too few labelled images" in refusal(*words)


def test_callbacks_get_each_evaluation_once_it_is_on_disk(quick, tmp_path, metrics_of):
    seen = []
    fit(quick, tmp_path, callbacks=[lambda e: seen.append((vars(e), metrics_of(tmp_path)[-1]))])
    assert [given["step"] for given, _ in seen] == [4, 8, 12]
    assert all(given.items() <= stored.items() for given, stored in seen)


def test_only_a_command_tunes_malloc(quick, tmp_path, monkeypatch, edm_train):
    libc = Mock()
    monkeypatch.setattr("edm_train.base.memory.ctypes", Mock(CDLL=lambda _: libc))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", ""))
    fit(quick, tmp_path)
    libc.mallopt.assert_not_called()
    edm_train("evaluate", "--ckpt", tmp_path)
    libc.mallopt.assert_called()

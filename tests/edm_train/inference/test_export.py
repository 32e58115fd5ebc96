import importlib
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

import edm_train
from edm_train import fit, load_checkpoint, predict
from edm_train.errors import RunError
from edm_train.models.preprocessing import unit_range

GUIDE = Path(__file__).parents[3] / "docs" / "predict.md"
exporting = importlib.import_module("edm_train.inference.export")


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return edm_train.export(run, tmp_path_factory.mktemp("export") / "model.onnx").path


def assert_classifies_as_its_checkpoint(model, run):
    """On whole pictures of any shape, against Pillow's resizing."""
    checkpoint, session = load_checkpoint(run, "cpu"), onnxruntime.InferenceSession(model)
    preprocessing, rng = checkpoint.preprocessing, np.random.default_rng(0)
    for count, size in ((1, (16, 16)), (5, (71, 40)), (2, (9, 23))):
        coarse = rng.integers(256, size=(count, 5, 5, 3), dtype=np.uint8)
        pictures = [Image.fromarray(c).resize(size, Image.Resampling.NEAREST) for c in coarse]
        views = torch.tensor(np.stack([preprocessing.view(picture) for picture in pictures]))
        expected = checkpoint.network(preprocessing.normalise(unit_range(views))).detach().numpy()
        images = unit_range(torch.tensor(np.stack(pictures))).numpy()
        (logits,) = session.run(["logits"], {"images": images})
        np.testing.assert_allclose(logits, expected, atol=0.02 * np.abs(expected).max())


def test_the_file_stands_alone_and_agrees_with_its_checkpoint(model, run):
    assert list(model.parent.iterdir()) == [model]
    assert b"site-packages" not in model.read_bytes()
    assert_classifies_as_its_checkpoint(model, run)


def test_the_guides_program_names_the_class_without_our_package(model, run, stripes, tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(program.splitlines()) <= 10
    shutil.copy(model, tmp_path)
    Image.open(stripes / "dawn" / "down" / "down0.png").save(tmp_path / "photo.jpg")
    program += "import sys; assert not {'torch', 'edm_train'} & set(sys.modules)"
    answer = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert answer.strip() == predict(run, [tmp_path / "photo.jpg"])[0].label == "down"


def test_an_open_set_ensemble_exports_with_its_threshold(quick, edm_train, tmp_path):
    split = tmp_path / "split.toml"
    known = '["across", "down"]'
    split.write_text(f'known = {known}\nunknown = ["checked"]\nsources = [{known}, {known}]')
    settings = {"setting": "open", "class_split": split, "center_crop": 0.8, "steps": 4}
    config = quick.replace(method="daml", target=("night", "noon"), **settings)
    threshold, out = fit(config, tmp_path / "run").threshold, tmp_path / "new" / "model.onnx"
    assert "say unknown" in edm_train("export", "--ckpt", tmp_path / "run", "--out", out)
    stored = onnxruntime.InferenceSession(out).get_modelmeta().custom_metadata_map
    assert json.loads(stored["classes"]) == ["across", "down"]
    assert json.loads(stored["threshold"]) == threshold
    assert_classifies_as_its_checkpoint(out, tmp_path / "run")


def test_a_frozen_transformers_encoder_is_in_the_file(quick, tmp_path):
    small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    layout = transformers.SiglipVisionConfig(hidden_size=8, image_size=24, patch_size=8, **small)
    transformers.SiglipVisionModel(layout).save_pretrained(tmp_path / "encoder")
    encoder = {"backbone": str(tmp_path / "encoder"), "weights": "pretrained", "frozen": True}
    fit(quick.replace(method="coral", **encoder), tmp_path / "run")
    model = edm_train.export(tmp_path / "run", tmp_path / "model.onnx").path
    assert_classifies_as_its_checkpoint(model, tmp_path / "run")


def test_a_network_with_a_neck_exports(quick, tmp_path):
    fit(quick.replace(method="difex-ori", steps=4), tmp_path)
    assert load_checkpoint(tmp_path).architecture.neck
    model = edm_train.export(tmp_path, tmp_path / "model.onnx").path
    assert_classifies_as_its_checkpoint(model, tmp_path)


def test_a_model_that_disagrees_with_torch_replaces_nothing(model, run, tmp_path, monkeypatch):
    checkpoint = load_checkpoint(run, "cpu")
    other = replace(checkpoint, preprocessing=replace(checkpoint.preprocessing, center_crop=0.8))
    monkeypatch.setattr(exporting, "load_checkpoint", lambda *_: other)
    monkeypatch.setattr(exporting, "_trace", lambda _: exporting.onnx.load(model))
    (out := tmp_path / "model.onnx").write_text("the last good one")
    with pytest.raises(RunError, match="differ from torch's"):
        edm_train.export(run, out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "the last good one")


@pytest.mark.parametrize("command", [["export"], ["predict", "photo.jpg"]])
def test_the_destination_is_checked_before_the_checkpoint(command, run, refusal):
    for out in (run, run / "config.json" / "out", run / "best.safetensors", run / "result.json"):
        assert "Change --out" in refusal(*command, "--ckpt", "absent", "--out", out)

"""OpenVINO gives torch's features, converts a backbone once, and never has to be trusted."""

import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn

from edm_train import evaluate, fit, load_checkpoint
from edm_train.base.devices import has_bfloat16
from edm_train.networks import extraction, runtime

pytestmark = pytest.mark.skipif(not runtime.HAS_OPENVINO, reason="OpenVINO is used on x86 alone")

CPU = torch.device("cpu")
IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(extraction, "_conversions", {})
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def vit():
    torch.manual_seed(0)
    return timm.create_model("test_vit", num_classes=0, img_size=32).eval().requires_grad_(False)


def features(build, precision="float32"):
    return runtime.Converted(build, 32, "key").forward(precision)(IMAGES)


def test_a_conversion_is_cached_and_needs_no_module_again(vit):
    torch.testing.assert_close(features(lambda: vit), vit(IMAGES), atol=1e-4, rtol=0)
    torch.testing.assert_close(features(None), vit(IMAGES), atol=1e-4, rtol=0)


@pytest.mark.skipif(not has_bfloat16(CPU), reason="this processor has no bfloat16")
def test_bfloat16_is_really_used(vit):
    error = (features(lambda: vit, "bfloat16") - vit(IMAGES)).norm() / vit(IMAGES).norm()
    assert 1e-4 < error < 0.05


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))])
def test_a_damaged_conversion_is_made_again(vit, cache, damage):
    features(lambda: vit)
    (file,) = cache.rglob("*.bin")
    file.write_bytes(damage(whole := file.read_bytes()))
    torch.testing.assert_close(features(lambda: vit), vit(IMAGES), atol=1e-4, rtol=0)
    assert file.read_bytes() == whole


def test_it_needs_no_writable_cache(vit, cache):
    cache.touch()
    torch.testing.assert_close(features(lambda: vit), vit(IMAGES), atol=1e-4, rtol=0)


class FixesItsBatchSize(nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) * len(images.tolist()) / images.shape[0]


class HasNoOperator(nn.Module):
    def forward(self, images):
        return torch.special.airy_ai(images).mean((2, 3))


@pytest.mark.parametrize("kind", [FixesItsBatchSize, HasNoOperator])
def test_a_backbone_that_converts_wrongly_runs_in_torch(kind):
    torch.testing.assert_close(features(kind), kind()(IMAGES))


@pytest.mark.parametrize("method", ["erm", "erm-ensemble"])
def test_a_fine_tuned_network_is_scored_as_it_answers(
    quick, tmp_path, stripes, cache, method, monkeypatch
):
    monkeypatch.setattr(extraction, "CONVERSION_PIXELS", 0)
    settings = {"backbone": "test_resnet", "weights": "none", "method": method, "steps": 8}
    model = fit(quick.replace(**settings), tmp_path / "run")
    assert model.architecture.precision == ("bfloat16" if has_bfloat16(CPU) else "float32")
    assert len([*cache.glob("networks/*/*.xml")]) <= 1  # Not the weights of each evaluation.
    scores = evaluate(tmp_path / "run")
    assert scores.domains["night"].loss == pytest.approx(model.target_scores["night"].loss, 1e-4)
    assert scores.val_accuracy == model.val_accuracy
    exported = model.export(tmp_path / "model.onnx", check=stripes / "noon")
    assert exported.agreeing == exported.checked == 30


def test_a_processor_without_bfloat16_answers_in_float32(quick, tmp_path, stripes, monkeypatch):
    fit(quick.replace(backbone="test_vit", weights="none", frozen=True, image_size=32), tmp_path)
    monkeypatch.setattr(runtime, "has_bfloat16", lambda device: False)
    model = load_checkpoint(tmp_path)
    data = model.load_data()
    images = extraction.Images.of(data.store, data.test[0].rows)
    pixels = torch.from_numpy(images.views(np.arange(len(images)))).permute(0, 3, 1, 2) / 255
    exact = model.architecture.encoder.module(CPU)(model.preprocessing.normalise(pixels))
    np.testing.assert_allclose(model.extractor.extract(images), exact, atol=1e-4)


INTERRUPTED = """
import gc, signal, torch
from edm_train.networks.runtime import Converted

first, second = (Converted(torch.nn.Flatten, 8, None).forward("float32") for _ in range(2))
del first
gc.collect()
del second
gc.collect()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_does_not_crash_once_two_networks_are_freed():
    result = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "interrupted\n")

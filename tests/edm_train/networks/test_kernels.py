import pytest
import timm
import torch
from torch import nn

from edm_train.networks import kernels


def output_and_gradients(layer, images, enabled):
    output = kernels.in_bfloat16(layer, images, enabled)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad((output * direction).sum(), [images, layer.weight])
    return output, *gradients


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.Linear])
def test_emulation_rounds_as_torchs_own_bfloat16(monkeypatch, kind):
    torch.manual_seed(0)
    layer = kind(16, 16, 1, bias=False) if kind is nn.Conv2d else kind(16, 16, bias=False)
    images = torch.randn(1, 16, 16, 16, requires_grad=True)
    exact = output_and_gradients(layer, images, enabled=False)
    monkeypatch.setattr(kernels, "SLOW_ON_THIS_CPU", False)
    expected = output_and_gradients(layer, images, enabled=True)
    monkeypatch.setattr(kernels, "SLOW_ON_THIS_CPU", True)
    emulated = output_and_gradients(layer, images, enabled=True)
    for ours, torchs, unrounded in zip(emulated, expected, exact, strict=True):
        assert ours.dtype == torchs.dtype
        # The order of a sum can tip the last bit of a few values.
        assert (ours == torchs).float().mean() > 0.98 > (unrounded == torchs).float().mean()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
@torch.no_grad()
def test_onednn_runs_the_linear_layers_and_changes_no_feature(name):
    encoder, images = timm.create_model(name, num_classes=0).eval(), torch.rand(2, 3, 160, 160)
    with torch.profiler.profile() as profile, kernels.OneDnnLinear():
        features = encoder(images)
    assert "aten::mkldnn_linear" in {event.name for event in profile.events()}
    torch.testing.assert_close(features, encoder(images), atol=1e-4, rtol=1e-4)

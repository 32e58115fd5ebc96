import copy

import pytest
import timm
import torch
from torch import nn

from edm_train.models import kernels
from edm_train.models.kernels import SmallMapConv, speed_up_small_maps


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (2, 1), (2, 2), (3, 2), (4, 2)])
def test_small_maps_convolve_as_the_library_does(side, stride):
    plain = nn.Sequential(nn.Conv2d(5, 256, 3, stride, padding=1, bias=False)).double()
    fast = copy.deepcopy(plain)
    speed_up_small_maps(fast)
    assert type(fast[0]) is SmallMapConv
    maps = torch.randn(3, 5, side, side, dtype=torch.float64, requires_grad=True)

    def output_and_gradients(layer):
        output = layer(maps)
        return output, torch.autograd.grad(output.sin().sum(), [maps, layer[0].weight])

    torch.testing.assert_close(output_and_gradients(fast), output_and_gradients(plain))


def test_parameters_hooks_and_random_numbers_are_left_alone():
    plain, hooked = (nn.Conv2d(256, 256, 3, padding=1, bias=False) for _ in range(2))
    hooked.register_forward_hook(lambda layer, inputs, output: 0 * output)
    network = nn.Sequential(nn.Sequential(plain), hooked)
    before, random_state = dict(network.named_parameters()), torch.get_rng_state()
    speed_up_small_maps(network)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (type(plain), type(network[0][0])) == (nn.Conv2d, SmallMapConv)
    assert all(value is before[name] for name, value in network.named_parameters())
    assert not network(torch.ones(1, 256, 2, 2)).any()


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

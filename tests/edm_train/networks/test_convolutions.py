import copy

import pytest
import torch
from torch import nn

from edm_train.networks.convolutions import FastConv, guard_small_maps, speed_up_convolutions
from edm_train.networks.kernels import in_bfloat16


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr("edm_train.networks.convolutions.TILES_PAY", True)


def pair(channels, outputs, stride=1):
    plain = nn.Sequential(nn.Conv2d(channels, outputs, 3, stride, padding=1, bias=False))
    fast = copy.deepcopy(plain)
    speed_up_convolutions(fast)
    return plain, fast


def derivatives(layer, maps):
    """The output and two orders of gradient, since some methods differentiate a step."""
    output, inputs = layer(maps), [maps, layer[0].weight]
    first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
    return output, *first, *torch.autograd.grad(first[1].square().mean(), inputs)


SMALL = [((3, 5, n, n), 256, stride) for n, stride in [(1, 1), (2, 1), (2, 2), (3, 2), (4, 2)]]
TILED = [((4, 64, 4, 4), 64, 1), ((2, 70, 7, 10), 65, 1), ((5, 64, 33, 40), 64, 1)]


@pytest.mark.parametrize(("shape", "outputs", "stride"), SMALL + TILED)
def test_each_way_convolves_as_the_library_does(monkeypatch, shape, outputs, stride):
    plain, fast = (layer.double() for layer in pair(shape[1], outputs, stride))
    maps = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    expected = derivatives(plain, maps)
    monkeypatch.delattr(nn.Conv2d, "_conv_forward")
    torch.testing.assert_close(derivatives(fast, maps), expected)


def test_tiles_round_little_and_stay_out_of_scoring_and_bfloat16():
    (plain, fast), maps = pair(64, 64), torch.randn(4, 64, 8, 8)
    assert 0 < (fast(maps) - plain(maps)).abs().max() < 1e-4
    for mode in torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        with mode:
            assert torch.equal(fast(maps), plain(maps))


def test_parameters_hooks_and_random_numbers_are_left_alone():
    plain, hooked = (nn.Conv2d(256, 256, 3, padding=1, bias=False) for _ in range(2))
    hooked.register_forward_hook(lambda layer, inputs, output: 0 * output)
    network = nn.Sequential(nn.Sequential(plain), hooked)
    before, random_state = dict(network.named_parameters()), torch.get_rng_state()
    speed_up_convolutions(network)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (type(plain), type(network[0][0])) == (nn.Conv2d, FastConv)
    assert all(value is before[name] for name, value in network.named_parameters())
    assert not network(torch.ones(1, 256, 2, 2)).any()


@pytest.mark.parametrize(("kernel", "side"), [(1, 1), (3, 1), (7, 1), (7, 3)])
def test_a_map_narrower_than_the_stride_has_the_right_gradient_in_bfloat16(kernel, side):
    layer, maps = nn.Conv2d(32, 48, kernel, side + 1, kernel // 2), torch.randn(12, 32, side, side)
    (expected,) = torch.autograd.grad(layer(maps).sum(), layer.weight)
    guard_small_maps(layer)
    for _ in range(4):
        torch.full((100_000,), torch.nan)  # Leaves NaN in the memory that is handed out next.
        (found,) = torch.autograd.grad(in_bfloat16(layer, maps, True).sum(), layer.weight)
        torch.testing.assert_close(found, expected, atol=0.1, rtol=0.02)

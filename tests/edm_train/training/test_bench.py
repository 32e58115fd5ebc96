import pytest
from torch import nn

from edm_train.networks.tiny import Tiny

FLAGS = "--preset", "demo", "--image-size", 16, "--steps", 2, "--rounds", 1, "--json"


def forward_flops():
    """Of `tiny` on one image of 16 px, from its layers' shapes."""
    sides = {16: 8, 32: 4, 64: 2}
    layers = [layer for layer in Tiny().modules() if isinstance(layer, nn.Conv2d)]
    return sum(2 * layer.weight.numel() * sides[layer.out_channels] ** 2 for layer in layers)


def flops(result, share, time):
    return result[share] * result["machine_gflops"] * result[time] * 1e6


def test_a_steps_share_counts_both_passes_of_every_image(edm_train, stripes):
    result = edm_train("bench", "--data", stripes, *FLAGS, "--batch-size", 4, "--augment", "double")
    expected = 3 * forward_flops() * 4 * 4 * 2
    # The first layer needs no gradient of its input.
    assert flops(result, "share", "step_ms") == pytest.approx(0.95 * expected, rel=0.05)
    assert flops(result, "baseline_share", "baseline_step_ms") == pytest.approx(
        0.95 * expected, 0.05
    )
    assert min(result["phases_ms"].values()) > 0 and 0 < result["input_share"] < 1


def test_extractions_share_counts_one_pass(edm_train, stripes):
    result = edm_train("bench", "--data", stripes, *FLAGS, "--frozen")
    assert flops(result, "share", "image_ms") == pytest.approx(forward_flops())

import pytest
from torch import nn

from edm_train.networks.tiny import Tiny
from edm_train.training.bench import _plain_flops
from tests.edm_train.methods.workbench import BUILT_IN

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


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_methods_step_can_be_counted(quick, method):
    flops = _plain_flops(quick.replace(method=method).model_dump_json())
    assert flops >= 2 * forward_flops() * quick.batch_size * 3

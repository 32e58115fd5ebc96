import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import ResNet
from torchvision.models.resnet import BasicBlock

from edm_theory.api import from_features, lipschitz, rehearse
from edm_theory.bound.layers import UncoveredLayerError, jacobian_norms, log10_upper_bound
from edm_theory.bound.lipschitz import loss_constant, steepest_slope, weight_constant

IMAGES = torch.randn(3, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def upper(network, example=IMAGES):
    return 10 ** log10_upper_bound(network.eval(), example)


def filled(layer, value):
    nn.init.constant_(layer.weight, value)
    return layer


def test_the_heads_constants_are_exact_and_one_source_measures_no_slope(npz):
    head = {"head_weight": np.diag([3.0, 4.0]), "head_bias": np.zeros(2)}
    found = lipschitz(from_features(npz(features=np.eye(2), domain=["a", "a"], **head)))
    assert (found.head_spectral_norm, found.head_row_distance) == pytest.approx((4, 5))
    assert found.measured is None and "measured" in found.left_out


def test_the_measured_slope_is_the_rehearsals(edm_theory, sites):
    found = edm_theory("lipschitz", "--features", file := sites(4, 2, spread=2), "--json")
    assert found["measured"] == rehearse(from_features(file)).slope > 0
    assert found["kinds"]["measured"] == "estimate"


@pytest.mark.parametrize("members", [1, 3])
def test_the_loss_constants_are_reached_between_two_tied_classes(members):
    weight = torch.tensor([[[1.0, 2.0], [4.0, 6.0]]] * members)
    z = torch.zeros(members, 2, 1, requires_grad=True)
    (1 - (weight @ z).softmax(1)[:, 0].mean()).backward()
    assert loss_constant(weight.numpy()) == pytest.approx(z.grad.norm().item())

    head = torch.zeros(2, 3, requires_grad=True)
    (1 - (head @ torch.tensor([3.0, 4.0, 1.0])).softmax(0)[0]).backward()
    assert weight_constant(np.array([[3.0, 4.0], [1, 1]])) == pytest.approx(head.grad.norm().item())


def test_the_steepest_slope_skips_repeated_points():
    points = np.array([[0.0, 0.0], [0.0, 0.0], [3.0, 4.0], [0.0, 1.0]])
    assert steepest_slope(points, points @ [3, 4]) == pytest.approx(5)


def test_both_bounds_meet_on_a_network_with_a_known_constant():
    norm = filled(nn.BatchNorm2d(1, eps=1e-12), 3.0)
    norm.running_var.fill_(4.0)
    layers = filled(nn.Conv2d(1, 1, 1), 2.0), norm, nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, filled(nn.Linear(1, 4), 5.0))
    constant = 2 * 3 / 2 / 8 * 10
    assert upper(network) == pytest.approx(constant)
    assert jacobian_norms(network, IMAGES) == pytest.approx([constant] * 3)


def test_a_convolution_exceeds_its_flattened_kernels_norm():
    network = nn.Sequential(filled(nn.Conv2d(1, 1, 3, padding=1), 1.0), nn.Flatten())
    assert 3 < jacobian_norms(network, IMAGES).max() <= upper(network) == pytest.approx(9)


def test_overlapping_max_pooling_doubles_a_lone_peak():
    network = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Flatten())
    peak = IMAGES[:1].clone()
    peak[..., 3, 3] = 100
    assert upper(network) == pytest.approx(2)
    assert jacobian_norms(network, peak)[0] == pytest.approx(2, abs=0.01)


def test_residual_branches_add():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = filled(nn.Conv2d(1, 1, 1), 2.0)

        def forward(self, x):
            return x + self.branch(x) + x

    assert upper(Residual()) == pytest.approx(4)


def test_a_sum_that_broadcasts_is_refused():
    class Broadcast(nn.Sequential):
        def forward(self, x):
            return x + self[0](x)

    with pytest.raises(UncoveredLayerError, match="shapes differ"):
        upper(Broadcast(nn.AdaptiveAvgPool2d(1)))


def test_power_iteration_finds_a_linear_maps_norm():
    layer = nn.Linear(3, 3)
    layer.weight.data = torch.diag(torch.tensor([1.0, 5.0, 2.0]))
    assert jacobian_norms(layer, torch.ones(2, 3)) == pytest.approx([5, 5], rel=1e-3)


def test_power_iteration_passes_through_attention():
    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x).flatten(1)

    one = IMAGES[:1]
    jacobian = torch.autograd.functional.jacobian(attend, one).view(64, 64)
    exact = torch.linalg.matrix_norm(jacobian, 2)
    assert 0.8 * exact < jacobian_norms(attend, one)[0] <= exact + 1e-4


def test_lower_stays_under_upper_on_a_resnet():
    network = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=3).eval()
    images = IMAGES.expand(-1, 3, -1, -1)
    assert 0 < jacobian_norms(network, images).max() < upper(network, images)


@pytest.mark.parametrize(
    "layer",
    [
        nn.GELU(),
        nn.LayerNorm(8),
        nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(1, track_running_stats=False),
        nn.AdaptiveAvgPool2d(3),
    ],
)
def test_uncovered_layers_are_refused_by_name(layer):
    with pytest.raises(UncoveredLayerError, match=type(layer).__name__):
        upper(nn.Sequential(layer))


def test_lipschitz_bounds_are_ordered_and_a_file_gives_those_it_can(edm_theory, run, features_file):
    result = edm_theory("lipschitz", "--ckpt", run, "--images", 4, "--json")
    assert result["left_out"] == {} and len(result["jacobian"]) == 4
    for norms in result["jacobian"].values():
        assert 0 < norms["median"] <= norms["largest"] < 10 ** result["network_log10"]
    assert result["head_row_distance"] <= np.sqrt(2) * result["head_spectral_norm"]
    from_file = lipschitz(from_features(features_file))
    assert from_file.left_out.keys() == {"network_log10", "jacobian"}
    assert from_file.loss_in_style == result["loss_in_style"] > 0
    assert from_file.loss_in_weights == result["loss_in_weights"]

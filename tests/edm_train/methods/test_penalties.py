"""Methods that reweigh the domains' losses or add a penalty to them."""

import math
from itertools import combinations

import pytest
import torch
from torch.nn.functional import cross_entropy, mse_loss
from torch.testing import assert_close

from edm_train.methods.penalties import coral, mmd
from tests.edm_train.methods.workbench import (
    at_step,
    build,
    gradient,
    left_on,
    make_batch,
    plain_loss,
    snapshot,
    take_step,
)

SCALES = [10.0**power for power in range(-3, 4)]


def plain_mmd(x, y):
    def kernel(a, b):
        return sum((-s * (a[:, None] - b).square().sum(2)).exp() for s in SCALES).mean()

    return kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)


def plain_coral(x, y):
    return mse_loss(x.mean(0), y.mean(0)) + mse_loss(x.T.cov(), y.T.cov())


def mean_over_pairs(distance, features):
    return torch.stack([distance(x, y) for x, y in combinations(features, 2)]).mean()


def test_mmd_of_two_points():
    points = [torch.tensor([[1.0, 2.0]]), torch.tensor([[1.5, 2.0]])]
    assert mmd(points) == pytest.approx(2 * sum(1 - math.exp(-s * 0.25) for s in SCALES))


def test_mmd_stays_exact_for_long_float32_features():
    torch.manual_seed(0)
    x, y = 3 * torch.rand(2, 8, 512) + 10
    assert mmd([x, y]) == pytest.approx(plain_mmd(x.double(), y.double()).item(), rel=1e-4)


def test_coral_of_a_shifted_copy():
    x, shift = torch.eye(4, 3), torch.tensor([1.0, 2.0, 2.0])
    assert coral([x, x + shift]) == pytest.approx(9 / 3)


@pytest.mark.parametrize(("name", "distance"), [("mmd", plain_mmd), ("coral", plain_coral)])
def test_gamma_scales_the_gradient_of_the_mean_pairwise_penalty(name, distance):
    plain, penalised = build(name, True, gamma=0), build(name, True, gamma=2.5)
    network, batch = plain.network, make_batch(True)
    penalty = mean_over_pairs(distance, [network.features(g.images) for g in batch.groups()])
    loss = take_step(plain, batch)
    take_step(penalised, batch)
    assert_close(left_on(penalised) - left_on(plain), 2.5 * gradient(penalty, network))
    # The synthetic domain has three times the images, and the weight of one source.
    assert_close(loss, sum(plain_loss(network, group) for group in batch.groups()) / 4)


def test_groupdro_weights_follow_the_summed_losses():
    method, summed = build("groupdro", True, eta=0.5), 0
    for seed in range(3):
        batch = make_batch(True, seed=seed)
        losses = torch.stack([plain_loss(method.network, group) for group in batch.groups()])
        summed += losses.detach()
        take_step(method, batch)
    weights = (0.5 * summed).softmax(0)
    assert_close(method.state_dict()["log_weights"], weights.log())
    assert_close(left_on(method), gradient(weights @ losses, method))


@pytest.mark.parametrize(("index", "weight"), [(0, 1), (6, 1), (7, 30), (8, 30)])
def test_vrex_switches_its_weight_exactly_after_the_warm_up(index, weight):
    method = at_step(build("vrex", penalty_weight=30, warmup_steps=7), index)
    method.domain_losses = lambda _: list(torch.tensor([1.0, 2.0, 3.0], requires_grad=True))
    assert take_step(method, make_batch()) == pytest.approx(2 + 2 * weight / 3)
    assert method.resets_optimizer() == (index == 7)


@pytest.mark.parametrize(("name", "factor"), [("difex-ori", 4), ("difex-norm", 1)])
def test_difex_rewards_the_distance_between_its_halves(name, factor):
    def reward(scale):
        method = build(name, distill_weight=0, align_weight=0, explore_weight=1)
        method.network.neck.register_forward_hook(lambda *call: scale * call[2])
        return plain_loss(method.network, make_batch()) - take_step(method, make_batch())

    assert reward(1) > 0.01
    assert_close(reward(2), factor * reward(1))


@pytest.mark.parametrize("name", ["difex-ori", "difex-norm"])
def test_difex_student_learns_from_a_teacher_that_it_leaves_alone(name):
    method = build(name, distill_weight=2, align_weight=3, explore_weight=0)
    batch, before = make_batch(), snapshot(method.teacher)
    loss = take_step(method, batch)
    assert_close(snapshot(method.teacher), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in method.teacher.parameters())
    first, second = method.network.features(batch.images).split(128, dim=1)
    taught = method.teacher.eval().features(torch.fft.fftn(batch.images, dim=(2, 3)).angle())
    penalties = 2 * mse_loss(first, taught) + 3 * mean_over_pairs(plain_coral, second.split(4))
    assert_close(loss, plain_loss(method.network, batch) + penalties)


def test_difex_teacher_trains_alone_on_phases_for_a_whole_schedule():
    method, batch = at_step(build("difex-ori", config={"steps": 77}), -1), make_batch()
    before = snapshot(method.network)
    loss = take_step(method, batch)
    phases = torch.fft.fftn(batch.images, dim=(2, 3)).angle()
    assert_close(loss, cross_entropy(method.teacher(phases), batch.labels))
    assert_close(snapshot(method.network), before)
    assert all(parameter.grad is None for parameter in method.network.parameters())
    assert method.preparation_steps == 77

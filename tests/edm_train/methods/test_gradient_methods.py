"""Methods that mask, reverse or perturb: RSC, PAR, ANDMask, CrossGrad and SAGM."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from tests.edm_train.methods.workbench import (
    CLASSES,
    Scalar,
    build,
    gradient,
    inputs_to,
    left_on,
    make_batch,
    plain_loss,
    snapshot,
    take_step,
)


def test_rsc_hides_171_features_in_32_of_96_images():
    method, batch = build("rsc"), make_batch(size=32)
    head = method.network.head = nn.Linear(512, CLASSES).double()
    features = torch.rand(96, 512, dtype=torch.float64) / 10 + 0.01
    method.network.features = lambda _: features
    seen = inputs_to(head)
    loss = take_step(method, batch)

    challenged = seen[-1]
    hidden = challenged == 0
    assert sorted(hidden.sum(1).tolist()) == 64 * [0] + 32 * [171]
    strongest = head.weight[batch.labels].topk(171).indices
    masked = features.scatter(1, strongest, 0)
    fall = (head(features).softmax(1) - head(masked).softmax(1))[range(96), batch.labels]
    worst = fall.topk(32).indices
    assert torch.equal(challenged, features.index_copy(0, worst, masked[worst]))
    assert_close(loss, cross_entropy(head(challenged), batch.labels))


def test_par_weight_changes_the_gradient_of_the_stem_alone():
    weak, strong = build("par", adversary_weight=0.1), build("par", adversary_weight=0.6)
    backbone, batch = weak.network.backbone, make_batch()
    logits = weak.adversary(backbone.bn1(backbone.conv1(batch.images)).relu())
    patch_loss = cross_entropy(logits, batch.labels.view(-1, 1, 1).expand(-1, 8, 8))
    take_step(weak, batch)
    take_step(strong, batch)
    change = left_on(strong.network) - left_on(weak.network)
    assert_close(change, -0.5 * gradient(patch_loss, weak.network))
    assert_close(left_on(strong.network.backbone.layer1), left_on(backbone.layer1))
    assert_close(left_on(strong.adversary), gradient(patch_loss, weak.adversary))


@pytest.mark.parametrize(("tau", "expected"), [(1, [4, 0]), (0.34, [4, 0]), (0.33, [2, 1 / 3])])
def test_andmask_keeps_what_the_domains_agree_on(tau, expected):
    method = build("andmask", tau=tau)
    method.network = nn.ParameterList([torch.zeros(2)])
    slopes = torch.tensor([[1.0, 1.0], [2.0, -1.0], [3.0, 1.0]])
    method.domain_losses = lambda _: list(slopes @ method.network[0])
    method.loss = lambda batch: sum(method.domain_losses(batch)) / 3
    take_step(method, make_batch())
    assert left_on(method).tolist() == pytest.approx(expected)


def test_crossgrad_trains_each_network_on_the_other_s_perturbation():
    method, batch = build("crossgrad", True, epsilon=2, alpha=0.25), make_batch(True)
    classes, domains = method.network, method.domain_network
    assert domains.head.out_features == 4
    with torch.no_grad():
        domains.head.weight *= 3_000  # Steep enough for the clipping to matter.
    tasks = (classes, batch), (domains, replace(batch, labels=batch.domains))
    images = batch.images.requires_grad_()
    slopes = [torch.autograd.grad(plain_loss(*task), images)[0] for task in tasks]
    assert slopes[1].max() > 0.1
    images.requires_grad_(False)
    take_step(method, batch)
    for (network, task), slope in zip(tasks, reversed(slopes), strict=True):
        perturbed = replace(task, images=images + 2 * slope.clamp(-0.1, 0.1))
        loss = 0.75 * plain_loss(network, task) + 0.25 * plain_loss(network, perturbed)
        assert_close(left_on(network), gradient(loss, network))


def test_crossgrad_with_a_blank_domain_head_perturbs_only_the_domain_network_s_images():
    method, usual, batch = build("crossgrad"), build("crossgrad"), make_batch()
    nn.init.zeros_(method.domain_network.head.weight)
    for_classes = inputs_to(method.network.backbone)
    for_domains = inputs_to(method.domain_network.backbone)
    take_step(method, batch)
    take_step(usual, batch)
    assert not torch.allclose(left_on(method.network), left_on(usual.network))
    assert [torch.equal(images, batch.images) for images in for_classes] == [True, True]
    assert [torch.equal(images, batch.images) for images in for_domains] == [True, False]


def test_sagm_on_a_parabola():
    method = build("sagm", rho=0.05, alpha=0.01)
    network = method.network = Scalar(2.0)
    method.loss = lambda _: network.theta.square().sum() / 2
    take_step(method, make_batch())
    assert network.theta.grad.item() == pytest.approx(2 + (0.05 - 0.01 * 2) / 2)


def test_sagm_leaves_weights_and_statistics_as_one_plain_pass_does():
    method, plain = build("sagm", True), build("erm", True)
    take_step(method, make_batch(True))
    take_step(plain, make_batch(True))
    assert_close(snapshot(method), snapshot(plain), rtol=0, atol=0)
    assert not torch.allclose(left_on(method), left_on(plain))

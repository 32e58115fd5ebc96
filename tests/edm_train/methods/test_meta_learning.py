"""MLDG, Feature-Critic, Epi-FCR, and DAML with its control."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from tests.edm_train.methods.workbench import (
    Scalar,
    at_step,
    build,
    gradient,
    left_on,
    make_batch,
    plain_loss,
    snapshot,
    take_step,
)


def moved(module, shift):
    twin = copy.deepcopy(module)
    vector_to_parameters(parameters_to_vector(module.parameters()) + shift, twin.parameters())
    return twin


def test_mldg_on_parabolas():
    method, centres = build("mldg", inner_lr=0.1, beta=2), [1.0, 4.0, -3.0]
    network, calls = Scalar(2.0), []

    def loss_on(_, domain):
        calls.append(domain)
        return (network.theta - centres[domain]).square().sum() / 2

    method.network, method.loss_on = network, loss_on
    method.loss = lambda batch: sum(loss_on(batch, domain) for domain in range(3)) / 3
    take_step(method, make_batch())
    pairs = list(zip(calls[::2], calls[1::2], strict=False))
    assert sorted(pairs) in ([(0, 1), (1, 2), (2, 0)], [(0, 2), (1, 0), (2, 1)])
    steps = [(2 - centres[i]) + 2 * (2 - 0.1 * (2 - centres[i]) - centres[j]) for i, j in pairs]
    assert network.theta.grad.item() == pytest.approx(np.mean(steps))
    assert network.theta.item() == 2


@pytest.mark.parametrize("batch_norm", ["per-domain", "pooled"])
def test_mldg_without_a_trial_step_doubles_the_mean_of_the_domains_gradients(batch_norm):
    method, batch = build("mldg", True, inner_lr=0, batch_norm=batch_norm), make_batch(True)
    plain = build("mmd", True, gamma=0, batch_norm=batch_norm)
    take_step(method, batch)
    take_step(plain, batch)
    assert_close(left_on(method), 2 * left_on(plain))
    assert method.network.backbone.bn1.num_batches_tracked == 4


def test_fc_critic_gradient_matches_finite_differences():
    method, batch = build("fc", beta=1, critic_weight=3), make_batch()
    network, groups = method.network, batch.groups()
    held_out = groups.pop(np.random.default_rng(0).integers(3))
    class_loss = sum(plain_loss(network, group) for group in groups)
    old = moved(network.backbone, -0.1 * gradient(class_loss, network.backbone))

    def score(critic):
        return sum(critic(network.features(group.images)).mean() for group in groups)

    def critic_loss(critic):
        new = moved(old, -0.1 * gradient(score(critic), network.backbone))
        after, before = (
            plain_loss(torch.nn.Sequential(f, network.head), held_out) for f in (new, old)
        )
        return 3 * (after - before).tanh()

    take_step(method, batch)
    slope = left_on(method.critic)
    assert slope.norm() > 1e-3
    for direction in slope / slope.norm(), torch.randn_like(slope) / len(slope) ** 0.5:
        up, down = (critic_loss(moved(method.critic, h * direction)) for h in (1e-6, -1e-6))
        assert_close(slope @ direction, (up - down) / 2e-6, rtol=1e-4, atol=1e-8)
    assert_close(left_on(network), gradient(class_loss + score(method.critic), network))


def test_fc_critic_learns_nothing_at_beta_zero_and_has_its_own_rate():
    method = build("fc", beta=0, critic_lr=0.25)
    take_step(method, make_batch())
    assert not left_on(method.critic).any()
    assert [group.get("lr") for group in method.parameter_groups()] == [None, 0.25]
    assert method.network.backbone.bn1.num_batches_tracked == 2


@pytest.mark.parametrize(
    ("weight", "reached"),
    [("feature_weight", "backbone"), ("random_weight", "backbone"), ("classifier_weight", "head")],
)
def test_epi_fcr_terms_each_train_one_half_of_the_main_network(weight, reached):
    off = {"feature_weight": 0, "classifier_weight": 0, "random_weight": 0, "warmup_steps": 5}
    methods = [
        at_step(build("epi-fcr", True, **settings), index)
        for settings, index in [(off, 5), (off | {weight: 1}, 4), (off | {weight: 1}, 5)]
    ]
    for method in methods:
        take_step(method, make_batch(True))
    plain, warming_up, episodic = methods
    assert_close(left_on(warming_up), left_on(plain))
    for part in "backbone", "head":
        before, after = (left_on(getattr(m.network, part)) for m in (plain, episodic))
        assert torch.allclose(before, after) == (part != reached)
    assert_close(left_on(episodic.specialists), left_on(plain.specialists))
    assert_close(snapshot(episodic.specialists), snapshot(plain.specialists))
    optimised = {id(p) for group in episodic.parameter_groups() for p in group["params"]}
    assert optimised.isdisjoint(map(id, episodic.random_head.parameters()))


def test_epi_fcr_specialists_train_on_a_separate_batch_of_their_own_source():
    method = build("epi-fcr", True)
    take_step(method, make_batch(True))
    for specialist, group in zip(method.specialists, make_batch(seed=1).groups(), strict=True):
        assert_close(left_on(specialist), gradient(plain_loss(specialist, group), specialist))


def test_epi_fcr_pairs_a_domain_with_every_specialist_but_its_own():
    method, batch, pairs = build("epi-fcr", True, warmup_steps=0), make_batch(True, size=1), set()
    firsts = [group.images[0] for group in batch.groups()]
    for number, specialist in enumerate(method.specialists):

        def record(images, number=number):
            pairs.add(([torch.equal(images[0], x) for x in firsts].index(True), number))
            return torch.zeros(len(images), 64, dtype=torch.float64)

        specialist.features = record
    features = method.domain_features(batch)
    for index in range(40):
        at_step(method, index).episode_loss(batch, features)
    assert pairs == {(i, j) for i in range(4) for j in range(3) if i != j}


DAML_OFF = dict.fromkeys(["mix_weight", "distill_weight", "meta_weight", "meta_mix_weight"], 0)


@pytest.mark.parametrize("synthetic", [False, True])
def test_daml_mixes_in_classes_that_a_network_s_source_lacks(synthetic, monkeypatch):
    method, batch = build("daml", synthetic), make_batch(synthetic, size=32)
    batch = replace(batch, labels=batch.domains)  # So a blended label shows each domain's share.
    method.step = replace(method.step, draw_batch=lambda: batch)
    blended = []

    def recording(logits, labels):
        if labels.is_floating_point():
            blended.append(labels)
        return cross_entropy(logits, labels)

    monkeypatch.setattr("edm_train.methods.meta.cross_entropy", recording)
    take_step(method, batch)
    assert len(blended) == 6
    for number, labels in enumerate(blended):
        of_source, others = (0.6, 0.2) if number < 3 else (0.2, 0.6)
        expected = torch.tensor(
            [of_source if n == number % 3 else others for n in range(3 + synthetic)]
        )
        shares = labels.mean(0)[: 3 + synthetic]
        assert shares.min() > 0.02
        assert_close(shares.float(), expected / expected.sum(), atol=0.17, rtol=0)
        assert_close(labels.sum(1), torch.ones(32).double())


def test_daml_distillation_gives_teachers_no_gradient():
    method, batch = build("daml", **DAML_OFF | {"distill_weight": 0.5}), make_batch()
    student, teacher, twin = method.network.members
    twin.load_state_dict(teacher.state_dict())  # Every blend of the two is now the same.
    group = batch.groups()[0]
    taught = (teacher(group.images).detach() / 2).softmax(1)
    divergence = (
        (taught * (taught.log() - (student(group.images) / 2).log_softmax(1))).sum(1).mean()
    )
    expected = gradient(plain_loss(student, group) + 2 * divergence, student)
    take_step(method, batch)
    # This network also teaches the other two, which would show here if that gave it a gradient.
    assert_close(left_on(student), expected)


def test_daml_scores_the_other_sources_on_a_fresh_batch_after_a_trial_step():
    method = build("daml", **DAML_OFF | {"meta_weight": 2, "inner_lr": 0.1})
    take_step(method, make_batch())
    for source, member in enumerate(method.network.members):
        assert member.backbone.bn1.num_batches_tracked == 6
        first = gradient(plain_loss(member, make_batch().groups()[source]), member)
        trial, others = moved(member, -0.1 * first), make_batch(seed=1).groups()
        del others[source]
        second = gradient(sum(plain_loss(trial, other) for other in others), trial)
        assert_close(left_on(member), first + 2 * second)


def test_erm_ensemble_trains_each_network_by_itself():
    method = build("erm-ensemble")
    take_step(method, make_batch())
    for member, seed in zip(method.network.members, [0, 1, 1], strict=True):
        assert_close(left_on(member), gradient(plain_loss(member, make_batch(seed=seed)), member))

"""Mixup, CuMix and MixStyle."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from edm_train.methods.mixing import with_synthetic_parts
from tests.edm_train.methods.workbench import (
    at_step,
    build,
    inputs_to,
    make_batch,
    plain_loss,
    take_step,
)


class FixedShare(np.random.Generator):
    """Every proportion is 0.3. Remembers the concentrations asked for, and the last shuffle."""

    def __init__(self):
        super().__init__(np.random.PCG64(0))
        self.concentrations = []

    def beta(self, a, b, size=None):
        self.concentrations += [a, b]
        return 0.3 if size is None else np.full(size, 0.3)

    def permutation(self, x):
        self.shuffle_drawn = super().permutation(x)
        return self.shuffle_drawn


def with_fixed_share(method):
    method.step = replace(method.step, rng=FixedShare())
    return method


def ingredients(mixtures, samples):
    """For each mixture, the rows i and j of which it is 0.3·i + 0.7·j."""
    mixtures, samples = mixtures.flatten(1), samples.flatten(1)
    candidates = (0.3 * samples[:, None] + 0.7 * samples).flatten(0, 1)
    distances, best = torch.cdist(mixtures, candidates).min(1)
    assert distances.max() < 1e-4
    return best // len(samples), best % len(samples)


def mixed_loss(logits, labels, first, other):
    return 0.3 * cross_entropy(logits, labels[first]) + 0.7 * cross_entropy(logits, labels[other])


def test_synthetic_parts_use_every_synthetic_image_once():
    batch = make_batch(True)
    parts = list(with_synthetic_parts(batch, np.random.default_rng(0)))
    assert [part.sizes for part in parts] == 3 * [(4, 4, 4, 4)]
    assert all(torch.equal(part.real.images, batch.real.images) for part in parts)
    rows, _ = ingredients(torch.cat([part.synthetic.images for part in parts]), batch.images)
    assert sorted(rows.tolist()) == list(range(12, 24)) != rows.tolist()
    assert torch.equal(torch.cat([part.synthetic.labels for part in parts]), batch.labels[rows])


@pytest.mark.parametrize("synthetic", [False, True])
def test_mixup_blends_images_and_losses_of_different_domains(synthetic):
    method, batch = with_fixed_share(build("mixup", synthetic)), make_batch(synthetic)
    seen = inputs_to(method.network.backbone)
    loss = take_step(method, batch)
    rounds, losses, used = list(seen), [], set()
    for images in rounds:
        first, other = ingredients(images, batch.images)
        assert (batch.domains[first] != batch.domains[other]).all()
        losses.append(mixed_loss(method.network(images), batch.labels, first, other))
        used |= set(batch.domains[torch.cat([first, other])].tolist())
    assert [len(images) for images in rounds] == [4, 4, 4]
    assert used == set(range(3 + synthetic))
    assert_close(loss, sum(losses) / 3)


@pytest.mark.parametrize("synthetic", [False, True])
def test_mixup_can_make_every_image_the_larger_part_of_one_blend(synthetic):
    method = with_fixed_share(build("mixup", synthetic, pairs="every-image"))
    batch, seen = make_batch(synthetic), inputs_to(method.network.backbone)
    loss = take_step(method, batch)
    rounds = list(seen)
    smaller, larger = ingredients(torch.cat(rounds), batch.images)
    assert sorted(larger.tolist()) == list(range(len(batch)))
    assert (batch.domains[smaller] != batch.domains[larger]).all()
    logits = torch.cat([method.network(images) for images in rounds])
    assert_close(loss, mixed_loss(logits, batch.labels, smaller, larger))


@pytest.mark.parametrize("steps", [30, 3_030])
@pytest.mark.parametrize(
    ("epoch", "concentration", "crossing"),
    [
        (0, 0.1, {False}),
        (5, 0.3, {False}),
        (10, 0.6, {False}),
        (15, 0.6, {False, True}),
        (20, 0.6, {True}),
    ],
)
def test_cumix_follows_its_curriculum(steps, epoch, concentration, crossing):
    method, batch = build("cumix", config={"steps": steps}), make_batch()
    last_step_of_epoch = (epoch + 1) * steps // 30 - 1
    with_fixed_share(at_step(method, last_step_of_epoch))
    seen = inputs_to(method.network.head)
    images = inputs_to(method.network.backbone)
    loss = take_step(method, batch)

    clean, from_mixed_images, mixed_features = seen
    pairs = ingredients(images[1], batch.images), ingredients(mixed_features, clean)
    for first, other in pairs:
        assert set((batch.domains[first] != batch.domains[other]).tolist()) == crossing
    assert method.step.rng.concentrations == pytest.approx(4 * [concentration])
    head = method.network.head
    assert_close(
        loss,
        3 * plain_loss(method.network, batch)
        + 0.1 * mixed_loss(head(from_mixed_images), batch.labels, *pairs[0])
        + 3 * mixed_loss(head(mixed_features), batch.labels, *pairs[1]),
    )


def test_mixstyle_blends_each_image_s_statistics_with_a_partner_s():
    method = with_fixed_share(build("mixstyle", probability=1, stages=1))
    backbone, outputs = method.network.backbone, []
    backbone.layer1[0].register_forward_hook(lambda *call: outputs.append(call[2].detach()))
    inputs = inputs_to(backbone.layer2)
    take_step(method, make_batch())
    before, after = outputs[0], inputs[0]
    assert not torch.allclose(before, after)
    for statistic in torch.mean, torch.std:
        original = statistic(before, (2, 3))
        expected = 0.3 * original + 0.7 * original[method.step.rng.shuffle_drawn]
        assert_close(statistic(after, (2, 3)), expected, atol=1e-3, rtol=0)


def test_mixstyle_mixes_after_three_stages_and_only_in_training():
    method, batch = with_fixed_share(build("mixstyle", probability=1)), make_batch()
    take_step(method, batch)
    assert method.step.rng.concentrations == 6 * [0.1]
    assert_close(method.eval().loss(batch), plain_loss(method.network, batch))
    assert len(method.step.rng.concentrations) == 6

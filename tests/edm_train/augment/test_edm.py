import copy

import pytest
import torch
from safetensors.torch import load, save

from edm_train import EDM, InputError
from edm_train.augment.edm import measure
from edm_train.base.randomness import stream
from edm_train.styles import dominant_dirichlet
from tests.edm_train.augment.literal_edm import LiteralEDM

UNEQUAL_AND_SHUFFLED = torch.tensor([2, 0, 1, 0, 0, 2, 1, 0, 0])


def images_of(domains, shape=(3, 6, 5), seed=0):
    noise = torch.randn(len(domains), *shape, generator=torch.Generator().manual_seed(seed))
    level = domains.view(-1, *[1] * len(shape))
    return noise * (1 + level) + level


@pytest.mark.parametrize("mode", ["edm", "inter"])
def test_it_matches_the_papers_equations_step_after_step(mode):
    edm = EDM(3, mode, eta=0.6, momentum=0.7, alpha_inter=0.8, alpha_extra=0.4, seed=5)
    literal = LiteralEDM(3, momentum=0.7)
    for step in range(1, 5):
        images = images_of(UNEQUAL_AND_SHUFFLED, seed=step) + step
        rng = stream(5, step)
        shares = dominant_dirichlet(3, 0.4, 0.6, rng) if mode == "edm" else None
        expected = literal.restyle(images, UNEQUAL_AND_SHUFFLED, rng.dirichlet([0.8] * 3), shares)
        torch.testing.assert_close(edm(images, UNEQUAL_AND_SHUFFLED), expected)


@pytest.mark.parametrize("shape", [(4,), (4, 7), (3, 6, 5), (2, 3, 4, 5)])
@pytest.mark.parametrize("mode", ["edm", "edm-wide", "jitter"])
def test_every_domain_ends_in_one_style_whatever_the_shape(shape, mode):
    domains = torch.arange(24) % 3
    synthetic = EDM(3, mode)(images_of(domains, shape), domains)
    assert synthetic.shape == (24, *shape)
    styles = [torch.std_mean(synthetic[domains == n].transpose(0, 1).flatten(1), 1) for n in (0, 2)]
    torch.testing.assert_close(*styles)


def test_an_absent_domain_keeps_its_history_and_an_unseen_one_takes_no_part():
    first, second = torch.tensor([0, 0, 2, 2]), torch.tensor([0, 0])
    with_gap, without = EDM(3, seed=1), EDM(2, seed=1)
    images = images_of(first)
    torch.testing.assert_close(with_gap(images, first), without(images, first // 2))
    before = with_gap.running_mean
    with_gap(images_of(second) + 5, second)
    assert torch.equal(with_gap.running_mean[2], before[2])
    assert not torch.equal(with_gap.running_mean[0], before[0])
    assert with_gap.seen.tolist() == [True, False, True]


def test_a_lone_domain_is_left_as_it_is():
    domains = torch.zeros(4, dtype=torch.long)
    assert torch.equal(EDM(3)(images_of(domains), domains), images_of(domains))


def test_eval_freezes_the_history_and_still_restyles():
    edm, images = EDM(3), images_of(UNEQUAL_AND_SHUFFLED)
    assert not torch.allclose(edm.eval()(images, UNEQUAL_AND_SHUFFLED), images)
    assert not edm.seen.any()
    edm.train()(images, UNEQUAL_AND_SHUFFLED)
    history = edm.running_mean.clone(), edm.running_std.clone()
    outputs = [edm.eval()(images + 3, UNEQUAL_AND_SHUFFLED) for _ in range(2)]
    torch.testing.assert_close((edm.running_mean, edm.running_std), history, rtol=0, atol=0)
    assert not torch.allclose(*outputs)


def test_saved_state_continues_the_same_sequence():
    edm, images = EDM(3), images_of(UNEQUAL_AND_SHUFFLED)
    edm(images, UNEQUAL_AND_SHUFFLED)
    restored = EDM(3)
    restored.load_state_dict(load(save(edm.state_dict())))
    assert torch.equal(*(e(images * 2, UNEQUAL_AND_SHUFFLED) for e in (edm, restored)))


def test_torchs_seed_decides_the_styles_by_default():
    def output(seed):
        torch.manual_seed(seed)
        return EDM(3)(images_of(UNEQUAL_AND_SHUFFLED), UNEQUAL_AND_SHUFFLED)

    assert torch.equal(output(1), output(1))
    assert not torch.equal(output(1), output(2))


def test_a_constant_channel_takes_the_new_mean():
    domains = torch.arange(6) % 3
    images = images_of(domains)
    images[:, 0] = 2.1
    images[domains == 1, 1] = -0.7
    synthetic = EDM(3)(images, domains)
    assert synthetic.isfinite().all()
    assert synthetic[:, 0].flatten() == pytest.approx(2.1, abs=1e-4)
    assert synthetic[domains == 1, 1].flatten() == pytest.approx(
        synthetic[:, 1].mean().item(), abs=0.01
    )


def test_statistics_survive_a_large_offset():
    domains = torch.arange(16) % 2
    images = images_of(domains, (3, 64, 64)) + 200
    _, std, _ = measure(images, domains, 2)
    assert std[0] == pytest.approx(images[::2].double().std((0, 2, 3), correction=0), rel=2e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_its_statistics_in_float32(dtype):
    images = (images_of(UNEQUAL_AND_SHUFFLED, (3, 64, 64)) * 50).to(dtype)
    edm = EDM(3, seed=0).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        synthetic = edm(images, UNEQUAL_AND_SHUFFLED)
    assert edm.running_std.dtype == torch.float32
    expected = EDM(3, seed=0)(images.float(), UNEQUAL_AND_SHUFFLED).to(dtype)
    torch.testing.assert_close(synthetic, expected)


def test_statistics_are_constants_to_autograd():
    images = images_of(UNEQUAL_AND_SHUFFLED).requires_grad_()
    edm = EDM(3)
    edm(images, UNEQUAL_AND_SHUFFLED).sum().backward()
    new_std = images.grad * edm.running_std[UNEQUAL_AND_SHUFFLED][..., None, None]
    torch.testing.assert_close(new_std, new_std[:1, :, :1, :1].expand_as(new_std))
    assert new_std.min() > 0
    assert not copy.deepcopy(edm).running_mean.requires_grad


def test_nothing_is_read_back_once_every_domain_is_seen():
    edm, images = EDM(3, "jitter"), images_of(UNEQUAL_AND_SHUFFLED)
    edm(images, UNEQUAL_AND_SHUFFLED)
    # A meta tensor has no values, so any read raises.
    assert edm.to("meta")(images.to("meta"), UNEQUAL_AND_SHUFFLED.to("meta")).is_meta


@pytest.mark.parametrize(
    ("images", "domains", "cause"),
    [
        (torch.zeros(2, 3, 4), [0, 3], "0..2"),
        (torch.zeros(2, 3, 4), [-1, 0], "0..2"),
        (torch.zeros(2, 3, 4), [0], "one integer for each"),
        (torch.zeros(2, 3, 4), [0.0, 1.0], "one integer for each"),
        (torch.zeros(2, 3, 4, dtype=torch.uint8), [0, 1], "floating-point"),
        (torch.zeros(2, 5, 4), [0, 1], "3 channels"),
    ],
)
def test_bad_batches_are_explained(images, domains, cause):
    edm = EDM(3)
    edm(images_of(UNEQUAL_AND_SHUFFLED), UNEQUAL_AND_SHUFFLED)
    with pytest.raises(InputError, match=cause):
        edm(images, torch.tensor(domains))


def test_one_source_is_refused():
    with pytest.raises(ValueError, match="at least two source domains"):
        EDM(1)

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from edm_train.augment import AUGMENTATIONS, SourceImages, families
from edm_train.augment.base import SyntheticDomain
from edm_train.base.randomness import stream
from edm_train.data.images.preprocessing import Preprocessing

IN_MODULE = [name for name, cls in AUGMENTATIONS.items() if cls.__module__ == families.__name__]
NAMES = [name for name in IN_MODULE if name not in ("none", "double")]
IMAGES = torch.rand(4, 3, 40, 40, generator=torch.Generator().manual_seed(0))
DOMAINS = torch.zeros(4, dtype=torch.long)


@pytest.fixture
def build(quick):
    """On images that need no normalisation. The only other source image is the last."""
    plain = Preprocessing(40, mean=(0, 0, 0), std=(1, 1, 1))
    sources = SourceImages([np.array([3])], lambda rows: IMAGES[rows], plain)
    return lambda name: AUGMENTATIONS[name](quick, sources)


@pytest.mark.parametrize("name", NAMES)
def test_strength_varies_between_domains_and_flat_images_stay_finite(build, name):
    family, rng = build(name), stream(0)
    smooth, changes = interpolate(IMAGES[..., :4, :4], 40, mode="bilinear"), []
    for new in (family.new_domain(rng) for _ in range(8)):
        changes.append((family.apply(smooth, DOMAINS, new) - smooth).abs().mean())
        assert family.apply(torch.ones_like(IMAGES), DOMAINS, new).isfinite().all()
    assert max(changes) > 1.2 * min(changes) and max(changes) > 0.001


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"noise"}))
def test_one_domain_treats_every_image_alike(build, name):
    family = build(name)
    new = family.new_domain(stream(1))
    alone = family.apply(IMAGES[1:2], DOMAINS[:1], new)
    torch.testing.assert_close(family.apply(IMAGES, DOMAINS, new)[1:2], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_each_trains(learner_for, quick, name):
    learner = learner_for(quick.replace(augment=name, target=("dusk", "night", "noon")))
    assert learner.step(0).isfinite() and learner.batch(0).sizes == (4, 4)


def test_posterize_keeps_black_and_white(build):
    assert build("posterize").transform(IMAGES, 1).unique().tolist() == [0, 1]


def test_edges_are_dark_where_the_image_changes_and_white_elsewhere(build):
    step = (torch.arange(40) >= 20).float().expand(1, 3, 40, 40)
    row = build("edges").transform(step, np.array([0.002, 0.1, 2]))[0, 0, 7]
    assert (row < 0.5).nonzero().flatten().tolist() == [19, 20] and row[:18].min() == 1


def test_noise_has_its_deviation_and_differs_between_images(build):
    noisy = build("noise").apply(torch.full_like(IMAGES, 0.5), DOMAINS, SyntheticDomain(0.1))
    assert noisy.std() == pytest.approx(0.1, rel=0.05) and not torch.equal(noisy[0], noisy[1])


def test_affine_shifts_by_a_share_of_the_side_and_adds_no_black_corner(build):
    affine = build("affine")
    moved = affine.transform(IMAGES, np.array([0, 0, 0, 0.1, 0]))
    torch.testing.assert_close(moved[..., 4:], IMAGES[..., :-4], atol=1e-4, rtol=0)
    for _ in range(20):
        assert affine.transform(torch.ones_like(IMAGES), affine.draw(stream(_))).min() > 0.99


def test_fourier_takes_a_source_image_s_amplitudes_and_keeps_the_phases(build):
    fourier = build("fourier")
    other, _ = fourier.draw(stream(0))
    mixed, plain = (torch.fft.fft2(x) for x in (fourier.transform(IMAGES, (other, 1.0)), IMAGES))
    expected = torch.fft.fft2(IMAGES[3]).abs() * plain / plain.abs()
    torch.testing.assert_close(mixed, expected, atol=0.02, rtol=0)

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms
from torchvision.transforms import functional

from edm_train import Config
from edm_train.augment.basic import apply_changes, draw_boxes, draw_changes, pack_changes
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.training.plain import pil_transform

ADJUSTMENTS = (
    functional.adjust_brightness,
    functional.adjust_contrast,
    functional.adjust_saturation,
    functional.adjust_hue,
)


def test_every_order_of_changes_matches_torchvision():
    rng = np.random.default_rng(0)
    places = np.array(list(itertools.permutations(range(4))))
    images = torch.from_numpy(rng.random((24, 3, 5, 7), np.float32))
    images[..., 0] = images[:, :1, :, 0]  # Grey pixels have no hue.
    factors, hue = rng.uniform(0.5, 1.5, (24, 3)), rng.uniform(-0.5, 0.5, 24)
    flip, gray = np.arange(24) % 2 == 0, np.arange(24) % 5 == 0
    changes = torch.from_numpy(pack_changes(factors, hue, places, flip, gray))
    for i, ours in enumerate(apply_changes(images, changes)):
        expected = functional.hflip(images[i]) if flip[i] else images[i]
        for change in places[i].argsort():
            expected = ADJUSTMENTS[change](expected, [*factors[i], hue[i]][change])
        expected = functional.rgb_to_grayscale(expected, 3) if gray[i] else expected
        torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("shape", [(73, 73), (60, 100), (300, 20)])
def test_boxes_have_torchvisions_distribution(shape):
    torch.manual_seed(0)
    picture = Image.new("L", shape[::-1])
    draw = transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(picture, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(800)])
    ours = draw_boxes(np.tile(shape, (3000, 1)), 0.7, np.random.default_rng(0))
    assert (ours[:, :2] + ours[:, 2:] <= shape).all()
    for column in range(4):
        assert stats.ks_2samp(ours[:, column], theirs[:, column]).pvalue > 1e-3


def test_colours_and_flips_have_the_pil_pipelines_distribution():
    torch.manual_seed(0)
    pixels = np.full((8, 8, 3), (200, 120, 60), np.uint8)
    pixels[:, 4:] = 30, 90, 160
    config = Config(data="any", preset="fast", image_size=8, crop_area=1)
    plain = pil_transform(config, Preprocessing(8, mean=(0, 0, 0), std=(1, 1, 1)))
    theirs = torch.stack([plain(Image.fromarray(pixels)) for _ in range(1200)])
    changes = torch.from_numpy(draw_changes(3000, config, np.random.default_rng(0)))
    ours = apply_changes(functional.to_tensor(pixels).expand(3000, -1, -1, -1), changes)
    for channel in range(3):
        assert stats.ks_2samp(ours[:, channel, 0, 0], theirs[:, channel, 0, 0]).pvalue > 1e-3
    assert (ours[:, 0] == ours[:, 1]).all((1, 2)).float().mean() == pytest.approx(0.1, abs=0.02)

import shutil

import numpy as np
import pytest
from PIL import Image

from analysis import figure_1
from edm_train import InputError


@pytest.fixture
def data(tmp_path):
    """A class has its own direction of stripes and, except in the grey target, its own colour."""
    rng = np.random.default_rng(0)
    for domain in ("one", "two", "grey"):
        for name, channel in {"across": 0, "down": 2}.items():
            folder = tmp_path / "data" / domain / name
            folder.mkdir(parents=True)
            for number in range(8):
                stripes = np.tile(rng.permutation([40, 220] * 4).repeat(4), (32, 1))
                pixels = np.dstack([stripes.T if name == "across" else stripes] * 3)
                pixels += rng.integers(0, 20, (32, 32, 1))
                if domain != "grey":
                    pixels[..., channel] = 255
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return str(tmp_path / "data")


def test_the_cue_that_the_target_lacks_falls_to_chance(data, tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(figure_1, "save", lambda figure, path: saved.append(figure))
    figure_1.command(data, "grey", out=tmp_path / "out")
    titles, shape, colour = np.reshape(saved[0].axes, (3, 3))
    assert [axes.get_title("left") for axes in titles] == [
        "Source: one",
        "Source: two",
        "Target: grey",
    ]
    assert {axes.get_xlabel() for axes in shape} == {"Shape alone: 100% right"}
    assert {axes.get_xlabel() for axes in colour[:2]} == {"Colour alone: 100% right"}
    assert colour[2].get_xlabel() == "Colour alone: 50% right"


def test_a_target_without_labels_is_refused(data, tmp_path):
    loose = shutil.move(f"{data}/grey/down", tmp_path / "loose")
    with pytest.raises(InputError, match="labelled images in every domain"):
        figure_1.command(data, str(loose), sources=("one", "two"), out=tmp_path / "out")

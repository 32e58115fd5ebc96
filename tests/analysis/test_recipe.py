"""The search for a recipe."""

from types import SimpleNamespace

from analysis import PAPER_FIGS
from analysis.recipe import effects
from edm_train.sweeps.sweep_file import expand, read_sweep_file


def test_each_effect_stands_apart_and_no_target_judges_itself():
    grids = read_sweep_file(PAPER_FIGS.parent / "sweeps/recipe/1_search.toml", {}).grids

    def result(config):
        frozen = config.method_settings["batch_norm"] == "frozen"
        scores = {
            name: SimpleNamespace(
                accuracy=0.5 + 0.03 * frozen + 0.1 * config.trivial_augment * (name == "sketch")
            )
            for name in config.target
        }
        return SimpleNamespace(
            config=config.model_dump(), targets=config.target, target_scores=scores, hardware="CPU"
        )

    table = effects([result(config) for grid in grids for config in expand(grid)])
    assert table.columns[1:] == ["art_painting", "cartoon", "photo", "sketch", "Mean"]
    assert {name: [cell.numbers[""] for cell in cells] for name, *cells in table.rows} == {
        "Frozen BatchNorm": [3, 3, 3, 3, 3],
        "TrivialAugment": [5, 5, 0, 0, 2.5],
        "More greyscale": [0, 0, 0, 0, 0],
        "The higher rate": [0, 0, 0, 0, 0],
    }

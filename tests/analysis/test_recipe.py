"""The search for a recipe."""

from dataclasses import replace

from analysis import PAPER_FIGS
from analysis.recipe import left_out
from edm_train.studies.results.finding import read_results


def test_a_targets_own_score_never_enters_its_column():
    def rescored(result):
        on_sketch = 0.2 if result.config["trivial_augment"] else 0.1
        scores = {
            name: replace(own, accuracy=on_sketch if name == "sketch" else 0.5)
            for name, own in result.target_scores.items()
        }
        return replace(result, target_scores=scores)

    results = read_results(PAPER_FIGS / "recipe/records")
    table = left_out([*map(rescored, results)])
    assert len(table.rows) == len(results) / 2
    for row in table.rows:
        cells = dict(zip(table.columns, row, strict=True))
        judged_on_sketch = 20 if float(cells["trivial_augment"]) else 10
        found = [cells[name].numbers[""] for name in ("art_painting", "cartoon", "photo", "sketch")]
        assert found == [judged_on_sketch, 50, 50, 50]

"""The search for a recipe."""

from dataclasses import replace

from analysis import PAPER_FIGS
from analysis.recipe import left_out
from edm_train.studies.results.finding import read_results


def test_a_targets_own_score_never_enters_its_column():
    def rescored(result):
        on_sketch = 0.2 if result.config["trivial_augment"] else 0.1
        scores = {
            name: replace(score, accuracy=on_sketch if name == "sketch" else 0.5)
            for name, score in result.target_scores.items()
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


def test_a_recipe_that_lacks_a_run_is_left_out_and_named():
    results = read_results(PAPER_FIGS / "recipe/records")
    lost = next(run for run in results if run.config["method"] == "mixstyle")
    table = left_out([run for run in results if run is not lost])
    assert len(table.rows) == len(results) / 2 - 1
    _, note = table.notes
    assert "method=mixstyle" in note
    assert f"none of its runs holds out {' or '.join(sorted(lost.targets))}." in note

"""`python -m analysis.recipe`: which recipe would each target choose, without seeing its images?"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis import PAPER_FIGS
from edm_train.base.tables import Table, TableCell, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.run.result import RunResult
from edm_train.studies.results.finding import read_results
from edm_train.studies.settings import settings_of, spell, varying

METHOD = (
    "Each run holds out two domains. A target's column takes the runs that hold it out, and gives "
    "their mean accuracy on the other held-out domain, so no image of that target enters it. "
    "The mean of the columns does draw on every domain. Each run has one seed."
)


def command(out: Path = PAPER_FIGS / "recipe") -> None:
    """Tabulate each recipe's accuracy on left-out sources, from the records in OUT/records.

    Args:
        out: Where the records are, and the table goes.
    """
    tables = [left_out(read_results(out / "records"))]
    write_tables(tables, out / "search")
    print_tables(tables)


def left_out(results: Sequence[RunResult]) -> Table:
    scores = _scores_by_recipe(results)
    varied = list(scores.index.names)
    hardware = "; ".join(sorted({result.hardware for result in results}))
    notes = [f"{METHOD} Hardware: {hardware}."]

    # A mean over only some of the targets could not be compared with the others.
    is_complete = scores.notna().all(axis=1)
    notes += _notes_on_incomplete(scores[~is_complete])
    scores = scores[is_complete].copy()

    scores["Mean"] = scores.mean(axis=1)
    scores = scores.sort_values("Mean", ascending=False)
    ranks = scores.rank(method="min", ascending=False).astype(int).to_numpy()
    recipes = scores.index.to_frame().to_numpy()
    rows = []
    for recipe, row_scores, row_ranks in zip(recipes, scores.to_numpy(), ranks, strict=True):
        entries = [
            TableCell(f"{score:.1f}", {"": round(score, 6)}, rank)
            for score, rank in zip(row_scores, row_ranks, strict=True)
        ]
        rows.append([*recipe, *entries])
    title = "Accuracy on a left-out source (sweeps/recipe/search.toml)"
    return Table(title, [*varied, *scores.columns], rows, notes)


def _scores_by_recipe(results: Sequence[RunResult]) -> pd.DataFrame:
    """A row for each recipe, indexed by the settings that vary, and a column for each target."""
    # Without the method's name, erm.batch_norm and mixstyle.batch_norm share a column.
    all_settings = [
        {name.split(".")[-1]: value for name, value in settings_of(result).items()}
        for result in results
    ]
    varied = [name for name in varying(all_settings) if name not in ("data", "eval_every")]
    scores = []
    for result, settings in zip(results, all_settings, strict=True):
        recipe = {name: str(settings[name]) for name in varied}
        first, second = result.targets
        for target, other in (first, second), (second, first):
            accuracy = 100 * (result.target_scores[other].accuracy or 0)
            scores.append(recipe | {"target": target, "accuracy": accuracy})
    return pd.DataFrame(scores).pivot_table("accuracy", varied, "target")


def _notes_on_incomplete(scores: pd.DataFrame) -> list[str]:
    recipes = scores.index.to_frame().to_dict("records")
    notes = []
    for recipe, is_missing in zip(recipes, scores.isna().to_numpy(), strict=True):
        targets = " or ".join(scores.columns[is_missing])
        settings = " ".join(spell(recipe))
        notes.append(f"The recipe {settings} is left out: none of its runs holds out {targets}.")
    return notes


if __name__ == "__main__":
    run(command, "python -m analysis.recipe")

"""`python -m analysis.recipe`: which recipe would each target choose, without seeing its images?"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis import PAPER_FIGS
from edm_train.base.tables import Entry, Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.run.result import Result
from edm_train.studies.results.comparison import varying
from edm_train.studies.results.finding import read_results
from edm_train.studies.settings import settings_of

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


def left_out(results: Sequence[Result]) -> Table:
    # Without the method's name, erm.batch_norm and mixstyle.batch_norm share a column.
    settings = [{k.split(".")[-1]: v for k, v in settings_of(own).items()} for own in results]
    varied = [name for name in varying(settings) if name not in ("data", "eval_every")]
    scores = pd.DataFrame(
        {name: str(own[name]) for name in varied}
        | {"target": target, "accuracy": 100 * (result.target_scores[judge].accuracy or 0)}
        for result, own in zip(results, settings, strict=True)
        for target, judge in (result.targets, result.targets[::-1])
    ).pivot_table("accuracy", varied, "target")
    scores = scores.dropna()  # A recipe is ranked once every target has judged it.
    scores["Mean"] = scores.mean(axis=1)
    scores = scores.sort_values("Mean", ascending=False)
    ranks = scores.rank(method="min", ascending=False).astype(int)
    recipes = scores.index.to_frame().to_numpy()
    rows = [
        [
            *recipe,
            *(Entry(f"{x:.1f}", {"": round(x, 6)}, n) for x, n in zip(own, rank, strict=True)),
        ]
        for recipe, own, rank in zip(recipes, scores.to_numpy(), ranks.to_numpy(), strict=True)
    ]
    notes = [f"{METHOD} Hardware: {'; '.join(sorted({own.hardware for own in results}))}."]
    title = "Accuracy on a left-out source (sweeps/recipe/search.toml)"
    return Table(title, [*varied, *scores.columns], rows, notes)


if __name__ == "__main__":
    run(command, "python -m analysis.recipe")

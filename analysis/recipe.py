"""`python -m analysis.recipe`: which settings help a short run, judged without the target?"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis import PAPER_FIGS
from edm_train.commands.dispatch import run
from edm_train.results.estimates import signed
from edm_train.results.finding import read_results
from edm_train.runs.result import Result
from edm_train.tables import Entry, Table, print_tables, write_tables

METHOD = (
    "Points of accuracy: the mean of the runs with that change, less that of the runs without. "
    "Each run holds out two domains. A target's column takes the runs that hold it out, and scores "
    "them on the other held-out domain, so no image of that target enters it. The runs are those "
    "of sweeps/recipe/1_search.toml, with one seed."
)


def command(out: Path = PAPER_FIGS / "recipe") -> None:
    """Tabulate each factor's effect on a left-out source, from the records in OUT/records.

    Args:
        out: Where the records are and the table goes.
    """
    tables = [effects(read_results(out / "records"))]
    write_tables(tables, out / "effects")
    print_tables(tables)


def effects(results: Sequence[Result]) -> Table:
    scores = pd.DataFrame(
        {
            "target": target,
            "accuracy": 100 * (result.target_scores[judge].accuracy or 0),
            "lr": result.config["lr"],
            "Frozen BatchNorm": result.config["method_settings"]["batch_norm"] == "frozen",
            "TrivialAugment": result.config["trivial_augment"] > 0,
            "More greyscale": result.config["grayscale"] > 0.1,
        }
        for result in results
        for target, judge in (result.targets, result.targets[::-1])
    )
    lowest = scores.groupby("Frozen BatchNorm")["lr"].transform("min")
    scores["The higher rate"] = scores.pop("lr") > lowest
    targets, rows = sorted(set(scores["target"])), []
    for factor in scores.columns[2:]:
        means = scores.pivot_table("accuracy", "target", factor)
        gains = means[True] - means[False]
        cells = [Entry(signed(gain, 1), {"": round(gain, 6)}) for gain in (*gains, gains.mean())]
        rows.append([factor, *cells])
    notes = [f"{METHOD} Hardware: {'; '.join(sorted({own.hardware for own in results}))}."]
    return Table(
        "What each change does to a left-out source", ["Change", *targets, "Mean"], rows, notes
    )


if __name__ == "__main__":
    run(command, "python -m analysis.recipe")

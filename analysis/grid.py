"""`python -m analysis.grid`: the keys and clicks that the browser's grid saves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import PAPER_FIGS
from analysis.measurements import on_each_target, read_measurements, write_measurements
from edm_theory.site.job.teaching import LABELS_PER_UPDATE, ROUND
from edm_theory.site.picking import grid_of_one_class, most_instructive
from edm_theory.site.preview import HeadPreview
from edm_train.base.display import with_formats
from edm_train.base.randomness import stream
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.features.subject import Subject
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS

LABELS = 60
"""One at a time. The grid is to reach the accuracy that so many give."""
MOST_KEYED = 10
"""The page gives so many classes a key each. More are searched for."""
NOTE = (
    f"The accuracy that {LABELS} labels give one at a time, on a random third of each target that "
    "was never asked about, and the actions from which each way keeps it. Curves are means over "
    "targets and seeds, with --preset auto. The data's labels play a labeller who never errs. An "
    "action is a key or a click. A grid takes one to confirm it, and for each wrong image either "
    "its class's keys while pointing at it, or a click and then the keys once for each class."
)


def keys_of(classes: Sequence[str]) -> np.ndarray:
    """For each class: one key, or the fewest letters that put it first in the search, and Enter."""
    if len(classes) <= MOST_KEYED:
        return np.ones(len(classes), int)
    names = sorted(name.lower() for name in classes)

    def letters(name: str) -> int:
        lengths = range(1, len(name) + 1)
        return next(n for n in lengths if name == next(x for x in names if x.startswith(name[:n])))

    return np.array([letters(name.lower()) + 1 for name in classes])


def trial(subject: Subject, seed: int) -> Iterator[dict[str, Any]]:
    """After each update of the head: the images seen, the actions so far, and the accuracy."""
    features = subject.require("features")
    truth = subject.label
    keys = keys_of(subject.classes)
    rows = stream(seed, "teaching").permutation(subject.labelled(subject.pick_target()))
    test, pool = np.split(rows, [len(rows) // 3])
    budget = LABELS * keys.mean()

    for way in "single", "grid":
        logits = subject.require("logits")
        seen = pool[:0]
        pointing = clicking = 0
        while True:
            accuracy = round(np.mean(logits[test].argmax(axis=1) == truth[test]), 4)
            counts = {"images": len(seen), "pointing": pointing, "clicking": clicking}
            yield {"seed": seed, "way": way, "accuracy": accuracy} | counts
            left = pool[~np.isin(pool, seen)]
            if not len(left) or (len(seen) >= LABELS if way == "single" else pointing >= budget):
                break
            known = features[left], logits[left], truth[seen]
            if way == "single":
                shown = left[most_instructive(*known, ROUND, seed)[:LABELS_PER_UPDATE]]
                pointing += int(keys[truth[shown]].sum())
                clicking = pointing
            else:
                label, places = grid_of_one_class(*known, seed)
                shown = left[places]
                wrong = truth[shown][truth[shown] != label]
                pointing += 1 + int(keys[wrong].sum())
                clicking += 1 + len(wrong) + int(keys[np.unique(wrong)].sum())
            seen = np.append(seen, shown)
            preview = HeadPreview(subject, {row: truth[row] for row in seen}, ENOUGH_SOURCE_ROWS)
            logits = preview.head().logits(features)


def needed(cells: pd.DataFrame, cost: str, accuracy: float) -> float:
    """The `cost` from which the mean curve keeps the accuracy. NaN if it ends below it.

    A grid counts only once it is paid for in full.
    """
    by_cost = cells.pivot_table("accuracy", cost, ["target", "seed"]).ffill().mean(axis=1)
    lowest_from_here = by_cost[::-1].cummin()
    return lowest_from_here.index[lowest_from_here >= accuracy - 1e-9].min()


def summary(cells: pd.DataFrame) -> dict[str, float]:
    singles = cells[cells["way"] == "single"]
    grids = cells[cells["way"] == "grid"]
    curves = singles.groupby(["target", "seed"])["accuracy"]
    accuracy = curves.last().mean()
    return {
        "Seeds": cells["seed"].nunique(),
        "No labels, %": 100 * curves.first().mean(),
        "Accuracy, %": 100 * accuracy,
        "One at a time": needed(singles, "pointing", accuracy),
        "Grid, pointing": needed(grids, "pointing", accuracy),
        "Grid, clicking": needed(grids, "clicking", accuracy),
        "Images seen in grids": needed(grids, "images", accuracy),
    }


def table(cells: pd.DataFrame, by: list[str], title: str, notes: Sequence[str] = ()) -> Table:
    groups = cells.groupby(by, sort=False)
    frame = pd.DataFrame(dict(zip(by, key, strict=True)) | summary(each) for key, each in groups)
    formats = {name: "{:.1f}" if "%" in name else "{:.0f}" for name in frame.columns[len(by) :]}
    return Table.of(title, with_formats(frame, formats), list(notes))


def command(
    data: tuple[Path, ...] = (),
    seeds: int = 10,
    runs: Path = Path("runs/teaching"),
    out: Path = PAPER_FIGS / "grid",
) -> None:
    """Count the keys and clicks that one accuracy takes, one image at a time and in grids.

    Args:
        data: First run the study on these data sets, with each domain as the target in turn.
        seeds: How many splits of each target.
        runs: Where to train.
        out: Where the records are and the output goes.
    """
    for path in data:
        measured = on_each_target(trial, path, runs, seeds)
        write_measurements(out, path.stem, measured)
    cells = read_measurements(out)
    tables = [
        table(cells, ["data"], "Actions for the same accuracy", [NOTE]),
        table(cells, ["data", "target"], "On each target"),
    ]
    write_tables(tables, out / "grid")
    print_tables(tables)


if __name__ == "__main__":
    run(command, "python -m analysis.grid")

"""`python -m analysis.teaching`: accuracy on a new site against the number of its labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from analysis import PAPER_FIGS
from analysis.measurements import on_each_target, read_measurements, write_measurements
from edm_theory.common.theme import caption, looks, panels, save, theme
from edm_theory.site.picking import most_instructive
from edm_theory.site.preview import HeadPreview
from edm_train.base.display import with_formats
from edm_train.base.randomness import stream
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.features.subject import Subject

ROUND = 20
"""Labels in a round, as `label --for training` picks by default."""
ROUNDS = 3
SEEDS = 10
OURS = "Picked"
AT_RANDOM = "Random"
PLAIN = "Plain regression"
NOTE = (
    f"Accuracy on a random third of each target that was never asked about, over {SEEDS} seeds, "
    f"with --preset auto. {OURS}: rounds of {ROUND} from `label --for training`. {AT_RANDOM}: "
    f"the same head on random labels. {PLAIN}: scikit-learn's default on those random labels alone."
)


def trial(subject: Subject, seed: int) -> Iterator[dict[str, Any]]:
    """The scores of each method after each round. The target's labels play the labeller."""
    features = subject.require("features")
    truth = subject.label
    rows = stream(seed, "teaching").permutation(subject.labelled(subject.pick_target()))
    test, pool = np.split(rows, [len(rows) // 3])

    def logits_after(labelled: np.ndarray) -> np.ndarray:
        return HeadPreview(subject, {row: truth[row] for row in labelled}).head().logits(features)

    def cell(method: str, count: int, predicted: np.ndarray) -> dict[str, Any]:
        is_right = pd.Series(predicted == truth[test])
        recalls = is_right.groupby(truth[test]).mean()
        return {
            "seed": seed,
            "labels": count,
            "method": method,
            "accuracy": round(is_right.mean(), 4),
            "balanced": round(recalls.mean(), 4),
        }

    logits = subject.require("logits")
    for method in OURS, AT_RANDOM, PLAIN:
        yield cell(method, 0, logits[test].argmax(axis=1))

    picked = pool[:0]
    for count in range(ROUND, ROUND * ROUNDS + 1, ROUND):
        left = pool[~np.isin(pool, picked)]
        best = most_instructive(features[left], logits[left], truth[picked], ROUND, seed)
        picked = np.append(picked, left[best])
        logits = logits_after(picked)
        yield cell(OURS, count, logits[test].argmax(axis=1))

        random = pool[:count]
        yield cell(AT_RANDOM, count, logits_after(random)[test].argmax(axis=1))
        plain = LogisticRegression(max_iter=1000).fit(features[random], truth[random])
        yield cell(PLAIN, count, plain.predict(features[test]))


def table(
    cells: pd.DataFrame, by: list[str], score: str, title: str, notes: Sequence[str] = ()
) -> Table:
    means = 100 * cells.pivot_table(score, by, ["method", "labels"], sort=False)
    frame = means[OURS].add_suffix(" labels")
    for method in AT_RANDOM, PLAIN:
        frame[f"{method}, {ROUND * ROUNDS}"] = means[method, ROUND * ROUNDS]
    frame = with_formats(frame.reset_index(), dict.fromkeys(frame.columns, "{:.1f}"))
    return Table.of(title, frame, list(notes))


@theme()
def draw(cells: pd.DataFrame, path: Path) -> None:
    figure, row = panels(cells["data"].nunique())
    for (name, group), axes in zip(cells.groupby("data", sort=False), row, strict=True):
        by_seed = 100 * group.pivot_table("accuracy", ["method", "labels"], "seed")
        for method, look in looks([OURS, AT_RANDOM, PLAIN]).items():
            mean = by_seed.loc[method].mean(axis=1)
            band = 2 * by_seed.loc[method].sem(axis=1)
            axes.plot(mean, label=method, **vars(look))
            axes.fill_between(mean.index, mean - band, mean + band, color=look.color, alpha=0.15)
        axes.set(title=name, xlabel="Labels", ylabel="Accuracy, %", xticks=group.labels.unique())
    row[0].legend()
    caption(figure, [f"{NOTE} Bands: two standard errors."])
    save(figure, path)


def command(
    data: tuple[Path, ...] = (),
    runs: Path = Path("runs/teaching"),
    out: Path = PAPER_FIGS / "teaching",
) -> None:
    """Draw accuracy against labels, for picked labels, random ones and plain regression.

    Args:
        data: First run the study on these data sets, with each domain as the target in turn.
        runs: Where to train.
        out: Where the records are and the output goes.
    """
    for path in data:
        measured = on_each_target(trial, path, runs, SEEDS)
        write_measurements(out, path.stem, measured)
    cells = read_measurements(out)
    tables = [
        table(cells, ["data"], "accuracy", "Accuracy against labels", [NOTE]),
        table(cells, ["data"], "balanced", "Mean accuracy of the classes"),
        table(cells, ["data", "target"], "accuracy", "Accuracy on each target"),
    ]
    write_tables(tables, out / "teaching")
    draw(cells, out / "teaching.png")
    print_tables(tables)


if __name__ == "__main__":
    run(command, "python -m analysis.teaching")

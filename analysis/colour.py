"""`python -m analysis.colour`: where colours really differ, do synthetic styles help?"""

from pathlib import Path
from typing import Any

import pandas as pd

from analysis import PAPER_FIGS
from edm_theory.api import radius
from edm_theory.radius.wording import title
from edm_train import Config, fit
from edm_train.base.files import read_json, write_json
from edm_train.base.tables import Table, TableCell, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.layouts.discover import open_catalog
from edm_train.studies.results.means import gain_entry, mean_entry, mean_over_targets
from edm_train.studies.results.wording import GAINS, MEANS

FORMAT_VERSION = 1
AUGMENTS = ("none", "double", "edm", "edm-wide", "aimed")
RESTYLING = ("edm", "edm-wide", "aimed")
STEPS = 200  # Set by hand.
METRICS = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"}
COLUMNS = ["Target", "Augmentation", "r"]
METHOD = (
    f"ERM with the small preset for {STEPS} steps. r is the distance in style space from the "
    "target to the hull of the sources and the synthetic domains, whatever the network. aimed "
    "reads the target's unlabelled images, so it is not blind."
)


def command(
    data: str | None = None,
    target: tuple[str, ...] = (),
    seeds: tuple[int, ...] = (0, 1, 2),
    runs: Path = Path("runs/colour"),
    out: Path = PAPER_FIGS / "colour",
) -> None:
    """Tabulate accuracy and r under each augmentation, from the records in OUT/records.

    Args:
        data: First make the records of this data set.
        target: Only of these targets.
        seeds: Each trains every augmentation on the same batches.
        runs: Where to train.
        out: Where the records are and the table goes.
    """
    if data:
        for seed in seeds:
            for name in target or open_catalog(data).domains:
                stem = f"{Path(data).stem}-{name}-{seed}"
                config = Config(data=data, target=(name,), preset="small", steps=STEPS, seed=seed)
                write_json(out / "records" / f"{stem}.json", measure(config, runs / stem))
    records = [read_json(path, FORMAT_VERSION) for path in sorted(out.glob("records/*.json"))]
    all_runs = pd.json_normalize(records, "runs", ["data", "target", "seed", "hardware"])
    tables = [
        table(name, runs_on_data, metric)
        for name, runs_on_data in all_runs.groupby("data")
        for metric in METRICS
    ]
    write_tables(tables, out / "colour")
    print_tables(tables)


def measure(config: Config, folder: Path) -> dict[str, Any]:
    (target,) = config.target
    models = {name: fit(config.replace(augment=name), folder / name) for name in AUGMENTS}
    styles = radius(models["none"], space="style", curves=RESTYLING)
    r = {name: curve.r[-1] for name, curve in styles.curves.items()}
    runs = [
        {"augment": name, "r": r.get(name, styles.start)}
        | {metric: getattr(model.target_scores[target], metric) for metric in METRICS}
        for name, model in models.items()
    ]
    facts = {"data": Path(config.data).stem, "target": target, "seed": config.seed}
    hardware = models["none"].hardware
    return {"format_version": FORMAT_VERSION, **facts, "hardware": hardware, "runs": runs}


def table(data: str, runs: pd.DataFrame, metric: str) -> Table:
    scores = runs.pivot_table(metric, "seed", ["target", "augment"])
    strata = {name: [scores[name].dropna()] for name in sorted(set(runs["target"]))}
    if len(strata) > 1:
        strata["average"] = [of_target for (of_target,) in strata.values()]
    radii = runs.groupby(["target", "augment"])["r"].mean()
    rows: list[list[TableCell | str]] = []
    for target, frames in strata.items():
        for augment in AUGMENTS:
            r_cell: TableCell | str = "–"
            if target in radii:
                r = radii[target, augment]
                r_cell = TableCell(f"{r:.3f}", {"": r})
            differences = [frame[augment] - frame["none"] for frame in frames]
            mean = mean_over_targets([frame[augment].to_dict() for frame in frames])
            gain = mean_over_targets([difference.to_dict() for difference in differences])
            gain_cell = "–" if augment == "none" else gain_entry(gain)
            rows.append([target, title(augment), r_cell, mean_entry(mean), gain_cell])
    notes = [f"{METHOD} Hardware: {'; '.join(sorted(set(runs['hardware'])))}.", MEANS, GAINS]
    return Table(f"{METRICS[metric]}: {data}", [*COLUMNS, METRICS[metric], "Gain"], rows, notes)


if __name__ == "__main__":
    run(command, "python -m analysis.colour")

"""`python -m analysis.writers`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import PAPER_FIGS
from analysis.writers.records import AUGMENTS, Plan, study
from edm_theory.estimates.radius_figures import plot_curves
from edm_theory.maths.curves import Curve, title
from edm_theory.theme import caption, count_axis, panels, save, theme
from edm_train.commands.dispatch import run
from edm_train.files import read_json, write_json
from edm_train.results.estimates import estimate, gain_entry, mean_entry
from edm_train.tables import Entry, Table, print_tables, write_tables

FORMAT_VERSION = 1


def command(
    data: str | None = None, runs: Path = Path("runs/writers"), out: Path = PAPER_FIGS / "writers"
) -> None:
    """Draw the error on unseen writers, and r, against the number of writers trained on.

    Args:
        data: First run the study on this data, such as writers, and write OUT/record.json.
        runs: Where to train.
        out: Where the record is and the output goes.
    """
    if data:
        found = study(data, runs, Plan())
        write_json(out / "record.json", {"format_version": FORMAT_VERSION} | found)
    record = read_json(out / "record.json", FORMAT_VERSION)
    cells = pd.DataFrame(record["cells"])
    error, r = (cells.pivot_table(name, "seed", ["augment", "n"]) for name in ("error", "r"))
    tables = [error_table(error, record), guarantee_table(record)]
    write_tables(tables, out / "writers")
    draw(error, r, record["plan"], out / "writers.png")
    print_tables(tables)


def worth(error: float, real: pd.Series) -> str:
    """How many real writers give that error, read off the measured curve against log N."""
    if error < real.min():
        return f"over {real.index.max()}"
    return f"{np.exp(np.interp(-error, -real.cummin(), np.log(real.index))):.0f}"


def error_table(error: pd.DataFrame, record: dict[str, Any]) -> Table:
    plan, rows = record["plan"], []
    for n in plan["counts"]:
        row: list[Entry | str] = [str(n), mean_entry(estimate(error["none", n]))]
        for augment in AUGMENTS[1:]:
            change = estimate(error[augment, n] - error["none", n])
            is_clear = change is not None and (change.high or 0) < 0
            writers = worth(error[augment, n].mean(), error["none"].mean())
            row += [gain_entry(change), writers if is_clear else "no clear gain"]
        rows.append(row)
    columns = [
        name for a in AUGMENTS[1:] for name in (f"Change with {title(a)}", f"{title(a)} is worth")
    ]
    note = (
        f"Percent, over {plan['seeds']} seeds; changes are paired, with 95% intervals. The tiny "
        f"network at {plan['image_size']} px, {plan['steps']} steps on {plan['images']} images, "
        f"with no other augmentation, on {record['hardware']}. Worth is the number of real writers "
        "with the same error, where the gain is clear."
    )
    heading = f"Error on {plan['held_out']} unseen writers"
    return Table(heading, ["Writers", "Error", *columns], rows, [note])


def guarantee_table(record: dict[str, Any]) -> Table:
    found, theorem = record["new_domain"], record["theorem"]
    rows = [
        [f"Measured error on {found['domains']} held-out writers", f"{found['measured']:.1%}"],
        ["A new writer's expected error, at most (certified)", f"{found['bound']:.1%}"],
        ["Nine new writers in ten, at most (certified)", f"{found['tail_bound']:.1%}"],
        [f"Theorem 1 as printed, for {theorem['target']} (proxy)", f"{theorem['total']:.2f}"],
    ]
    heading = f"One model, trained on half the images of {theorem['n']} writers"
    return Table(heading, ["", "Value"], rows, [record["real"]["verdict"]])


@theme()
def draw(error: pd.DataFrame, r: pd.DataFrame, plan: dict[str, Any], path: Path) -> None:
    figure, row = panels(2)
    for values, axes in zip((100 * error, r), row, strict=True):
        plot_curves(axes, plan["counts"], {a: Curve.over(values[a].to_numpy()) for a in AUGMENTS})
        count_axis(axes, plan["counts"], "N: real writers")
    row[0].set(title="Error on unseen writers", ylabel="Error, %", ylim=(0, None))
    row[1].set(title="Distance to unseen writers", ylabel="r (energy distance)")
    line = f"{plan['images']} training images at every N. Bands: 95% over {plan['seeds']} seeds."
    caption(figure, [f"{line} r: in one model, with 8 synthetic domains."])
    save(figure, path)


if __name__ == "__main__":
    run(command, "python -m analysis.writers")

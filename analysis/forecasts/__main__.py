"""`python -m analysis.forecasts`."""

from pathlib import Path

import pandas as pd

from analysis import PAPER_FIGS
from analysis.forecasts.records import IMAGES, read_record, record_targets
from analysis.forecasts.trials import DRAWS, LABELS, trials
from edm_theory.theme import BLUE, INK, ORANGE, caption, panels, save, theme
from edm_train.commands.dispatch import run
from edm_train.console import track
from edm_train.errors import InputError
from edm_train.tables import Table, print_tables, write_tables

EVIDENCE = {
    ("none", False): "Confidence alone",
    ("stronger", False): "A stronger second opinion",
    ("weaker", False): "A weaker second opinion",
    ("none", True): f"{LABELS} labels",
    ("stronger", True): f"{LABELS} labels and a stronger opinion",
    ("weaker", True): f"{LABELS} labels and a weaker opinion",
}
NOTE = (
    f"Points of error, on {IMAGES} images a domain, with {DRAWS} draws of each shift. The plain "
    "forecast is COT or, with labels, their mean. Weak and middling are heads on a frozen "
    "ResNet-18 at 64 and 160 px, and strong is the preset frozen. The rules were developed on PACS."
)


def command(
    data: str | None = None,
    runs: Path = Path("runs/forecasts"),
    out: Path = PAPER_FIGS / "forecasts",
) -> None:
    """Rerun the benchmark of forecasts from the logits in OUT/records.

    Args:
        data: First train the models for every target of this data set, and record their logits.
        runs: Where to train them.
        out: Where the records are and the output goes.
    """
    if data:
        record_targets(data, runs, out / "records")
    if not (paths := sorted(out.glob("records/*.json"))):
        raise InputError(f"{out} has no records. Give --data to make them.")
    found = pd.DataFrame(
        each
        for path in track(paths, "Forecasting", len(paths))
        for each in trials(read_record(path))
    )
    found["evidence"] = [EVIDENCE[key] for key in zip(found.judge, found.labelled, strict=True)]
    unlabelled = found[~found.labelled & (found.judge != "weaker")]
    tables = [
        summary("How far forecasts miss", found, ["data", "evidence"], [NOTE]),
        summary("By model", unlabelled, ["data", "evidence", "model"]),
        summary("By shift", unlabelled, ["data", "evidence", "shift"]),
        summary("By judge", unlabelled.dropna(), ["data", "judge_name"]),
    ]
    write_tables(tables, out / "benchmark")
    draw(found, out / "benchmark.png")
    print_tables(tables)


def summary(
    title: str, found: pd.DataFrame, by: list[str], notes: list[str] | None = None
) -> Table:
    rows = [
        [
            *keys,
            f"{100 * (own.error - own.true).abs().mean():.1f}",
            f"{100 * (own.plain - own.true).abs().mean():.1f}",
            f"{own.true.between(own.low - 1e-9, own.high + 1e-9).mean():.0%}",
            f"{100 * (own.high - own.low).mean():.1f}",
            str(len(own)),
        ]
        for keys, own in found.groupby(by)
    ]
    names = [name.partition("_")[0].capitalize() for name in by]
    columns = [*names, "Mean miss", "Plain forecast's", "Range holds", "Mean width", "Forecasts"]
    return Table(title, columns, rows, notes or [])


@theme()
def draw(found: pd.DataFrame, path: Path) -> None:
    shown = [EVIDENCE[key] for key in (("none", False), ("stronger", False), ("stronger", True))]
    figure, row = panels(len(shown))
    for evidence, axes in zip(shown, row, strict=True):
        groups = found[found.evidence == evidence].groupby("data")
        for (data, own), color in zip(groups, (ORANGE, BLUE), strict=False):
            axes.scatter(100 * own.true, 100 * own.error, s=9, color=color, alpha=0.5, label=data)
        axes.axline((0, 0), slope=1, color=INK, linewidth=1, linestyle="--")
        axes.set(title=evidence, xlabel="True error, %", xlim=(0, 100), ylim=(0, 100))
    row[0].set_ylabel("Forecast error, %")
    row[0].legend()
    caption(figure, ["Each point is one model on one target, as it is or with its shares moved."])
    save(figure, path)


if __name__ == "__main__":
    run(command, "python -m analysis.forecasts")

"""`python -m analysis`."""

from collections.abc import Sequence
from pathlib import Path

from analysis import PAPER_FIGS
from edm_train.base.console import say, track
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError, unknown
from edm_train.base.files import write_text
from edm_train.cli.dispatch import run


def command(
    runs: Path | None = None,
    out: Path | None = None,
    data: str | None = None,
    only: tuple[str, ...] = (),
) -> None:
    """Draw every table and figure from the records in OUT/records.

    Args:
        runs: A folder of your own runs, which are first reduced to records.
        out: Where the records are and the output goes. By default RUNS/figures, or paper_figs.
        data: Where the data of --runs has moved.
        only: Some of the tables and figures, such as table_1 figure_3.
    """
    from analysis.paper import figures as paper_figures
    from analysis.paper import (
        study_figures,
        study_tables,
    )
    from analysis.paper import tables as paper_tables
    from analysis.paper.evidence import load_evidence
    from edm_theory.common.theme import save, theme
    from edm_train.base.tables import write_tables

    tables = paper_tables.TABLES | study_tables.TABLES
    figures = paper_figures.FIGURES | study_figures.FIGURES
    for name in set(only) - {*tables, *figures}:
        raise unknown("table or figure", name, [*tables, *figures])
    out = out or (runs / "figures" if runs else PAPER_FIGS)
    check_destination(out)
    if runs:
        from analysis.record import record_runs

        record_runs(runs, out / "records", data)
    elif not (out / "records").is_dir():
        raise InputError(f"{out} has no folder named records. Give --runs to make them.")
    evidence = load_evidence(out)
    names = only or [*tables, *figures]
    for name in track(names, "Drawing", len(names)):
        if name in tables:
            sheets = [sheet for sheet in tables[name](evidence) if sheet.rows]
            if sheets:
                write_tables(sheets, out / "tables" / name)
            continue
        with theme():
            for suffix, figure in figures[name](evidence):
                stem = out / "figures" / f"{name}{suffix}"
                for ending in (".png", ".pdf"):
                    save(figure, stem.with_suffix(ending))
                notes = [f"![{name}]({stem.name}.png)", str(figure.get_label())]
                write_text(stem.with_suffix(".md"), "\n\n".join(filter(None, notes)) + "\n")
    say(f"The tables are in {out / 'tables'}, and the figures in {out / 'figures'}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "python -m analysis", argv)


if __name__ == "__main__":
    main()

"""`python -m analysis`."""

import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from analysis import PAPER_FIGS, figures, tables
from analysis.evidence import load_evidence
from analysis.record import record_runs
from edm_theory.theme import save, theme
from edm_train.commands.dispatch import run
from edm_train.console import say, track
from edm_train.destination import check_destination
from edm_train.errors import InputError, unknown
from edm_train.files import write_text
from edm_train.tables import write_tables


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
    scripts = scripts_in(tables) | scripts_in(figures)
    for name in set(only) - scripts.keys():
        raise unknown("table or figure", name, scripts)
    out = out or (runs / "figures" if runs else PAPER_FIGS)
    check_destination(out)
    if runs:
        record_runs(runs, out / "records", data)
    elif not (out / "records").is_dir():
        raise InputError(f"{out} has no folder named records. Give --runs to make them.")
    evidence = load_evidence(out)
    for name in track(only or scripts, "Drawing", len(only or scripts)):
        script = importlib.import_module(scripts[name])
        if script.__package__ == tables.__name__:
            if sheets := script.build(evidence):
                write_tables([own for own in sheets if own.rows] or sheets, out / name)
            continue
        with theme():
            for suffix, figure in script.build(evidence):
                for ending in ("png", "pdf"):
                    save(figure, out / f"{name}{suffix}.{ending}")
                notes = [f"![{name}]({name}{suffix}.png)", str(figure.get_label())]
                write_text(out / f"{name}{suffix}.md", "\n\n".join(filter(None, notes)) + "\n")
    say(f"The tables and figures are in {out}")


def scripts_in(package: ModuleType) -> dict[str, str]:
    """Each module's full name, by the name of its output."""
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return {name: f"{package.__name__}.{name}" for name in names}


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "python -m analysis", argv)


if __name__ == "__main__":
    main()

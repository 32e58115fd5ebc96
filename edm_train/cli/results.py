"""`edm-train results`."""

from collections.abc import Sequence
from pathlib import Path

import tyro

from edm_train.base.console import note
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import print_json


def command(
    folder: tyro.conf.Positional[Path],
    out: Path | None = None,
    metric: tuple[str, ...] = (),
    baseline: str | None = None,
    select: tuple[str, ...] = (),
    rows: tuple[str, ...] = (),
    json: bool = False,
) -> None:
    """Means over seeds and paired differences, in one table for each protocol.

    Learning rate, weight decay and a method's numeric settings are selected on source validation.
    Method, augmentation, EDM's settings and weight averaging make rows. Any other difference
    makes another table.

    Args:
        folder: Runs, at any depth, or records of runs.
        out: A folder to write results.md, results.csv and results.tex into.
        metric: Any of target_accuracy, h_score, unknown_accuracy, auroc, h_score_oracle and
            val_accuracy. By default, every score that the targets have.
        baseline: The row to compare all others with, such as erm+double. By default a row is
            compared with its own method without augmentation, or else with erm.
        select: More settings to select on source validation, such as eta. Or another rule:
            leave-one-domain-out, or oracle, which reads target labels.
        rows: More settings to show as rows, such as lr or dann.alpha.
        json: Print everything as JSON, with scores as fractions.
    """
    from edm_train.base.tables import print_tables, write_tables
    from edm_train.studies.results.comparison import RULES, SOURCE_VALIDATION
    from edm_train.studies.results.report import report, sheets_of
    from edm_train.studies.settings import Roles

    check_destination(out, "results.md", "results.csv", "results.tex")
    rules = {word: word.lower().replace("_", "-") for word in select}
    rules = {word: rule for word, rule in rules.items() if rule in RULES}
    rule, *others = {*rules.values()} or [SOURCE_VALIDATION]
    if others:
        raise InputError(f"--select takes one rule at a time, not {' and '.join(rules)}.")
    roles = Roles(_names([word for word in select if word not in rules]), _names(rows))
    found = report(folder, roles, metric, baseline, rule)
    tables = sheets_of(found)
    if out:
        write_tables(tables, out / "results")
        note(f"Wrote results.md, results.csv and results.tex in {out}")
    if json:
        print_json(found)
    else:
        print_tables(tables)


def _names(given: Sequence[str]) -> list[str]:
    """Accept either hyphens or underscores: methods are named with one, settings the other."""
    parts = (name.rpartition(".") for name in given)
    return [method.replace("_", "-") + dot + name.replace("-", "_") for method, dot, name in parts]

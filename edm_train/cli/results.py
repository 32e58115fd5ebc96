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
    from edm_train.studies.results.report import report
    from edm_train.studies.results.show import tables_of
    from edm_train.studies.roles import Roles
    from edm_train.studies.settings import standard_name

    check_destination(out, "results.md", "results.csv", "results.tex")
    rule, selected = _rule_and_settings(select)
    roles = Roles(
        select=[standard_name(name) for name in selected],
        rows=[standard_name(name) for name in rows],
    )
    found = report(folder, roles, metric, baseline, rule)
    tables = tables_of(found)
    if out:
        write_tables(tables, out / "results")
        note(f"Wrote results.md, results.csv and results.tex in {out}")
    if json:
        print_json(found)
    else:
        print_tables(tables)


def _rule_and_settings(select: Sequence[str]) -> tuple[str, list[str]]:
    """`--select` takes the names of settings, and at most one rule among them."""
    from edm_train.studies.results.rules import RULES, SOURCE_VALIDATION

    rules = {}  # By the word as it was typed.
    settings = []
    for word in select:
        name = word.lower().replace("_", "-")
        if name in RULES:
            rules[word] = name
        else:
            settings.append(word)
    if len(set(rules.values())) > 1:
        raise InputError(f"--select takes one rule at a time, not {' and '.join(rules)}.")
    return next(iter(rules.values()), SOURCE_VALIDATION), settings

"""Random search, trials, and the three rules of selection."""

from dataclasses import replace
from pathlib import Path

import pytest

from edm_train import fit
from edm_train.base.files import write_json
from edm_train.methods import find_method
from edm_train.run.result import CurvePoint, TargetAccuracy
from edm_train.studies.results.comparison import compare
from edm_train.studies.results.report import report
from edm_train.studies.results.wording import heading
from edm_train.studies.roles import Roles
from edm_train.studies.sweeps.sweep_file import expand, read_sweep_file

DOMAINS = "dawn", "dusk", "night"


@pytest.fixture(scope="module")
def trial(quick, tmp_path_factory):
    return fit(quick.replace(trial=0, sources=DOMAINS[:2]), tmp_path_factory.mktemp("trial")).result


def made_up(base, lr, targets, val, whole, oracle=0.5, trial=0):
    """A run whose checkpoints have these accuracies. The oracle's part of the target is apart."""
    curve = [
        CurvePoint(step, v, {name: TargetAccuracy(w, oracle, w - 0.01) for name in targets})
        for step, (v, w) in enumerate(zip(val, whole, strict=True))
    ]
    best = val.index(max(val))
    sources = tuple(name for name in DOMAINS if name not in targets)
    config = {"lr": lr, "target": [*targets], "sources": [], "trial": trial, "seed": trial}
    return replace(
        base,
        config=base.config | config,
        targets=targets,
        sources=sources,
        val_accuracy=val[best],
        target_accuracy=whole[best],
        target_curve=curve,
    )


def test_a_trial_records_its_target_at_every_evaluation(trial):
    assert [point.step for point in trial.target_curve] == [4, 8, 12]
    (chosen,) = (point for point in trial.target_curve if point.step == trial.selected_step)
    assert chosen.targets["night"].whole == trial.target_accuracy


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("source-validation", 0.1), ("leave-one-domain-out", 0.3), ("oracle", 0.39)],
)
def test_each_rule_picks_its_own_run_and_checkpoint(trial, rule, expected):
    runs = [
        made_up(trial, 1.0, ("night",), [0.9, 0.8], [0.1, 0.2], oracle=0.2),
        made_up(trial, 2.0, ("night",), [0.5, 0.6], [0.3, 0.4], oracle=0.4),
    ]
    for other in DOMAINS[:2]:
        runs.append(made_up(trial, 1.0, (other, "night"), [1, 1], [0.5, 0.5]))
        runs.append(made_up(trial, 2.0, (other, "night"), [1, 1], [0.7, 0.6]))
    (comparison,) = compare(runs, rule=rule)
    assert comparison.rows[0].cells["night"].runs[0].target_accuracy == pytest.approx(expected)
    assert ("oracle" in heading(comparison)) == (rule == "oracle")


def test_trials_select_before_they_are_averaged(trial, tmp_path, edm_train):
    scores = {
        (0, 1.0): (0.9, 0.2),
        (0, 2.0): (0.1, 0.9),
        (1, 1.0): (0.5, 0.9),
        (1, 2.0): (0.6, 0.4),
    }
    for (number, lr), (val, target) in scores.items():
        run = made_up(trial, lr, ("night",), [val], [target], trial=number)
        write_json(tmp_path / f"{number}-{lr}/result.json", replace(run, hardware=f"CPU {number}"))
    (table,) = report(tmp_path, Roles()).tables
    assert table.rows[0].means["target_accuracy"]["night"].mean == pytest.approx(0.3)
    printed = edm_train("results", tmp_path)
    assert "in trial 1" in printed and "mix processors or thread counts: CPU 0; CPU 1" in printed
    assert "selected on target labels" in edm_train("results", tmp_path, "--select", "oracle")


def test_runs_that_saw_the_target_get_a_table_of_their_own(trial):
    informed = replace(trial, config=trial.config | {"augment": "edges", "target_informed": True})
    assert ["not blind" in heading(each) for each in compare([trial, informed])] == [False, True]


def test_a_search_draws_the_same_values_for_every_method_and_can_grow(planned):
    def rates(draws):
        lines = f"lr = {{loguniform = [1e-5, 1e-3]}}\ndraws = {draws}\ntrial = [0, 1]\n"
        runs = planned(lines + "target = 'night'\nmethod = ['erm', 'dann']")
        return {run["folder"] for run in runs}

    assert len(rates(3)) == 12 and rates(3) < rates(4)


def test_domainbeds_sweep_file():
    (grid,) = read_sweep_file(Path(__file__).parents[3] / "sweeps/domainbed.toml", {}).grids
    runs = list(expand(grid))
    assert len(runs) == 3 * 20 * 7 and (runs[0].lr, runs[0].batch_size) == (5e-5, 32)
    assert all(1e-5 <= run.lr < 3.2e-4 and run.split_seed == run.trial for run in runs)
    assert len({run.lr for run in runs}) > 50
    for run in runs:
        find_method(run.method).Settings(**run.method_settings)

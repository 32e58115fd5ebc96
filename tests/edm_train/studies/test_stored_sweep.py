"""A sweep folder of format 2: one fine-tuned run and one frozen."""

import json
import shutil
from pathlib import Path

import pytest

from edm_train.studies.sweeps.plan import plan_runs
from edm_train.studies.sweeps.sweep_file import read_sweep_file

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "sweep-2", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "format-1/data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


def means(report):
    stored_keys = "mean", "seeds", "standard_error", "low", "high"
    return sorted(
        json.dumps([metric, target, [mean[key] for key in stored_keys]])
        for table in report["tables"]
        for metric, by_target in table["rows"][0]["means"].items()
        for target, mean in by_target.items()
    )


def test_its_tables_hold_the_same_numbers(edm_train):
    before = json.loads(Path("results.json").read_text())
    assert means(edm_train("results", "runs", "--json")) == means(before)


def test_the_same_file_finds_its_runs_finished(edm_train):
    runs = edm_train("sweep", "study.toml", "--dry-run", "--json")["runs"]
    assert [run["state"] for run in runs] == ["finished"] * 2


def test_a_new_seed_joins_the_fine_tuned_runs(edm_train):
    edm_train("sweep", "study.toml", "--set", "seed=1", "frozen=false")
    tables = edm_train("results", "runs", "--json")["tables"]
    seeds = [table["rows"][0]["means"]["target_accuracy"]["night"]["seeds"] for table in tables]
    assert sorted(seeds) == [1, 2]


def test_a_study_that_named_no_preset_goes_on_with_frozen(edm_train):
    Path("plain.toml").write_text('data = "data"\ntarget = "night"\nseed = [0, 1]')
    fresh = edm_train("sweep", "plain.toml", "--dry-run", "--json")["runs"]
    assert all("data-closed-auto" in run["folder"] for run in fresh)
    run = Path("runs/data-closed-frozen/night/old")
    shutil.copytree(FIXTURES / "format-3/frozen", run)
    (run / "result.json").unlink()
    grids = read_sweep_file(Path("plain.toml"), {}).grids
    settings = {(run.config.preset, run.config.precision) for run in plan_runs(grids, Path("runs"))}
    assert settings == {("frozen", "float32")}

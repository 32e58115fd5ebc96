"""Sweep, records and figures, end to end, and the files that the repository keeps."""

import importlib
import json
import shutil

import pytest

from analysis import PAPER_FIGS, record
from analysis.__main__ import main
from analysis.paper import figures as paper_figures
from analysis.paper import (
    study_figures,
    study_tables,
)
from analysis.paper import tables as paper_tables
from analysis.paper.evidence import load_evidence
from analysis.paper.labels import label
from edm_train.methods import find_method
from edm_train.studies.sweeps.sweep_file import expand, read_sweep_file

SWEEPS = PAPER_FIGS.parent / "sweeps"
TABLES = paper_tables.TABLES | study_tables.TABLES


def test_from_a_sweep_on_digits_to_every_table_and_figure(edm_train, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("analysis.record.REPEATS", 2)
    monkeypatch.setattr("edm_theory.radius.estimate.STYLE_REPEATS", 2)
    monkeypatch.setattr("analysis.paper.probes.EMBEDDED_IMAGES", 160)
    file, runs, out = tmp_path / "s.toml", tmp_path / "runs", tmp_path / "runs/figures"
    file.write_text(
        "data = 'digits'\npreset = 'demo'\ntarget = 'faded'\naugment = ['none', 'edm']\n"
        "steps = 20\nimage_size = 8\ndevice = 'cpu'"
    )
    edm_train("sweep", file, "--out", runs)
    main(["--runs", str(runs)])

    for name in TABLES:
        assert {path.suffix for path in out.glob(f"tables/{name}.*")} == {".md", ".csv", ".tex"}
    for name in paper_figures.FIGURES | study_figures.FIGURES:
        assert {path.suffix for path in out.glob(f"figures/{name}*")} == {".png", ".pdf", ".md"}
    texts = [path.read_text() for path in sorted(out.glob("records/**/*.json"))]
    assert not any(str(tmp_path) in text for text in texts)
    edm, plain = map(json.loads, texts)
    assert (plain["left_out"], list(edm["left_out"])) == ({}, ["bound"])
    assert edm["forecast"]["true_error_oracle"] == pytest.approx(1 - edm["target_accuracy"], 1e-3)
    gain = 100 * (edm["target_accuracy"] - plain["target_accuracy"])
    assert f"{abs(gain):.2f} (1)" in (out / "tables/other_data.md").read_text()

    stamps = {path: path.stat().st_mtime_ns for path in out.glob("records/**/*.json")}
    main(["--runs", str(runs), "--only", "table_3"])
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
    capsys.readouterr()
    assert edm_train("results", out / "records", "--json") == edm_train("results", runs, "--json")

    slow = ["radius", "bound", "forecast", "probes", "embedding"]
    record.main([str(runs), "--out", str(tmp_path / "quick"), "--without", *slow])
    quick = [json.loads(path.read_text()) for path in tmp_path.glob("quick/**/*.json")]
    assert [(list(kept["left_out"]), "styles" in kept) for kept in quick] == [(slow, True)] * 2


def test_the_committed_tables_are_those_of_the_committed_records(tmp_path):
    for folder in ("records", "timings"):
        shutil.copytree(PAPER_FIGS / folder, tmp_path / folder)
    main(["--out", str(tmp_path), "--only", *TABLES])
    redrawn = sorted(tmp_path.glob("tables/*.md"))
    assert len(redrawn) >= 11
    for table in redrawn:
        assert table.read_text() == (PAPER_FIGS / "tables" / table.name).read_text()
    assert sum(path.stat().st_size for path in tmp_path.glob("records/**/*.json")) < 5e6


STUDIES = "certifying colour forecasts grid monitoring open_set recipe teaching writers"


@pytest.mark.parametrize("study", STUDIES.split())
def test_a_studys_committed_table_is_that_of_its_records(study, tmp_path):
    outputs = shutil.ignore_patterns("*.md", "*.png")
    out = shutil.copytree(PAPER_FIGS / study, tmp_path / study, ignore=outputs)
    importlib.import_module(f"analysis.{study}").command(out=out)
    (table,) = out.glob("*.md")
    assert table.read_text() == (PAPER_FIGS / study / table.name).read_text()


def test_the_writers_figure_names_its_curves(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr("analysis.writers.save", lambda figure, path: saved.append(figure))
    shutil.copy(PAPER_FIGS / "writers" / "record.json", tmp_path)
    importlib.import_module("analysis.writers").command(out=tmp_path)
    (legend,) = saved[0].legends
    assert len(legend.get_texts()) == 3


def configs(name):
    return [c for grid in read_sweep_file(SWEEPS / name, {}).grids for c in expand(grid)]


def test_make_reproduce_pairs_its_runs_and_shares_no_seed_between_targets():
    runs = configs("paper/reproduce.toml")
    pairs = {(run.target, run.seed) for run in runs}
    assert len(runs) == 2 * len(pairs) and {run.augment for run in runs} == {"none", "edm"}
    assert len({target for target, _ in pairs}) == 4
    assert len({seed for _, seed in pairs}) == len(pairs)


@pytest.mark.parametrize(
    ("files", "table"),
    [
        ("paper/step_time small/step_time", 4),
        ("paper/closed_pacs small/closed_set", 5),
        ("paper/closed_office_home", 6),
        ("paper/closed_domainnet", 7),
        ("paper/open_set small/open_set", 8),
    ],
)
def test_the_sweep_files_cover_every_published_row(tmp_path, files, table):
    published = load_evidence(tmp_path).published.query(f"table == {table}")
    wanted = {(cell.setting, label(cell.method, cell.augment)) for cell in published.itertuples()}
    for name in files.split():
        runs = configs(f"{name}.toml")
        assert {(run.setting, label(run.method, run.augment)) for run in runs} >= wanted
        for run in runs:
            find_method(run.method).Settings(**run.method_settings)

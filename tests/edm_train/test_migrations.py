"""Runs that each format really wrote open whole, and resume to the same weights."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from edm_train import Config, InputError, InputWarning, fit, load_checkpoint
from edm_train.config import formats
from edm_train.config.settings import configure, read_config_file
from edm_train.run import migrations

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = FIXTURES / "format-1/data"
TABLE = FIXTURES / "format-2/table.csv"


@pytest.fixture(autouse=True)
def among_the_fixtures(monkeypatch):
    """The frozen runs name their encoder's weights by a path relative to this folder."""
    monkeypatch.chdir(FIXTURES)


def resumable(name, folder):
    """A copy of a run, whose settings name its weights as `fit` would here."""
    run = shutil.copytree(FIXTURES / name, folder / "run")
    stored = json.loads((run / "config.json").read_text())
    if stored["config"].get("frozen"):
        stored["config"]["weights"] = str(Path(stored["config"]["weights"]).resolve())
    (run / "config.json").write_text(json.dumps(stored))
    return run


@pytest.mark.parametrize(
    ("run", "data"),
    [
        ("format-1/finished", DATA),
        ("format-2/finished", DATA),
        ("format-2/frozen", DATA),
        ("format-2/table", TABLE),
        ("format-3/finished", DATA),
        ("format-4/finished", DATA),
    ],
)
def test_a_finished_run_opens(run, data):
    model = load_checkpoint(run, "cpu")
    scores = model.evaluate(data)
    assert scores.val_accuracy == model.result.val_accuracy
    stored = model.target_scores["night"].loss
    assert scores.domains["night"].loss == pytest.approx(stored, rel=1e-3)
    assert sorted(model.image_table(data).use) == ["test"] * 6 + ["train"] * 8 + ["val"] * 4


@pytest.mark.parametrize("version", ["format-1", "format-2", "format-3", "format-4"])
def test_an_interrupted_run_resumes(version, tmp_path, metrics_of):
    run, steps = resumable(f"{version}/interrupted", tmp_path), []
    config = configure(read_config_file(run / "config.json"), {"data": DATA})
    fit(config, run, callbacks=[lambda evaluation: steps.append(evaluation.step)])
    assert steps == [4]
    finished = metrics_of(FIXTURES / version / "finished")
    for ours, stored in zip(metrics_of(run), finished, strict=True):
        assert ours["train_loss"] == pytest.approx(stored["train_loss"], rel=0.02)


def test_a_command_that_relied_on_former_defaults_resumes(tmp_path, edm_train):
    run = resumable("format-2/table-interrupted", tmp_path)
    words = (
        "--path-column picture --label-column finding --domain-column site --target night --frozen "
        "--backbone tiny --weights format-2/finished/best.safetensors --image-size 16 --steps 8 "
        "--eval-every 2 --batch-size 4 --device cpu --json"
    )
    result = edm_train("fit", "--data", TABLE, *words.split(), "--out", run)
    assert (result["config"]["preset"], result["config"]["solve_head"]) == ("fast", False)
    ours, stored = (
        load_file(folder / "best.safetensors") for folder in (run, TABLE.with_suffix(""))
    )
    torch.testing.assert_close(ours, stored)
    assert load_checkpoint(run).evaluate().val_accuracy == result["val_accuracy"]


def test_a_run_of_the_auto_preset_opens_with_its_choice_and_precision():
    model = load_checkpoint("format-4/auto", "cpu")
    assert model.encoder_choice.backbone == model.architecture.backbone == "format-4/encoder"
    assert model.architecture.precision == "bfloat16" and model.selection.close_call > 0
    assert model.evaluate(DATA).target_accuracy == model.target_accuracy


def test_a_run_of_format_3_keeps_float32_and_its_preset(tmp_path):
    model = load_checkpoint("format-3/frozen", "cpu")
    assert model.extractor.precision == "float32"
    resumed = migrations.resumed(Config(data="any"), model)
    assert (resumed.preset, resumed.precision) == ("frozen", "float32")
    run = resumable("format-3/interrupted", tmp_path)
    config = configure(read_config_file(run / "config.json"), {"data": DATA})
    assert (config.precision, fit(config, run).precision) == ("auto", "float32")


def test_a_blurred_run_keeps_its_narrower_blur():
    stored = {"format_version": 2, "config": {"augment": "blur"}}
    assert formats.settings(stored)["blur_limit"] == 0.03


def test_a_taught_run_opens_and_hands_on_its_labels(tmp_path):
    model = load_checkpoint("format-3/frozen", "cpu")
    data = shutil.copytree(DATA, tmp_path / "data")
    (data / "night/down/0.png").unlink()
    stored = model.target_scores["night"].loss
    assert model.evaluate(data).domains["night"].loss == pytest.approx(stored, rel=1e-3)
    assert (model.teaching.labels, len(model.images)) == (2, 18)
    later = fit(data, tmp_path / "run", target="night", from_run=model.folder)
    assert (later.target_labels, later.target_scores["night"].images) == (2, 4)


def test_a_new_round_starts_from_an_older_run(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\nnight/down/0.png,down")
    settings = {"target": "night", "labels": tmp_path / "labels.csv", "from_run": "format-2/frozen"}
    model = fit(DATA, tmp_path / "run", **settings)
    before = load_checkpoint("format-2/frozen").image_table(DATA)
    assert {*model.images.digest[model.images.use == "val"]} == {
        *before.digest[before.use == "val"]
    }
    assert (model.format_version, model.target_scores["night"].images) == (4, 5)


def test_a_changed_source_of_an_older_run_counts_as_trained_on(tmp_path):
    data, model = shutil.copytree(DATA, tmp_path / "data"), load_checkpoint("format-2/finished")
    (data / "dawn/down/0.png").unlink()
    with pytest.warns(InputWarning, match="dawn"):
        record = model.image_table(data)
    assert record.use[record.domain == "dawn"].tolist() == ["train"] * 5
    with pytest.raises(InputError, match="dawn"):
        model.load_data(data)


def test_a_run_of_format_1_still_goes_by_the_folders_beside_a_table(tmp_path):
    data = shutil.copytree(DATA, tmp_path / "data")
    images = sorted(path.relative_to(data) for path in data.rglob("*.png"))
    rows = [f"{path},{index % 2},{path.parts[0]}" for index, path in enumerate(images)]
    (data / "metadata.csv").write_text("\n".join(["path,label,domain", *rows]))
    model = load_checkpoint("format-1/finished", "cpu")
    assert model.evaluate(data).val_accuracy == model.val_accuracy


def test_an_older_open_run_still_rejects_by_its_confidence_threshold():
    model = load_checkpoint("format-2/finished", "cpu")
    threshold = model.predict(DATA / "night")["confidence"].median()
    older = replace(model, selection=replace(model.selection, threshold=threshold))
    answers = older.predict(DATA / "night")
    assert list(answers["label"] == "unknown") == list(answers["confidence"] < threshold)
    assert "known-class accuracy" in str(older)
    assert "known-class accuracy" in str(older.evaluate(DATA))
    assert "known-class" not in str(model.evaluate(DATA))

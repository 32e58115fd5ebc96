"""Using a checkpoint: opening it, `evaluate` and `predict`."""

import csv
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from edm_train import InputError, evaluate, fit, load_checkpoint, predict
from edm_train.config.settings import configure, read_config_file
from edm_train.runs.result import read_result

FIXTURES = Path(__file__).parents[2] / "fixtures"
DATA = FIXTURES / "format-1" / "data"


@pytest.fixture(scope="module")
def run(quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    fit(quick.replace(steps=40, eval_every=40), out)
    return out


def test_evaluate_repeats_the_result(demo_run, edm_train):
    result, scores = read_result(demo_run), evaluate(demo_run / "best.safetensors", device="cpu")
    assert (scores.val_accuracy, scores.target_accuracy) == (
        result.val_accuracy,
        result.target_accuracy,
    )
    assert (scores.domains["pen"].images, scores.domains["faded"].images) == (90, 449)
    assert "source (val)" in edm_train("evaluate", "--ckpt", demo_run)


def test_moved_changed_and_new_domains_are_told_apart(run, stripes, tmp_path):
    moved = shutil.copytree(stripes, tmp_path / "moved")
    assert load_checkpoint(run).load_data(moved).task.sources == ("dawn", "dusk", "noon")
    shutil.copytree(moved / "night", moved / "later")
    (moved / "dawn" / "down" / "down0.png").unlink()
    scores = evaluate(run, moved)
    assert list(scores.roles.values()) == ["changed source", "source", "new", "target", "source"]
    assert scores.domains["later"] == scores.domains["night"]
    with pytest.raises(InputError, match="of dawn differ"):
        load_checkpoint(run).load_data(moved)


def test_predict_agrees_with_evaluate(run, stripes):
    answers = predict(run, [stripes / "night"])
    right = [answer.label == Path(answer.path).parent.name for answer in answers]
    assert sum(right) / 30 == read_result(run).target_accuracy > 0.6


def test_predict_answers_in_the_order_given(run, stripes):
    files = [stripes / "dawn" / name / f"{name}0.png" for name in ("down", "across")]
    answers = predict(run, [files[0], stripes / "noon" / "checked", files[1]])
    assert [Path(answer.path) for answer in answers[::11]] == files


def test_predict_can_answer_unknown(run, stripes):
    (answer,) = predict(run, [stripes / "dawn" / "down" / "down0.png"], threshold=1)
    assert (answer.label, answer.nearest) == ("unknown", "down")


def test_a_broken_image_is_named_and_stops_no_other(run, stripes, refusal, tmp_path):
    broken, table = tmp_path / "broken.jpg", tmp_path / "answers.csv"
    broken.write_text("no picture")
    good = stripes / "dawn" / "down" / "down0.png"
    assert "broken.jpg" in refusal("predict", "--ckpt", run, broken, good, "--out", table)
    labels = {row["path"]: row["label"] for row in csv.DictReader(table.read_text().splitlines())}
    assert labels == {str(broken): "", str(good): "down"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a readable checkpoint"),
        (lambda data: data[: len(data) // 2], "not a readable checkpoint"),
        (lambda data: data[:-4] + b"oops", "checksum"),
        (lambda data: data.replace(b"across", b"acrose"), "checksum"),
    ],
)
def test_a_damaged_checkpoint_is_refused(run, refusal, tmp_path, damage, cause):
    (tmp_path / "best.safetensors").write_bytes(damage((run / "best.safetensors").read_bytes()))
    assert cause in refusal("evaluate", "--ckpt", tmp_path)


def test_missing_foreign_and_newer_files_say_so(run, refusal, tmp_path):
    assert "no checkpoint" in refusal("evaluate", "--ckpt", tmp_path)
    best, file = run / "best.safetensors", tmp_path / "other.safetensors"
    save_file(load_file(best), file)
    assert "EDM did not write it" in refusal("evaluate", "--ckpt", file)
    with safe_open(best, "pt") as stored:
        save_file(load_file(best), file, stored.metadata() | {"format_version": "99"})
    assert "newer release" in refusal("evaluate", "--ckpt", file)


@pytest.mark.parametrize("run", ["format-1/finished", "format-2/finished", "format-2/frozen"])
def test_a_finished_run_of_every_format_opens(run, monkeypatch):
    # The frozen run names its encoder's weights by a path relative to this folder.
    monkeypatch.chdir(FIXTURES)
    result, scores = read_result(run), evaluate(run, DATA, "cpu")
    assert scores.val_accuracy == result.val_accuracy
    stored = result.target_scores["night"].loss
    assert scores.domains["night"].loss == pytest.approx(stored, rel=1e-3)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_an_interrupted_run_of_every_format_resumes(version, tmp_path, metrics_of, capsys):
    run = shutil.copytree(FIXTURES / version / "interrupted", tmp_path / "run")
    fit(configure(read_config_file(run / "config.json"), {"data": DATA}), run)
    assert "Resuming from step 2" in capsys.readouterr().err
    finished = metrics_of(FIXTURES / version / "finished")
    for ours, stored in zip(metrics_of(run), finished, strict=True):
        assert ours["train_loss"] == pytest.approx(stored["train_loss"], rel=0.02)


def test_a_run_of_format_1_still_goes_by_the_folders_beside_a_table(tmp_path):
    data = shutil.copytree(DATA, tmp_path / "data")
    images = sorted(path.relative_to(data) for path in data.rglob("*.png"))
    rows = [f"{path},{index % 2},{path.parts[0]}" for index, path in enumerate(images)]
    (data / "metadata.csv").write_text("\n".join(["path,label,domain", *rows]))
    run = FIXTURES / "format-1/finished"
    assert evaluate(run, data, "cpu").val_accuracy == read_result(run).val_accuracy

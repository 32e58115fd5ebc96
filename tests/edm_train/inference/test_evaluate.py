import shutil
from pathlib import Path

import numpy as np
import pytest

from edm_train import evaluate
from edm_train.commands.evaluate import print_scores
from edm_train.commands.summary import print_targets
from edm_train.data.partition import Part
from edm_train.inference.evaluate import Scores
from edm_train.inference.scores import Score, score


@pytest.fixture
def data(stripes, tmp_path):
    return shutil.copytree(stripes, tmp_path / "data")


def test_the_runs_own_data_raises_no_doubt(run, capsys):
    scores = evaluate(run)
    assert (scores.partial, scores.changed, scores.finished) == ({}, [], True)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Dawn", "morning"])
def test_a_renamed_source_is_still_scored_on_its_validation_images(name, run, data, capsys):
    (data / "dawn").rename(data / name)
    before, after = evaluate(run), evaluate(run, data)
    assert (after.roles[name], after.domains[name]) == ("source", before.domains["dawn"])
    assert (after.val_accuracy, after.partial) == (before.val_accuracy, {})
    assert f"{name} is the source dawn" in capsys.readouterr().err


def test_a_source_that_is_respelt_and_changed_is_not_called_new(run, data):
    (data / "dawn" / "down" / "down0.png").unlink()
    (data / "dawn").rename(data / "DAWN")
    scores = evaluate(run, data)
    assert (scores.roles["DAWN"], scores.partial) == ("changed source", {"val_accuracy": ["dawn"]})


def test_a_new_domain_that_may_be_a_missing_source_is_reported(run, data, capsys):
    (data / "dawn" / "down" / "down0.png").unlink()
    (data / "dawn").rename(data / "morning")
    assert evaluate(run, data).roles["morning"] == "new"
    assert "lacks the source dawn. If that was renamed to morning" in capsys.readouterr().err


def test_training_images_in_a_new_domain_are_reported(run, data, capsys):
    shutil.copytree(data / "dawn", data / "later")
    validation = evaluate(run, data).domains["dawn"].images
    assert f"later has {30 - validation} images that the run trained on" in capsys.readouterr().err


def test_a_changed_target_is_reported(run, data, capsys):
    (data / "night" / "down" / "down0.png").rename(data / "night" / "across" / "down0.png")
    scores = evaluate(run, data)
    assert (scores.changed, scores.roles["night"]) == (["night"], "target")
    assert "night has changed since training" in capsys.readouterr().err


def test_an_unfinished_run_says_so_first(edm_train):
    stored = Path(__file__).parents[2] / "fixtures" / "format-1"
    words = "evaluate", "--ckpt", stored / "interrupted", "--data", stored / "data"
    assert edm_train(*words, "--json")["finished"] is False
    assert edm_train(*words).startswith("The run is unfinished")


def relabel(domain):
    for folder in list(domain.iterdir()):
        folder.rename(domain / f"other-{folder.name}")


def damage(domain):
    for image in domain.glob("*/*.png"):
        image.write_text("no picture")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(relabel, "none of its labels"), (damage, "no images"), (shutil.rmtree, "no images")],
)
def test_a_mean_that_lacks_a_target_is_marked_partial(spoil, reason, run, data, edm_train):
    spoil(data / "noon")
    scores = edm_train("evaluate", "--ckpt", run, "--data", data, "--json")
    assert scores["partial"]["target_accuracy"] == ["noon"]
    assert scores["target_accuracy"] == scores["domains"]["night"]["accuracy"]
    lines = edm_train("evaluate", "--ckpt", run, "--data", data).splitlines()
    if spoil is not shutil.rmtree:
        assert lines.pop(0) == "Changed since training: noon."
    assert lines[0].endswith("(partial: 1 of 2 domains, without noon)")
    assert lines[2].startswith("Target noon") and reason in lines[2]


def scored(answers, labels, classes):
    rows = np.arange(len(labels))
    return score(np.eye(len(classes))[answers], Part("", "test", rows, labels, rows < 0), classes)


def test_the_answer_comes_first(capsys):
    labels = np.repeat([0, 1], [8, 2])
    domains = {"lab": scored(0 * labels, labels, ["cat", "dog"])}
    domains["field"] = scored([0] * 7 + [1] * 3, labels, ["cat", "dog"])
    print_scores(Scores(0.8, 0.9, *[None] * 4, {"lab": "source", "field": "target"}, domains))
    first, _, never, _, mistake, *_ = capsys.readouterr().out.splitlines()
    assert first == (
        "Target field: accuracy 90.0% (9 of 10 right; 95% interval 55.5–99.7%), "
        "balanced over classes 93.8%"
    )
    assert never == "Never right on source validation: dog (2 images)"
    assert mistake == "  cat taken for dog: 1 of 8"


def test_many_domains_and_classes_fit_a_screen_and_show_the_worst(capsys):
    classes, labels = [f"class{i}" for i in range(345)], np.arange(345)
    usual = scored(np.where(labels == 300, 7, labels), labels, classes)
    domains = {f"site{i}": usual for i in range(200)}
    domains["site150"] = scored(np.where(labels > 200, 7, labels), labels, classes)
    roles = {name: "source" if i < 100 else "target" for i, name in enumerate(domains)}
    print_scores(Scores(0.9, 0.9, *[None] * 4, roles, domains))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 50 and max(map(len, lines)) < 120
    assert lines[2].startswith("Target site150: accuracy 58.3%")
    assert "  class300 taken for class7: 100 of 100" in lines
    assert lines[-12].split()[:4] == ["class300", "0.0%", "of", "100"]


def test_a_result_stored_without_the_newer_scores_is_printed(capsys):
    print_targets({"field": Score(10, 8, 0.75, 1.0, {"cat": 0.75}, 0.5, 0.6, 0.7)}, 0.4)
    assert "75.0% (6 of 8 right)" in capsys.readouterr().out

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edm_train import evaluate, load_checkpoint
from edm_train.data.partition import Part
from edm_train.run.scores import Score, score
from edm_train.run.show import describe


@pytest.fixture
def data(stripes, tmp_path):
    return shutil.copytree(stripes, tmp_path / "data")


def add_noise_images(folder, count):
    for index, pixels in enumerate(np.random.default_rng(1).integers(256, size=(count, 20, 20, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"new{index}.png")


@pytest.mark.filterwarnings("error")
def test_the_runs_own_data_gives_the_runs_own_scores(run):
    model = load_checkpoint(run)
    scores = model.evaluate()
    assert (scores.partial, scores.changed, scores.finished) == ({}, [], True)
    assert (scores.val_accuracy, scores.target_accuracy) == (
        model.val_accuracy,
        model.target_accuracy,
    )
    table = scores.table().set_index("domain")
    assert table["images"].to_dict() == {"night": 30, "noon": 30, "dawn": 6, "dusk": 6}


@pytest.mark.parametrize("name", ["Dawn", "morning"])
def test_a_renamed_source_is_still_scored_on_its_validation_images(name, run, data):
    (data / "dawn").rename(data / name)
    before, after = evaluate(run), evaluate(run, data)
    assert (after.roles[name], after.domains[name]) == ("source", before.domains["dawn"])
    assert (after.val_accuracy, after.partial) == (before.val_accuracy, {})


@pytest.mark.parametrize("name", ["dawn", "DAWN", "morning"])
def test_a_changed_source_is_scored_without_its_training_images(name, run, data):
    add_noise_images(data / "dawn" / "down", 2)
    (data / "dawn").rename(data / name)
    scores = evaluate(run, data)
    assert (scores.roles[name], scores.partial) == ("changed source", {"val_accuracy": ["dawn"]})
    assert (scores.domains[name].images, scores.domains[name].copies) == (6 + 2, 24)


def test_one_labelled_folder_is_scored_without_its_copies_of_the_sources(run, data, tmp_path):
    site = shutil.copytree(data / "night", tmp_path / "labelled")
    shutil.copy(data / "dawn" / "down" / "down0.png", site / "down" / "copy.png")
    Image.open(data / "dusk" / "down" / "down1.png").save(site / "down" / "saved again.bmp")
    scores = evaluate(run, site)
    assert scores.domains == {"labelled": replace(evaluate(run).domains["night"], copies=2)}


def test_a_domain_of_nothing_but_copies_has_no_score(run, data):
    shutil.copytree(data / "dawn", data / "later")
    scores = evaluate(run, data)
    assert (scores.roles["later"], scores.domains["later"]) == ("new", Score(0, 0, copies=30))


def test_a_changed_target_is_reported(run, data):
    (data / "night" / "down" / "down0.png").rename(data / "night" / "across" / "down0.png")
    scores = evaluate(run, data)
    assert (scores.changed, scores.roles["night"]) == (["night"], "target")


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


@pytest.mark.parametrize("spoil", [relabel, damage, shutil.rmtree])
def test_a_mean_that_lacks_a_target_is_marked_partial(spoil, run, data, edm_train):
    spoil(data / "noon")
    scores = edm_train("evaluate", "--ckpt", run, "--data", data, "--json")
    assert scores["partial"]["target_accuracy"] == ["noon"]
    assert scores["target_accuracy"] == scores["domains"]["night"]["accuracy"]
    assert "partial: 1 of 2 domains" in edm_train("evaluate", "--ckpt", run, "--data", data)


def scored(answers, labels, classes):
    rows = np.arange(len(labels))
    return score(np.eye(len(classes))[answers], Part("", "test", rows, labels, rows < 0), classes)


def test_many_domains_and_classes_fit_a_screen_and_show_the_worst(run):
    classes, labels = [f"class{i}" for i in range(345)], np.arange(345)
    usual = scored(np.where(labels == 300, 7, labels), labels, classes)
    domains = {f"site{i}": usual for i in range(200)}
    domains["site150"] = scored(np.where(labels > 200, 7, labels), labels, classes)
    roles = {name: "source" if i < 100 else "target" for i, name in enumerate(domains)}
    scores = replace(evaluate(run), roles=roles, domains=domains)
    lowest, weakest = scores.tables().values()
    assert len(str(scores).splitlines()) + len(lowest) + len(weakest) < 40
    assert (lowest["domain"].iloc[0], len(scores.table())) == ("site150", 200)
    assert weakest.iloc[0].tolist() == ["class300", "0.0% of 100", "0.0% of 100"]


def test_a_result_stored_without_the_newer_scores_is_described():
    stored = Score(10, 8, 0.75, 1.0, {"cat": 0.75}, 0.5, 0.6, 0.7)
    assert "6 of 8" in describe({"field": stored}, rejects=True)[0]

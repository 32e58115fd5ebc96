"""--sources, --target FOLDER, --max-images and --balance."""

import json
import shutil

import numpy as np
import pytest
import torch

from edm_train import InputError, InputWarning, evaluate, fit, load_checkpoint


@pytest.fixture(scope="module")
def site(tmp_path_factory, write_stripes):
    root = write_stripes(tmp_path_factory.mktemp("elsewhere"), ["site"], images=7, side=21)
    return root / "site"


def test_sources_are_the_only_domains_trained_on(quick, tmp_path):
    result = fit(quick.replace(sources=["Noon", "dawn"]), tmp_path)
    assert result.sources == ("dawn", "noon")
    assert evaluate(tmp_path).roles["dusk"] == "new"
    with pytest.raises(InputError, match="both `sources` and `target`"):
        fit(quick.replace(sources=["dawn", "night"]), tmp_path / "other")


def test_a_separate_folder_is_a_target_that_changes_no_weight(quick, site, tmp_path, monkeypatch):
    folder = shutil.copytree(site, tmp_path / "site")
    (folder / "down").rename(folder / "Down")
    monkeypatch.chdir(tmp_path)
    result = fit(quick.replace(target="site"), "with")
    assert (result.targets, len(result.sources)) == (("site",), 4)
    assert result.target_scores["site"].scored_images == 21
    assert result.val_accuracy == fit(quick.replace(target=()), "without").val_accuracy
    monkeypatch.chdir(site)
    assert evaluate(tmp_path / "with").target_accuracy == result.target_accuracy
    shutil.rmtree(folder)
    assert evaluate(tmp_path / "with").val_accuracy == result.val_accuracy


def test_a_folder_whose_subfolders_name_no_class_is_unlabelled(quick, site, tmp_path):
    shutil.copytree(site / "down", tmp_path / "dawn" / "2024-05")
    score = fit(quick.replace(target=str(tmp_path / "dawn")), tmp_path / "run").target_scores
    assert (score["dawn (new)"].images, score["dawn (new)"].accuracy) == (7, None)


def test_a_zip_is_a_target(quick, site, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "zip", site)
    model = fit(quick.replace(target=packed, steps=1), tmp_path / "run")
    assert model.target_scores["packed"].scored_images == 21


def test_a_folder_of_the_data_is_held_out_and_not_added(quick, stripes, tmp_path):
    result = fit(quick.replace(target=str(stripes / "dusk")), tmp_path / "run")
    assert (result.sources, result.targets) == (("dawn", "night", "noon"), ("dusk",))
    for target, cause in (("dusk/down", "overlaps the data"), ("nowhere", "neither a folder")):
        with pytest.raises(InputError, match=cause):
            fit(quick.replace(target=str(stripes / target)), tmp_path / "other")


def test_max_images_samples_each_domain_alike_for_every_seed(quick, tmp_path):
    def names(run, **changes):
        fit(quick.replace(**changes), tmp_path / run)
        return set(load_checkpoint(tmp_path / run).open_catalog().names)

    sample = names("a", max_images=15)
    assert len(sample) == 4 * 15
    assert sample == names("b", max_images=15, seed=1) < names("c", max_images=20)
    scores = evaluate(tmp_path / "a")
    assert (scores.domains["night"].images, scores.max_images) == (15, 15)


def test_balance_draws_rare_classes_as_often(quick, stripes, tmp_path, learner_for):
    data = shutil.copytree(stripes, tmp_path / "data")
    for image in data.glob("*/down/down[2-9].png"):
        image.unlink()

    def rare_share(**changes):
        learner = learner_for(quick.replace(data=data, batch_size=400, **changes))
        return np.mean(learner.batches.sampler.draw(0, 0)[1] == 2)

    assert rare_share() == pytest.approx(1 / 17, abs=0.02)
    assert rare_share(balance=True) == pytest.approx(1 / 3, abs=0.04)
    assert (
        "balanced" in fit(quick.replace(data=data, balance=True), tmp_path / "b").result.selection
    )
    # With no step that counts, the network names one class, and so never the others.
    with pytest.warns(InputWarning, match="never gets these right"):
        fit(quick.replace(data=data, lr=1e-12, steps=1), tmp_path / "untrained")


def test_running_out_of_memory_leaves_the_folder_free(quick, tmp_path, monkeypatch, edm_train):
    flags = "fit", "--data", quick.data, "--preset", "demo", "--steps", 1, "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr("edm_train.training.step.Learner.step", lambda *_: torch.empty(2**60))
        with pytest.raises(SystemExit) as stop:
            edm_train(*flags)
    assert stop.value.code == 1
    assert edm_train(*flags, "--batch-size", 2, "--json")["config"]["batch_size"] == 2
    assert json.loads((tmp_path / "config.json").read_text())["config"]["batch_size"] == 2

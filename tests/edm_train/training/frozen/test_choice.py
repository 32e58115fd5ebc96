"""The `auto` preset, with two small encoders in place of the real ones."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from edm_train import InputError, fit
from edm_train.config import presets
from edm_train.data.partition import Part
from edm_train.networks import hub
from edm_train.networks.extraction import Extractor
from edm_train.training import encoder_choice as choice

SETTINGS = {"target": "night", "preset": "auto", "image_size": 24, "device": "cpu"}


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """One sees the stripes. The other sees only each patch's mean, which is the domain's tint."""
    folders = {}
    for name in "sharp", "blind":
        torch.manual_seed(0)
        small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        layout = transformers.SiglipVisionConfig(
            hidden_size=32, image_size=24, patch_size=24, **small
        )
        model = transformers.SiglipVisionModel(layout)
        (weight,) = (tensor.data for key, tensor in model.named_parameters() if tensor.ndim == 4)
        if name == "blind":
            weight.copy_(weight.mean((2, 3), keepdim=True))
        else:
            weight.sub_(weight.mean((2, 3), keepdim=True))
        folders[name] = str(tmp_path_factory.mktemp(name))
        model.save_pretrained(folders[name])
    return folders


@pytest.fixture
def offer(encoders, monkeypatch, tmp_path):
    def install(lighter, larger):
        for place, name in ("LIGHTER", lighter), ("LARGER", larger):
            monkeypatch.setattr(choice, place, choice.Candidate(encoders[name], name, 88, 1e6))
            monkeypatch.setitem(presets.ENCODER_NAMES, encoders[name], name)

    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "is_downloaded", lambda repository: True)
    install("sharp", "blind")
    return install


@pytest.mark.parametrize("order", [("sharp", "blind"), ("blind", "sharp")])
def test_the_better_encoder_wins_and_alone_encodes_the_rest(
    offer, encoders, stripes, tmp_path, monkeypatch, order
):
    offer(*order)
    monkeypatch.setattr(choice, "SAMPLE", 45)
    counts, encode = dict.fromkeys(encoders.values(), 0), Extractor.__call__

    def counting(self, images):
        counts[self.architecture.backbone] += len(images)
        return encode(self, images)

    monkeypatch.setattr(Extractor, "__call__", counting)
    model = fit(stripes, tmp_path / "run", **SETTINGS, precision="float32")
    scores = model.encoder_choice.scores
    assert scores[encoders["sharp"]] > 0.9 > scores[encoders["blind"]]
    assert model.config.backbone == model.architecture.backbone == encoders["sharp"]
    assert counts == {encoders["sharp"]: 120, encoders["blind"]: 45}
    assert "Chose the encoder sharp" in str(model) and "blind" in str(model)
    named = fit(stripes, tmp_path / "named", **SETTINGS, backbone=encoders["sharp"])
    assert named.preprocessing == model.preprocessing and named.encoder_choice is None


def test_the_targets_images_and_labels_change_nothing(offer, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    (data / "night/down").rename(data / "night/other")
    (data / "night/across").rename(data / "night/down")
    (tmp_path / "labels.csv").write_text("path,label\nnight/checked/checked0.png,down")
    changed = fit(data, tmp_path / "changed", **SETTINGS, labels=tmp_path / "labels.csv")
    assert changed.encoder_choice == fit(stripes, tmp_path / "run", **SETTINGS).encoder_choice


def test_one_source_takes_the_larger_encoder(offer, encoders, stripes, tmp_path):
    model = fit(stripes, tmp_path / "run", **SETTINGS, sources="dawn")
    assert (model.config.backbone, model.encoder_choice.scores) == (encoders["blind"], {})


def test_the_same_command_and_later_rounds_keep_the_encoder(offer, encoders, stripes, tmp_path):
    first = fit(stripes, tmp_path / "run", **SETTINGS, sources="dawn")
    offer("blind", "sharp")
    again = fit(stripes, tmp_path / "run", **SETTINGS, sources="dawn")
    later = fit(out=tmp_path / "later", from_run=first)
    assert again.config.backbone == later.config.backbone == encoders["blind"]


def test_runs_that_chose_differently_share_a_table(offer, stripes, tmp_path, edm_train):
    for target, order in ("night", ("sharp", "blind")), ("noon", ("blind", "sharp")):
        offer(*order)
        fit(stripes, tmp_path / "runs" / target, **SETTINGS | {"target": target}, sources="dawn")
    (table,) = edm_train("results", tmp_path / "runs", "--json")["tables"]
    assert {"night", "noon"} <= table["rows"][0]["means"]["target_accuracy"].keys()


def test_the_download_and_the_wait_are_told_before_either(
    offer, stripes, tmp_path, monkeypatch, caplog
):
    def offline(*arguments, **options):
        raise hub.DownloadError("Cannot download it.")

    monkeypatch.setattr(hub, "is_downloaded", lambda repository: False)
    monkeypatch.setattr(choice, "preprocessing_for", offline)
    with caplog.at_level("INFO"), pytest.raises(InputError, match='preset="frozen"'):
        fit(stripes, tmp_path / "run", **SETTINGS)
    assert "sharp (88 MB)" in caplog.text and "will take about" in caplog.text


def test_no_wait_is_told_for_cached_features(offer, stripes, tmp_path, caplog):
    fit(stripes, tmp_path / "first", **SETTINGS)
    with caplog.at_level("INFO"):
        fit(stripes, tmp_path / "second", **SETTINGS)
    assert "Chose" in caplog.text and "will take" not in caplog.text


def test_the_sample_is_even_and_has_enough_of_each_class():
    def source(name, count):
        return Part(name, "train", np.arange(count), np.arange(count) % 100, np.zeros(count, bool))

    sample = choice.sample_of([source("a", 5_000), source("b", 100), source("c", 9_000)], seed=0)
    assert {part.domain: len(part) for part in sample} == {"a": 225, "b": 50, "c": 225}
    assert len(np.unique(np.concatenate([part.labels for part in sample]))) == 50

"""Rounding stays where the run put it: out of the cache, the answers and the certificate."""

import csv
import json
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from edm_theory.api import certify, from_checkpoint, from_features, label
from edm_theory.site.sample.stored import stored_samples
from edm_train import evaluate, fit, load_checkpoint, write_features
from edm_train.base import devices
from edm_train.config import formats
from edm_train.data.layouts.discover import open_images
from edm_train.networks import runtime
from edm_train.networks.extraction import Extractor
from edm_train.run import logits
from edm_train.run.referral import (
    Referral,
    SiteCertificate,
    promising,
    weights_hash,
    write_certificates,
)

ROUNDING = 0.2


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))


@contextmanager
def bfloat16_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("rounding", [lambda: torch.autocast("cpu"), bfloat16_products])
def test_a_callers_rounding_reaches_nothing(
    quick, stripes, tmp_path, monkeypatch, frozen, rounding
):
    model = fit(quick.replace(frozen=frozen), tmp_path / "run")
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "shared"))
    with rounding():
        inside = model.predict(stripes / "noon")["confidence"]
    after = model.predict(stripes / "noon")["confidence"]
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "fresh"))
    fresh = model.predict(stripes / "noon")["confidence"]
    np.testing.assert_allclose([inside, after], [fresh, fresh], atol=1e-6)


def test_tf32_is_off_during_a_pass_and_the_callers_choice_afterwards():
    seen = runtime.in_torch(lambda _: torch.backends.cudnn.conv.fp32_precision)(None)
    assert (seen, torch.backends.cudnn.conv.fp32_precision) == ("ieee", "tf32")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_callers_autocast_changes_no_weight(quick, tmp_path, precision):
    config = quick.replace(precision=precision, steps=40, eval_every=40)
    plain = fit(config, tmp_path / "plain")
    with torch.autocast("cpu"):
        inside = fit(config, tmp_path / "inside")
    torch.testing.assert_close(inside.weights, plain.weights, atol=0, rtol=0)
    assert plain.val_accuracy > 0.9


@pytest.mark.parametrize(("began", "later"), [(True, False), (False, True)])
def test_a_run_resumes_in_the_precision_that_it_began_in(
    quick, tmp_path, monkeypatch, began, later
):
    def interrupt(evaluation):
        raise KeyboardInterrupt

    monkeypatch.setattr(devices, "has_bfloat16", lambda device: began)
    whole = fit(quick, tmp_path / "whole")
    assert whole.precision == ("bfloat16" if began else "float32")
    with pytest.raises(KeyboardInterrupt):
        fit(quick.replace(eval_every=4), tmp_path / "run", callbacks=[interrupt])
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: later)
    resumed = fit(quick, tmp_path / "run")
    assert resumed.precision == whole.precision
    torch.testing.assert_close(resumed.weights, whole.weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("precision", "hardware", "expected"),
    [
        ("auto", "AMD EPYC CPU, 2 threads", "float32"),
        ("auto", "NVIDIA H100", "bfloat16"),
        ("bfloat16", "AMD EPYC CPU, 2 threads", "bfloat16"),
        ("float32", "NVIDIA H100", "float32"),
    ],
)
def test_an_older_runs_precision_is_known_from_its_hardware(precision, hardware, expected):
    stored = {"config": {"precision": precision}, "hardware": hardware}
    assert formats.training_precision(stored) == expected


@pytest.fixture
def coarse(monkeypatch):
    """On any processor, `tiny` gets a "bfloat16" that is coarse enough to change many answers."""

    def precision(wanted, backbone, device):
        return "float32" if wanted == "float32" else "bfloat16"

    def rounded(self, images):
        features = exact(self, images)
        if self.precision == "float32":
            return features
        noise = torch.sin(1e5 * images.mean((1, 2, 3))[:, None] * torch.arange(features.shape[1]))
        return features + ROUNDING * features.std() * noise

    exact = Extractor.__call__
    monkeypatch.setattr(runtime, "inference_precision", precision)
    monkeypatch.setattr("edm_train.training.step.inference_precision", precision)
    monkeypatch.setattr(Extractor, "__call__", rounded)


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    """Colours whose classes overlap, so that many images are close calls."""
    root, rng = tmp_path_factory.mktemp("hard"), np.random.default_rng(0)
    for label_, colour in enumerate([(110, 128, 128), (128, 110, 128), (128, 128, 110)]):
        for domain, index in product(("north", "south", "night"), range(100)):
            (folder := root / domain / f"c{label_}").mkdir(parents=True, exist_ok=True)
            pixels = colour + rng.normal(0, 8, 3) + rng.normal(0, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype("u1")).save(folder / f"{index}.png")
    return root


@pytest.fixture
def model(coarse, quick, hard, tmp_path):
    return fit(quick.replace(data=hard, frozen=True, near_copies=False), tmp_path / "run")


def write_referral(checkpoint, referral):
    certificates = {referral.site: SiteCertificate(referral.site, referral)}
    write_certificates(checkpoint.parent, weights_hash(checkpoint), certificates)


def each_precision(model, folder):
    """The plain logits of a folder's images, in the order of `predict`."""
    pieces = [*logits.read_images(model, open_images(folder), {}, "")]
    return [
        np.concatenate([logits.outputs(extractor, images)[1] for images in pieces])
        for extractor in (model.extractor, model.extractor.in_float32)
    ]


def test_close_calls_get_float32s_answer(model, hard):
    rounded, exact = each_precision(model, hard / "night")
    assert np.mean(rounded.argmax(1) != exact.argmax(1)) > 0.03
    answers = model.predict(hard / "night")
    assert np.mean(answers["label"] == np.array(model.classes)[exact.argmax(1)]) >= 0.99
    truth = [Path(path).parent.name for path in answers["path"]]
    assert np.mean(answers["label"] == truth) == model.target_accuracy
    assert evaluate(model).target_accuracy == model.target_accuracy
    assert model.precision == "bfloat16"


def test_close_calls_at_the_referral_threshold_get_it_too(model, hard):
    rounded, exact = (
        torch.tensor(values).softmax(1).amax(1) for values in each_precision(model, hard)
    )
    threshold = float(exact.median())
    assert ((rounded < threshold) != (exact < threshold)).float().mean() > 0.03
    both = "bfloat16", "float32"
    write_referral(model.path, Referral(threshold, 0.9, 0.5, "night", "2030-01-02", both))
    assert np.mean(model.predict(hard)["referred"] == (exact < threshold).numpy()) >= 0.99


def test_a_threshold_that_was_checked_in_float32_alone_keeps_the_model_to_it(model, hard):
    write_referral(model.path, Referral(0.5, 0.9, 0.5, "night", "2030-01-02"))
    exact = torch.tensor(each_precision(model, hard / "night")[1]).softmax(1).amax(1)
    np.testing.assert_allclose(model.predict(hard / "night")["confidence"], exact, atol=1e-5)


def test_a_certificate_counts_what_is_right_in_both_precisions(model, hard, tmp_path, monkeypatch):
    monkeypatch.setattr(logits, "CLOSE_CALL_DEVIATIONS", 0)  # So that the two often differ.
    model = fit(model.config, tmp_path / "unchecked")
    paths = label(model, 300)["path"]
    with (tmp_path / "check.csv").open("w", newline="") as file:
        rows = [(path, Path(path).parent.name) for path in paths]
        csv.writer(file).writerows([("path", "label"), *rows])
    found = certify(model, tmp_path / "check.csv", accuracy=0.5)
    truth = np.repeat(np.arange(3), 100)
    is_right = np.array(
        [values.argmax(1) == truth for values in each_precision(model, hard / "night")]
    )
    assert found.right == is_right.all(axis=0).sum() < is_right.sum(axis=1).min()
    assert "only one of bfloat16 and float32" in str(found)
    assert promising(model.path).promise.precisions == found.precisions == ("bfloat16", "float32")


def test_a_planned_sample_holds_what_either_precision_accepts(model, hard, tmp_path):
    picked = label(model, 300, accuracy=0.85)
    plan = picked.attrs["plan"]
    exact = torch.tensor(each_precision(model, hard / "night")[1]).softmax(1).amax(1).numpy()
    (sample,) = stored_samples(from_checkpoint(model))
    reached = sample.order[: sample.order.index(plan.pool[-1])]
    assert {place for place in reached if exact[place] >= plan.threshold} < {*plan.pool}
    assert plan.horizon < len(picked)

    picked["label"] = [Path(path).parent.name for path in picked["path"]]
    picked.to_csv(tmp_path / "check.csv", index=False)
    found = certify(model, tmp_path / "check.csv")
    assert len(found.curve["allowed"]) == plan.horizon
    assert promising(model.path).promise.precisions == ("bfloat16", "float32")


def test_a_features_file_claims_no_precision(model, tmp_path):
    write_features(model, tmp_path / "F.npz")
    subject = from_features(tmp_path / "F.npz")
    rows = [(path, Path(path).parent.name) for path in label(subject, 20)["path"]]
    with (tmp_path / "check.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    found = certify(subject, tmp_path / "check.csv")
    assert found.precisions == () and "float32" not in found.statement.read_text()


def test_changing_a_models_network_reaches_no_answer(quick, stripes, tmp_path, monkeypatch):
    model = fit(quick, tmp_path / "run")
    model.predict(stripes / "dawn")
    model.network.train().backbone.conv1.weight.data.zero_()
    changed = model.predict(stripes / "noon")["confidence"]
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "fresh"))
    fresh = load_checkpoint(model.folder).predict(stripes / "noon")["confidence"]
    np.testing.assert_allclose(changed, fresh, atol=1e-6)


def test_the_run_records_its_precisions(model):
    stored = json.loads((model.folder / "config.json").read_text())
    assert (stored["architecture"]["precision"], stored["training_precision"]) == (
        "bfloat16",
        "float32",
    )
    assert load_checkpoint(model.folder).selection.close_call > 0

import shutil

import numpy as np
import pytest

from edm_theory.api import forecast, from_checkpoint, from_features
from edm_train import evaluate, fit


def test_the_truth_stands_beside_the_forecast(edm_theory, run, features_file):
    result = edm_theory("forecast", "--ckpt", run, "--json")
    assert result["low"] < result["predicted_error"] < result["high"]
    assert result["range_kind"] == "empirical"
    assert result["true_error_oracle"] == pytest.approx(1 - evaluate(run).target_accuracy)
    assert forecast(from_features(features_file)).estimates == pytest.approx(result["estimates"])


def test_an_unlabelled_folder_gets_the_same_forecast(quick, stripes, tmp_path, edm_theory):
    fit(quick, tmp_path / "run")
    (loose := tmp_path / "loose").mkdir()
    for image in (stripes / "night").rglob("*.png"):
        shutil.copy(image, loose)
    blind = edm_theory("forecast", "--ckpt", tmp_path / "run", "--target", loose, "--json")
    labelled = forecast(from_checkpoint(tmp_path / "run"))
    assert (blind["target"], blind["true_error_oracle"]) == ("loose", None)
    assert blind["estimates"] == pytest.approx(labelled.estimates, abs=1e-4)


@pytest.fixture
def perfect(npz):
    """Only what a forecast needs, for a perfect model whose target is all dogs."""
    label = np.repeat([0, 1, 0], 10)
    return npz(
        features=np.ones((30, 1)),
        logits=30 * np.eye(2)[label],
        label=label,
        domain=np.repeat(["a", "b"], [20, 10]),
        classes=["dog", "horse"],
    )


@pytest.mark.parametrize(
    ("shares", "error"),
    [
        ((), 0.5),
        (("3", "1"), 0.25),
        (("0.75,0.25",), 0.25),
        (("dog=1", "horse=0"), 0),
        (("horse=1,dog=9",), 0.1),
    ],
)
def test_class_shares_set_what_cot_expects(edm_theory, perfect, shares, error):
    flags = ("--class-shares", *shares) if shares else ()
    result = edm_theory("forecast", "--features", perfect, "--target", "b", *flags, "--json")
    assert result["estimates"]["cot"] == pytest.approx(error, abs=1e-6)
    assert result["predicted_error"] == pytest.approx(error if shares else 0, abs=1e-6)
    assert result["share_mismatch_oracle"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("1", "needs 2 numbers"),
        ("0,0", "not all zero"),
        ("dig=1", "Did you mean dog"),
        ("dog=0.3", "as in horse=0"),
        ("x", "Cannot read"),
    ],
)
def test_bad_shares_are_refused(refusal, perfect, shares, message):
    flags = "--target", "b", "--class-shares", shares
    assert message in refusal("forecast", "--features", perfect, *flags)


def test_what_is_missing_is_named(refusal, perfect, npz):
    arrays = dict(np.load(perfect))
    assert "--target" in refusal("forecast", "--features", perfect)
    for change, message in (
        ({"logits": None}, "'logits'"),
        ({"label": None}, "'label'"),
        ({"domain": ["a"] * 29 + ["b"]}, "at least 8 images of b"),
        ({"domain": ["a"] + ["b"] * 29}, "at least 8 held-out"),
        ({"open_set": True}, "open-set"),
    ):
        assert message in refusal("forecast", "--features", npz(**arrays | change), "--target", "b")


@pytest.mark.parametrize(("right", "warned"), [(100, True), (80, False), (40, True)])
def test_a_temperature_at_its_limit_is_warned_of(npz, capsys, right, warned):
    label = np.tile(np.arange(100) >= right, 2).astype(int)
    logits = np.tile([3.0, 0], (200, 1))
    file = npz(features=logits, logits=logits, label=label, domain=np.repeat(["a", "b"], 100))
    forecast(from_features(file, target="b"))
    assert ("at a limit" in capsys.readouterr().err) == warned


def test_a_weak_model_that_confidently_gives_one_answer_is_not_forecast_to_be_right(npz):
    label = np.tile([0, 1], 100)
    answer = np.concatenate([1 - label[:20], label[20:100], np.zeros(100, int)])
    lead = np.repeat([1.4, 9], 100)[:, None]
    file = npz(logits=lead * np.eye(2)[answer], label=label, domain=np.repeat(["a", "b"], 100))
    result = forecast(from_features(file, target="b"))
    assert result.predicted_error == pytest.approx(0.5, abs=0.02)
    assert result.low < 0.5 < result.high

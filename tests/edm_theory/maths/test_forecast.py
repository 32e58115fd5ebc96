import numpy as np
import pytest
from scipy.special import softmax

from edm_theory.maths.forecast import fit_temperature, forecast_error
from edm_train.errors import InputError


def calibrated(rng, count, sharpness):
    """Logits, and labels drawn from their softmax."""
    logits = sharpness * rng.normal(size=(count, 4))
    return logits, rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)


def test_the_temperature_undoes_overconfidence():
    logits, labels = calibrated(np.random.default_rng(0), 5000, 2)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_a_calibrated_model_has_its_error_forecast_on_a_harder_target():
    rng = np.random.default_rng(0)
    (source, labels), (target, truth) = calibrated(rng, 3000, 3), calibrated(rng, 3000, 1.5)
    result = forecast_error(2 * source, labels, 2 * target)
    error = np.mean(target.argmax(axis=1) != truth)
    assert error > result.validation_error + 0.1
    assert result.predicted_error == pytest.approx(error, abs=0.03)
    assert result.estimates["mean_confidence"] == pytest.approx(error, abs=0.03)
    assert min(result.estimates["atc"], result.estimates["cott"]) > result.validation_error + 0.1


def test_thresholds_reproduce_the_validation_error():
    logits, labels = calibrated(np.random.default_rng(1), 500, 2)
    result = forecast_error(logits, labels, logits)
    assert result.estimates["atc"] == pytest.approx(result.validation_error)
    assert result.estimates["cott"] == pytest.approx(result.validation_error)


def test_wrong_shares_inflate_cot_for_a_perfect_model_by_their_total_variation():
    labels, truth = np.repeat([0, 1], 50), np.repeat([0, 1], [80, 20])
    source, target = 30 * np.eye(2)[labels], 30 * np.eye(2)[truth]
    result = forecast_error(source, labels, target)
    assert result.estimates["cot"] == pytest.approx(0.3, abs=1e-6)
    assert result.predicted_error < 1e-6
    assert result.estimated_shares == pytest.approx([0.8, 0.2], abs=1e-4)
    assert forecast_error(source, labels, target, [4, 1]).predicted_error < 1e-6


def test_cot_sees_a_confident_collapse_that_confidence_misses():
    labels = np.arange(100) % 4
    result = forecast_error(30 * np.eye(4)[labels], labels, 30 * np.eye(4)[[0] * 100])
    expected = {"cot": 0.75, "cott": 0.75, "atc": 0, "mean_confidence": 0}
    assert result.estimates == pytest.approx(expected, abs=1e-6)


def test_bad_input_is_refused():
    logits, labels = np.eye(3), np.arange(3)
    with pytest.raises(InputError, match="Shapes do not match"):
        forecast_error(logits, labels, np.eye(2))
    with pytest.raises(InputError, match="NaN"):
        forecast_error(logits, labels, logits * np.nan)
    with pytest.raises(InputError, match="between 0 and 2"):
        forecast_error(logits, labels - 1, logits)
    with pytest.raises(InputError, match="3 finite weights"):
        forecast_error(logits, labels, logits, [0.5, 0.5])


def gaussian_logits(rng, labels, separation, shares=(0.25,) * 4):
    """Those of the best classifier of four unit Gaussians, under `shares`."""
    points = separation * np.eye(4)[labels] + rng.normal(size=(len(labels), 4))
    return separation * points + np.log(shares)


def test_a_site_with_few_of_the_classes_is_forecast_by_its_own_shares():
    rng = np.random.default_rng(0)
    labels, truth = rng.integers(4, size=2000), rng.integers(2, size=2000)
    source, target = (gaussian_logits(rng, own, 3) for own in (labels, truth))
    result, error = forecast_error(source, labels, target), np.mean(target.argmax(1) != truth)
    assert result.estimates["cot"] > error + 0.4
    assert result.predicted_error == pytest.approx(error, abs=0.02)
    assert result.share_shift == pytest.approx(0.5, abs=0.03)
    assert [own.trouble for own in result.classes.values()][2:] == [["rarely predicted"]] * 2


def test_a_balanced_target_of_imbalanced_sources_is_not_flattered():
    rng, shares = np.random.default_rng(0), np.array([100, 100, 1, 1]) / 202
    labels, truth = rng.choice(4, 4000, p=shares), rng.integers(4, size=2000)
    source, target = (gaussian_logits(rng, own, 2, shares) for own in (labels, truth))
    result, error = forecast_error(source, labels, target), np.mean(target.argmax(1) != truth)
    assert result.estimates["cot"] < error - 0.15
    assert result.predicted_error == pytest.approx(error, abs=0.06)
    assert result.low < error < result.high
    assert "weak on the sources" in result.classes["3"].trouble


def test_a_judge_is_heeded_only_if_the_sources_show_it_to_be_stronger():
    rng = np.random.default_rng(0)
    labels, truth = rng.integers(4, size=(2, 600))
    strong = [gaussian_logits(rng, own, 5) for own in (labels, truth)]
    # Confidently wrong on the target, which no measure of confidence can see.
    weak = [gaussian_logits(rng, own, 2) for own in (labels, np.where(truth == 3, 0, truth))]
    error = np.mean(weak[1].argmax(1) != truth)
    assert forecast_error(weak[0], labels, weak[1]).predicted_error < error - 0.1
    judged = forecast_error(weak[0], labels, weak[1], judge=strong)
    assert judged.predicted_error == pytest.approx(error, abs=0.01)
    assert judged.basis == "second opinion" and "disputed" in judged.classes["3"].trouble
    reverse = forecast_error(strong[0], labels, strong[1], judge=weak)
    assert reverse.second_opinion.trust == 0 and reverse.predicted_error < 0.01

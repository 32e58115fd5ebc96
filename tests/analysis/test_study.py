"""The tables and figures of ERM under each augmentation."""

import pytest

from analysis.paper.records import RecordedForecast
from analysis.paper.study_figures import radius_against_accuracy
from analysis.paper.study_tables import TABLES
from edm_theory.api import Radius
from edm_theory.radius.results import Curve


def radius(space="features", floor=None, style=None, **values):
    curves = {name: Curve(r, r, r, r) for name, r in values.items()}
    fixed = {"radius": "hull", "n": [3, 19], "verdict": "", "repeats": 3}
    return Radius(space=space, curves=curves, floor=floor, style=style, **fixed)


def forecast(told, true):
    return RecordedForecast(
        predicted_error=told,
        estimates={"cot": told, "cott": 1 - told, "atc": true, "mean_confidence": 0.5},
        validation_error=0.1,
        true_error_oracle=true,
    )


def panel(figure, title):
    return next(axes for axes in figure.axes if axes.get_title() == title)


def test_contrasts_pair_by_seed_and_say_how_many_seeds_an_effect_takes(add, evidence, cells):
    for seed, (plain, edm) in enumerate([(0.50, 0.51), (0.60, 0.62), (0.40, 0.43)]):
        add(plain, seed=seed)
        add(edm, facts={"val_accuracy": 0.85}, seed=seed, augment="edm")
    add(0.9, seed=3, augment="edm"), add(0.9, augment="edm", eta=0.6), add(0.9, method="rsc")
    contrasts, accuracies, seeds, on_sources = map(cells, TABLES["controls"](evidence()))
    assert contrasts["ERM + EDM against ERM", "sketch"] == "+2.00 [−0.48, +4.48] (3)"
    assert {row for row, _ in contrasts} == {"ERM + EDM against ERM"}
    assert {row for row, _ in accuracies} == {"ERM", "ERM + EDM"}
    assert on_sources["ERM + EDM against ERM", "sketch"] == "−5.00 (3)"
    assert accuracies["ERM", "sketch"] == "50.00 ± 5.77 (3)"
    assert seeds["Deviation of a paired difference, points", "sketch"] == "1.00"
    assert seeds["Seeds for 1 point", "sketch"] == "10"
    assert ("Seeds for 1 point", "avg") not in seeds


def test_the_average_is_given_when_no_seed_has_every_target(add, evidence, cells):
    for number, target in enumerate(["art_painting", "cartoon", "photo", "sketch"]):
        for seed, gain in [(10 + number, 0.01), (20 + number, 0.03)]:
            add(0.5, target, seed=seed), add(0.5 + gain, target, seed=seed, augment="edm")
    contrasts, accuracies, seeds, _ = map(cells, TABLES["controls"](evidence()))
    # A standard error of half a point, and four degrees of freedom, which give t = 2.776.
    assert contrasts["ERM + EDM against ERM", "avg"] == "+2.00 [+0.61, +3.39] (2)"
    assert accuracies["ERM + EDM", "avg"] == "52.00 ± 0.50 (2)"
    assert seeds["Deviation of a paired difference, points", "avg"] == "0.71"


def test_r_is_that_of_style_space_in_older_records_too(add, evidence, cells):
    style = radius("style", edm=[1.0, 0.8])
    add(0.50, facts={"radius": radius(edm=[20, 12], control=[20, 18], floor=10, style=style)})
    add(0.53, facts={"radius": style}, augment="edm")
    (correlations,) = map(cells, TABLES["radius_within_target"](evidence()))
    assert correlations["Style space", "sketch"] == "undefined"
    assert ("Style space", "photo") not in correlations

    ((_, figure),) = radius_against_accuracy(evidence())
    plain, edm = (line.get_xydata()[0] for line in panel(figure, "sketch").lines[:2])
    assert edm - plain == pytest.approx([0.8 - 1.0, 3])


def test_correlations_stay_within_a_target_and_a_seed(add, evidence, cells):
    for target, slope in {"sketch": -0.01, "photo": 0.02}.items():
        for seed in range(2):
            for step, augment in enumerate(["none", "inter", "edm"]):
                facts = {"radius": radius("style", **{augment: [9, 10 + step + 5 * seed]})}
                add(0.5 + slope * step + 0.2 * seed, target, facts, augment=augment, seed=seed)
    found = cells(TABLES["radius_within_target"](evidence())[0])
    assert found["Style space", "sketch"] == "−1.00 [−1.00, −1.00] (6)"
    assert found["Style space", "photo"] == "+1.00 [+1.00, +1.00] (6)"
    assert ("Style space", "avg") not in found


def test_a_forecasts_miss_counts_each_seed_once(add, evidence, cells):
    for seed, high in enumerate([0.01, 0.03]):
        for augment, error in {"none": 0.40, "inter": 0.42, "edm": 0.47}.items():
            facts = {"forecast": forecast(error + high, error)}
            add(1 - error, facts=facts, augment=augment, seed=seed)
    misses, correlations = map(cells, TABLES["forecast_misses"](evidence()))
    assert misses["COT", "sketch"] == "+2.0 [−10.7, +14.7] (2)"
    assert misses["Source validation error", "sketch"] == "−33.0 (2)"
    assert correlations["COT", "sketch"].startswith("+1.00")
    assert correlations["COTT", "sketch"].startswith("−1.00")
    assert correlations["Mean confidence", "sketch"] == "undefined"

"""From `label` to a certified forecast, a second opinion, and the commands that a report offers."""

import csv
import shlex
import shutil

import numpy as np
import pytest

from edm_theory.api import forecast, from_checkpoint, from_features
from edm_theory.forecast import judge
from edm_theory.reporting.next_steps import next_steps
from edm_theory.reporting.parts import Request
from edm_train import fit
from edm_train.__main__ import main as edm_train
from edm_train.config.presets import PRESETS


@pytest.fixture(scope="module")
def site(tmp_path_factory, write_stripes, quick):
    """A barely trained run, a good one, and an unlabelled folder whose files' names tell."""
    root = tmp_path_factory.mktemp("site")
    data = write_stripes(root / "data", ("dawn", "dusk", "night", "new"), images=20)
    (root / "my site").mkdir()
    for image in (data / "new").rglob("*.png"):
        shutil.move(image, root / "my site")
    shutil.rmtree(data / "new")
    fit(quick.replace(data=data, steps=1, lr=1e-6), root / "weak")
    fit(quick.replace(data=data, steps=40, eval_every=20), root / "strong")
    return root


def fill_in(table, count=None):
    header, *rows = csv.reader(table.read_text().splitlines())
    labelled = [[path, path.rpartition("/")[2].rstrip("0123456789.png")] for path, _ in rows]
    labelled = [[path, {"dow": "down"}.get(name, name)] for path, name in labelled]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([header, *labelled[:count]])
    return table


def test_labels_turn_the_forecast_into_a_guarantee(edm_theory, refusal, site, tmp_path):
    run, table = ("--ckpt", site / "weak", "--target", site / "my site"), tmp_path / "t.csv"
    edm_theory("label", *run, "--count", 60, "--out", table)
    assert table.with_suffix(".html").read_text().count("<img") == 60
    assert "no labels yet" in refusal("forecast", *run, "--labels", table)
    whole = edm_theory("forecast", *run, "--labels", fill_in(table), "--json")
    assert whole["low"] == whole["high"] == pytest.approx(whole["labels_wrong"] / 60)
    assert "would be lost" in refusal("label", *run, "--out", table)

    found = edm_theory("forecast", *run, "--labels", fill_in(table, 25), "--json")
    assert (found["labels"], found["range_kind"], found["cautions"]) == (25, "certified", [])
    assert found["low"] <= whole["predicted_error"] <= found["high"]
    lines = table.read_text().splitlines()
    table.write_text("\n".join(lines[:3] + lines[9:]))
    skipped = edm_theory("forecast", *run, "--labels", table, "--json")
    assert skipped["range_kind"] != "certified" and "may be biased" in skipped["cautions"][0]


def test_a_partly_labelled_target_is_used(npz):
    label = np.tile([0, 1], 40)
    logits, domain = 3.0 * np.eye(2)[label], np.repeat(["a", "b"], 40)
    given = np.concatenate([label[:40], 1 - label[40:60], [-1] * 20])
    found = forecast(from_features(npz(logits=logits, label=given, domain=domain), target="b"))
    assert (found.labels, found.labels_wrong, found.predicted_error) == (20, 20, 1)


def test_another_run_as_the_second_opinion(edm_theory, refusal, site, quick, tmp_path):
    run = "--ckpt", site / "weak", "--second-opinion"
    found = edm_theory("forecast", *run, site / "strong", "--json")
    assert found["basis"] == "second opinion"
    assert found["predicted_error"] == pytest.approx(found["true_error_oracle"], abs=0.05)
    assert "go unseen" in edm_theory("forecast", *run, site / "strong")
    fit(quick.replace(data=site / "data", target="dawn", steps=1), tmp_path)
    assert "the target itself" in refusal("forecast", *run, tmp_path)


def test_a_preset_as_the_second_opinion_is_fitted_once(site, monkeypatch):
    monkeypatch.setitem(PRESETS, "frozen", {"backbone": "tiny", "frozen": True, "image_size": 16})
    fits = []
    monkeypatch.setattr(judge, "fit", lambda c, out: fits.append(fit(c.replace(steps=20), out)))
    for run in "weak", "strong":
        found = forecast(from_checkpoint(site / run), second_opinion="frozen")
        assert found.second_opinion.name == "frozen"
    assert [(own.sources, own.targets) for own in fits] == [(("dawn", "dusk"), ())]


def test_the_next_steps_can_be_pasted(edm_theory, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subject = from_checkpoint(site / "weak", target=site / "my site")
    _, label = next_steps(Request(subject, "my site"), forecast(subject), None)
    edm_theory(*shlex.split(label.command)[1:])
    table = fill_in(tmp_path / "to-label.csv", 20)
    request = Request(subject, "my site", labels=table)
    (adapt,) = next_steps(request, forecast(subject, labels=table), None)
    edm_train([*shlex.split(adapt.command)[1:], "--steps", "2"])
    adapted = from_checkpoint(site / "weak-adapted")
    assert (adapted.sources, len(adapted.rows("my site"))) == (["dawn", "dusk"], 40)

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from edm_theory.__main__ import main
from edm_theory.api import certify, label, monitor
from edm_theory.site.monitor import reading
from edm_theory.site.monitor.estimate import compare
from edm_theory.site.monitor.show import described
from edm_train import InputError, fit
from edm_train.run.baseline import Measures, joined
from edm_train.run.referral import Referral

REFERRAL = Referral(0.6, 0.9, 0.8, "site", "2030-01-02")


def draw(rng, count):
    colour = 120 + 20 * rng.normal(size=(count, 1)) + 4 * rng.normal(size=(count, 6))
    answers = rng.integers(3, size=count), rng.uniform(0.5, 1, count), np.zeros(count, bool)
    return Measures(rng.normal(size=(count, 8)), colour, rng.normal(0, 0.3, count), *answers)


def moved(usual, batch):
    checks = compare(usual, batch, ("a", "b", "c"), REFERRAL)
    return [name for name, check in checks.items() if check.moved]


def test_like_batches_seldom_raise_an_alarm():
    rng = np.random.default_rng(0)
    assert np.mean([bool(moved(draw(rng, 40), draw(rng, 30))) for _ in range(100)]) <= 0.05


CHANGES = {
    "colour": lambda m, by: replace(m, colour=m.colour + by * np.array([12, 0, 0, 0, 0, 0])),
    "sharpness": lambda m, by: replace(m, sharpness=m.sharpness - 0.4 * by),
    "features": lambda m, by: replace(m, features=m.features + 0.4 * by),
    "class shares": lambda m, by: replace(m, predicted=0 * m.predicted),
    "share referred": lambda m, by: replace(m, confidence=m.confidence - 0.2),
}


@pytest.mark.parametrize("aspect", CHANGES)
def test_it_names_what_moved(aspect):
    rng = np.random.default_rng(0)
    assert moved(draw(rng, 200), CHANGES[aspect](draw(rng, 100), 1)) == [aspect]


def test_a_sure_change_that_is_too_small_to_matter_raises_no_alarm():
    usual = draw(np.random.default_rng(0), 500)
    batch = CHANGES["colour"](joined([usual] * 20), 0.2)
    checks = compare(usual, batch, ("a", "b", "c"), None)
    assert checks["colour"].p_value <= 0.001 and not any(c.moved for c in checks.values())
    assert checks["colour"].outcome == "too_small"


def test_a_rare_class_that_vanishes_matters():
    rng = np.random.default_rng(0)
    usual = replace(draw(rng, 500), predicted=np.repeat([0, 1], [465, 35]))
    batch = replace(draw(rng, 500), predicted=np.zeros(500, int))
    check = compare(usual, batch, ("a", "b", "c"), None)["class shares"]
    assert check.moved and described("class shares", check).change == "b from 7% to 0%"


def test_common_classes_do_not_hide_a_rare_one_that_vanishes():
    rng = np.random.default_rng(0)
    usual = replace(draw(rng, 500), predicted=np.repeat([0, 1, 2], [232, 233, 35]))
    batch = replace(draw(rng, 200), predicted=np.arange(200) % 2)
    assert compare(usual, batch, ("a", "b", "c"), None)["class shares"].moved


def test_a_change_that_rounds_to_nothing_has_no_minus_sign():
    usual = draw(np.random.default_rng(0), 50)
    checks = compare(usual, CHANGES["sharpness"](usual, 0.001), ("a", "b", "c"), None)
    assert described("sharpness", checks["sharpness"]).change == "+0%"


@pytest.fixture(scope="module")
def site(tmp_path_factory, write_stripes, quick):
    """A run whose training data is gone, certified or not, and later images of its target."""
    root = tmp_path_factory.mktemp("site")
    data = write_stripes(root / "data", ("dawn", "dusk", "night"), images=24)
    (root / "later").mkdir()
    for file in sorted(data.glob("night/*/*.png"))[::2]:
        file.rename(root / "later" / file.name)
    fit(quick.replace(data=data, frozen=True), root / "run")
    certified = shutil.copytree(root / "run", root / "certified")
    sample = label(certified, 10)
    sample["label"] = [Path(path).parent.name for path in sample["path"]]
    sample.to_csv(root / "check.csv", index=False)
    certify(certified, root / "check.csv")
    data.rename(root / "moved")
    return root


def run_command(capsys, *words):
    try:
        main(["monitor", *map(str, words)])
    except SystemExit as stop:
        return stop.code, capsys.readouterr().out
    return 0, capsys.readouterr().out


def test_before_certification_the_sources_are_the_reference(site, capsys):
    status, out = run_command(capsys, "--ckpt", site / "run", "--target", site / "later", "--json")
    result = json.loads(out)
    assert (status, result["drift"], result["reference_images"]) == (3, True, 144)
    assert result["checks"]["colour"]["moved"]
    assert result["checks"]["colour"]["outcome"] == "moved"


def test_a_certified_site_is_the_reference_and_each_batch_counts_once(site, tmp_path, capsys):
    run = shutil.copytree(site / "certified", tmp_path / "run")
    assert run_command(capsys, "--ckpt", run, "--target", site / "later")[0] == 0
    blurred = shutil.copytree(site / "later", tmp_path / "blurred")
    for file in blurred.iterdir():
        Image.open(file).filter(ImageFilter.GaussianBlur(1)).save(file)
    assert run_command(capsys, "--ckpt", run, "--target", blurred, "--out", tmp_path)[0] == 3
    result = monitor(run, blurred)
    assert result.checks["sharpness"].moved and (tmp_path / "monitor.png").exists()
    assert [batch.drift for batch in result.history] == [False, True]


def test_a_stray_image_is_the_most_unusual_and_duplicates_count_once(site, tmp_path):
    batch = shutil.copytree(site / "later", tmp_path / "batch")
    shutil.copytree(site / "later", batch / "again")
    Image.new("RGB", (20, 20), "magenta").save(batch / "stray.png")
    (batch / "broken.png").touch()
    result = monitor(site / "certified", batch)
    assert (result.images, result.unreadable) == (37, 1)
    assert result.unusual[0] == str(batch / "stray.png")


def test_a_batch_that_is_largely_unreadable_is_not_passed(site, tmp_path, capsys):
    batch = shutil.copytree(site / "later", tmp_path / "batch")
    for file in sorted(batch.iterdir())[::3]:
        file.write_bytes(b"damaged")
    run = shutil.copytree(site / "certified", tmp_path / "run")
    status, out = run_command(capsys, "--ckpt", run, "--target", batch)
    assert status == 2 and out.startswith("Cannot tell")


def test_a_batch_with_no_readable_image_is_refused(site, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"damaged")
    with pytest.raises(InputError, match="can give only 0"):
        monitor(site / "certified", tmp_path, "cpu")


def test_a_run_without_a_reference_uses_its_data_if_it_is_there(site, quick, tmp_path):
    model = fit(quick.replace(frozen=True), tmp_path / "older")
    expected = monitor(model, "night").checks["colour"]
    (model.folder / "sources.npz").unlink()
    assert monitor(model, "night").checks["colour"] == expected
    lost = shutil.copytree(site / "run", tmp_path / "lost")
    shutil.copy(site / "certified" / "referral.json", model.folder)
    assert monitor(model, "night").reference == "the sources"
    (lost / "sources.npz").unlink()
    with pytest.raises(InputError, match="training data"):
        monitor(lost, site / "later")


def test_of_a_large_batch_only_a_random_sample_is_opened(site, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_TESTED", 12)
    monkeypatch.setattr(reading, "LEAST_OPENED_AT_ONCE", 1)
    batch = shutil.copytree(site / "later", tmp_path / "batch")
    for file in sorted(batch.iterdir())[::3]:
        file.write_bytes(b"damaged")
    result = monitor(shutil.copytree(site / "certified", tmp_path / "run"), batch)
    assert (result.images, result.drift) == (12, False)
    assert result.images + result.unreadable + result.unopened == 36
    assert result.unreadable and result.unopened and "12 random images" in str(result)

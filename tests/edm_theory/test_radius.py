import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from edm_theory.__main__ import COMMANDS
from edm_theory.api import (
    Style,
    bound,
    compare_radii,
    from_checkpoint,
    from_features,
    from_model,
    radius,
    style_plane,
)
from edm_theory.radius.wording import number_format
from edm_train import InputError, fit, load_checkpoint
from edm_train.base.errors import InputWarning

RELEASED = Path(__file__).parents[1] / "fixtures" / "features-1"


def test_a_released_features_file_gives_its_curves_and_the_same_bound():
    expected = json.loads((RELEASED / "expected.json").read_text())
    subject = from_features(RELEASED / "features.npz")
    result = radius(subject)
    found = bound(subject)
    assert all(
        result.style.curves[name].r == pytest.approx(r) for name, r in expected["style"].items()
    )
    assert list(result.curves) == list(result.wasserstein.curves) == list(expected["w1"])
    assert [terms.inputs.r for terms in found.as_printed.what_if] == pytest.approx(
        expected["w1"]["edm"]
    )
    assert found.certificate.bound == pytest.approx(expected["certificate"]["bound"])
    assert found.as_printed.total == pytest.approx(expected["as_printed"]["total"])


def test_a_features_file_needs_no_torch(tmp_path):
    words = ["radius", "--features", str(RELEASED / "features.npz"), "--out", str(tmp_path)]
    script = f"import sys, edm_theory.__main__ as m; m.main({words}); print('torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.endswith("False\n") and (tmp_path / "radius.png").exists()


def test_a_model_gets_one_verdict_whatever_else_is_shown(run):
    model = load_checkpoint(run)
    few = {"max_synthetic": 2, "repeats": 2, "images": 8}
    both = radius(model, **few)
    others = {"estimator": "energy"}, {"estimator": "exact"}, {"space": "heads"}
    for other in (both.wasserstein, *(radius(model, **few, **settings) for settings in others)):
        assert both.headline in str(other) and other.ranking == both.ranking
        assert format(other.start, number_format(other.start)) in str(other)
        assert other.against_control["edm"].outcome == both.against_control["edm"].outcome
    assert str(both).splitlines()[0] == both.headline == both.plot().get_suptitle()
    assert not both.plot(verdict=False).get_suptitle()
    assert both.table()["r"].tolist() == [each.r.mean for each in both.ranking]


def test_both_spaces_come_by_default_with_a_record_and_a_figure(edm_theory, run, few, tmp_path):
    result = edm_theory("radius", "--ckpt", run, *few, "--out", tmp_path, "--json")
    style = result["style"]
    assert (result["space"], result["radius"], result["n"]) == ("features", "hull", [3, 4, 5])
    assert list(result["curves"]) == ["edm", "inter", "control"]
    assert list(style["curves"]) == ["edm", "inter", "edm-wide"]
    by_w1 = result["wasserstein"]
    assert style["floor"] is None and 0 < by_w1["floor"] < by_w1["curves"]["edm"]["r"][0]
    assert result["estimator"] == "energy" and "Why it stops" in result["verdict"]
    assert (tmp_path / "radius.pdf").read_bytes().startswith(b"%PDF")
    for curve in (*result["curves"].values(), *style["curves"].values()):
        assert np.all(np.diff([curve["low"], curve["r"], curve["high"]], axis=0) >= 0)
    assert np.all(np.diff(style["curves"]["edm"]["r"]) <= 1e-12)
    assert json.loads((tmp_path / "radius.json").read_text()) == result
    with Image.open(tmp_path / "radius.png") as figure:
        assert figure.width > figure.height


@pytest.mark.parametrize("space", ["style", "features", "heads"])
def test_a_features_file_gives_the_checkpoints_numbers(run, features_file, space):
    settings = {"space": space, "max_synthetic": 2, "repeats": 2, "images": 8}
    from_file = radius(from_features(features_file), **settings)
    assert from_file == radius(from_checkpoint(run), **settings)
    assert ("oracle" in from_file.kind) == (space == "heads")


def test_style_space_needs_only_data(edm_theory, run, tmp_path):
    flags = "--space", "style", "--radius", "nearest", "--curves", "edm,jitter", "--repeats", 2
    data = "--data", "digits", "--target", "faded", "--image-size", 32
    alone = edm_theory("radius", *data, *flags, "--out", tmp_path, "--json")
    trained = radius(from_checkpoint(run), space="style", definition="nearest", repeats=2)
    assert list(alone["curves"]) == ["edm", "jitter"]
    assert alone["curves"]["edm"]["r"] == pytest.approx(trained.curves["edm"].r)


def test_sampling_needs_no_target_and_reports_its_rate(edm_theory, tmp_path):
    flags = "--radius", "sampling", "--max-synthetic", 8, "--repeats", 3, "--out", tmp_path
    printed = edm_theory("radius", "--data", "digits", "--image-size", 32, *flags)
    assert "N^(−b)" in printed
    assert json.loads((tmp_path / "radius.json").read_text())["n"] == [1, 2, 4, 8]


def test_the_sampling_rate_on_a_line_is_one_half():
    def on_a_line(sources, rng):
        return Style(np.array([rng.random(), 0, 0]), np.ones(3))

    subject = from_model(lambda x: x.flatten(1), {"a": torch.rand(2, 3, 2, 2)}, {})
    settings = {"definition": "sampling", "max_synthetic": 8, "repeats": 60}
    result = radius(subject, curves={"line": on_a_line}, **settings)
    assert result.start == pytest.approx(1 / 3, abs=0.03)
    assert result.exponents["line"].mean == pytest.approx(0.5, abs=0.08)
    with pytest.raises(InputError, match="do not vary"):
        radius(subject, curves={"same": lambda of, rng: Style(of.mean[0], of.std[0])}, **settings)


def test_a_target_of_restyled_unseen_sources_is_reached_down_to_the_floor():
    generator = torch.Generator().manual_seed(0)

    def images(count, mean, std):
        return mean + std * torch.randn(count, 3, 2, 2, generator=generator)

    def away(sources, rng):
        return Style(np.full(3, -3.0), np.ones(3))

    def onto_the_target(sources, rng):
        return Style(np.full(3, 3.0), np.full(3, 0.5))

    sources = {"dark": images(200, -1, 1), "light": images(200, 1, 2)}
    subject = from_model(lambda batch: batch.flatten(1), sources, {"new": images(48, 3, 0.5)})
    curves = {"right": onto_the_target, "wrong": away}
    result = radius(subject, curves=curves, max_synthetic=1, repeats=3, images=24)
    by_w1 = result.wasserstein
    assert by_w1.start > 4 * by_w1.floor and result.ranking[0].share > 0.95
    assert by_w1.curves["right"].r[-1] == pytest.approx(by_w1.floor, rel=0.25)
    assert result.style.curves["right"].r[-1] < 0.15
    outcomes = {name: found.outcome for name, found in result.against_control.items()}
    assert outcomes == {"right": "reaches", "wrong": "no fall"}


@pytest.mark.parametrize(
    ("style", "message"),
    [
        (Style(np.zeros(2), np.ones(2)), "must return 3 means"),
        (Style(np.full(3, np.nan), np.ones(3)), "NaN"),
        (Style(np.zeros(3), -np.ones(3)), "negative"),
    ],
)
def test_a_faulty_generator_is_refused(run, style, message):
    with pytest.raises(InputError, match=message):
        radius(from_checkpoint(run), space="style", curves={"mine": lambda sources, rng: style})


def test_the_style_plane_holds_each_domains_brightness_and_contrast():
    flips = torch.tensor([-1.0, 1.0]).expand(4, 3, 2, 2)
    styles = {"a": (0, 1), "b": (2, 1), "c": (1, 3), "inside": (1, 2)}
    sources = {name: mean + std * flips for name, (mean, std) in styles.items()}
    plane = style_plane(from_model(lambda x: x.flatten(1), sources, {"t": 5 + flips}), synthetic=5)
    assert plane.targets == {"t": [5, 1]}
    assert sorted(plane.hulls["sources"]) == [[0, 1], [1, 3], [2, 1]]
    assert len(plane.synthetic["edm"]) == len(plane.table()) == 5 and plane.plot().axes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--target", "fadde"), "Did you mean faded"),
        (("--target", "pen"), "trained on pen"),
        (("--curves", "edn"), "Did you mean edm"),
        (("--curves", "control"), "needs a curve"),
        (("--repeats", 1), "Invalid --repeats 1: input should be greater than or equal to 2"),
        (("--max-synthetic", -1), "--max-synthetic -1: input should be greater than or equal to 0"),
        (("--eta", 1.5), "Invalid --eta 1.5: input should be less than 1"),
        (("--radius", "sampling", "--space", "features"), "style space only. Give --space style"),
        (("--real", "--curves", "edm"), "takes no --curves, --max-synthetic"),
        (("--image-size", 64), "fixes the image size"),
        (("--eta", 0.3, 0.5, "--space", "style", "--curves", "inter"), "Several values of --eta"),
    ],
)
def test_bad_flags_are_refused(refusal, run, flags, message):
    assert message in refusal("radius", "--ckpt", run, *flags)


def test_missing_inputs_are_named(refusal, features_file, tmp_path):
    (tmp_path / "best.safetensors").write_bytes(b"not a checkpoint")
    assert "best.safetensors" in refusal("radius", "--ckpt", tmp_path)
    assert "--ckpt RUN" in refusal("radius")
    assert "--space style" in refusal("radius", "--data", "digits", "--target", "faded")
    assert "--target" in refusal("radius", "--data", "digits", "--space", "style")
    stored = "radius", "--features", features_file
    assert "Give it alone" in refusal(*stored, "--data", "digits")
    assert "--alpha-inter 0.5" in refusal(*stored, "--alpha-inter", 2)
    assert "holds 2 repeats of 2" in refusal(*stored, "--repeats", 3)
    assert "--eta 0.9" in refusal(*stored, "--eta", 0.5)
    assert "only the curves edm, inter" in refusal(*stored, "--curves", "jitter")


def test_every_command_runs_as_a_module_without_warnings():
    script = (
        "import runpy, sys, contextlib\n"
        f"for name in {list(COMMANDS)}:\n"
        "    sys.argv = [name, '--help']\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        runpy.run_module(f'edm_theory.{name}', run_name='__main__', alter_sys=True)\n"
    )
    command = [sys.executable, "-W", "error::RuntimeWarning:runpy", "-c", script]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(f"edm-theory {name}" in printed for name in COMMANDS)


def test_a_three_image_source_is_set_aside_and_changes_nothing(npz):
    features = np.random.default_rng(0).normal(size=(123, 4))
    domain = np.repeat(["a", "b", "t", "tiny"], [40, 40, 40, 3])
    files = (npz(features=features[:rows], domain=domain[:rows]) for rows in (120, 123))
    without, within = (radius(from_features(f, target="t"), max_synthetic=0) for f in files)
    assert (
        without.curves == within.curves and without.wasserstein.curves == within.wasserstein.curves
    )
    assert (without.set_aside, within.set_aside) == ([], ["tiny"])


def test_constant_features_get_a_message_and_no_radius(refusal, npz):
    file = npz(features=np.ones((60, 4)), domain=np.repeat(["a", "b", "t"], 20))
    flags = "--target", "t", "--max-synthetic", 0
    assert "same features" in refusal("radius", "--features", file, *flags)


def test_a_file_says_what_another_seed_or_fewer_sources_cannot_change(features_file):
    subject = from_features(features_file)
    with pytest.warns(InputWarning, match="seed=0"):
        radius(subject, space="features", seed=1)
    fewer = from_features(features_file, sources=subject.sources[1:])
    assert radius(fewer, space="features", max_synthetic=0).n == [2]
    with pytest.raises(InputError, match="made from all its sources"):
        radius(fewer, space="features")


def tinted(target):
    """Three sources whose means differ in the first two channels alone."""
    flips = torch.tensor([-1.0, 1.0]).expand(4, 3, 2, 2)
    means = {"a": (0, 0, 0), "b": (1, 0, 0), "c": (0, 1, 0), "t": target}
    domains = {name: flips + torch.tensor(mean)[:, None, None] for name, mean in means.items()}
    return from_model(lambda x: x.flatten(1), {n: domains[n] for n in "abc"}, {"t": domains["t"]})


def test_no_setting_takes_r_below_the_distance_to_the_span():
    result = radius(tinted((0.3, 0.3, 2)), space="style", repeats=4)
    assert result.outside_span == pytest.approx(2) and "lies 2.000 outside" in str(result)
    ends = [*result.limits.values(), *(variation.r for variation in result.variations)]
    assert min(ends) == pytest.approx(2) and "none of the changes" in str(result)


def test_a_gap_that_is_not_in_colour_gets_no_advice_on_colour():
    grain = torch.rand(3, 40, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    ordered = grain[2].flatten(2).sort().values.view_as(grain[2])
    sources = {"a": 0.5 * grain[0], "b": 0.5 * grain[1] + 0.5}
    subject = from_model(lambda x: x.diff().flatten(1), sources, {"t": 0.5 * ordered + 0.25})
    words = str(radius(subject, max_synthetic=4, repeats=2))
    assert "is something else" in words and "What would shorten" not in words


def test_a_lone_run_s_fall_has_an_interval_in_every_space(run):
    for settings in {"space": "style"}, {"space": "features", "estimator": "exact"}:
        (group,) = compare_radii(
            [run], curves="aimed", max_synthetic=4, repeats=2, **settings
        ).groups
        fall = group.falls["aimed"]
        assert fall.mean == pytest.approx(group.curves["aimed"].r[0] - group.curves["aimed"].r[-1])
        assert fall.low < fall.mean < fall.high


def test_the_setting_that_matters_is_named():
    settings = {"space": "style", "curves": "edm", "repeats": 8}
    result = radius(tinted((2.5, 0, 0)), eta=[0.5, 0.9], **settings)
    tried = {(each.setting, each.value): each for each in result.variations}
    assert [value for setting, value in tried if setting == "eta"] == [0.5, 0.9]
    assert tried["eta", 0.9].change.mean == 0 and tried["without", "b"].change.low > 0.5
    assert "η = 0.5 matters most" in str(result)
    assert result.limits["edm"] < result.curves["edm"].r[-1] < result.start
    at_one_half = radius(tinted((2.5, 0, 0)), eta=0.5, **settings)
    assert at_one_half.curves["edm"].r[-1] == pytest.approx(tried["eta", 0.5].r)


def test_a_result_with_other_settings_is_kept(edm_theory, run, few, tmp_path):
    command = "radius", "--ckpt", run, *few, "--space", "style", "--out", tmp_path
    for seed in 0, 1, 0:
        edm_theory(*command, "--seed", seed)
    kept = {path.name: json.loads(path.read_text())["settings"] for path in tmp_path.glob("*.json")}
    assert {name: each["seed"] for name, each in kept.items()} == {
        "radius.json": 0,
        "radius-2.json": 1,
    }
    assert kept["radius.json"]["checkpoint"] == str(run.resolve() / "best.safetensors")


def test_runs_are_pooled_only_if_they_differ_in_their_seed(
    edm_theory, refusal, quick, few, tmp_path
):
    settings = {"a": {"seed": 0}, "other": {"seed": 2, "lr": 1e-4}, "b": {"seed": 1}}
    runs = [tmp_path / name for name in settings]
    for folder in runs:
        fit(quick.replace(val_fraction=0.4, **settings[folder.name]), folder)
    found = edm_theory("radius", "--ckpt", *runs, *few, "--space", "features", "--json")
    assert [(each["name"], each["runs"]) for each in found["groups"]] == [
        ("a", [0, 2]),
        ("other", [1]),
    ]
    by_seed = [found["runs"][index]["curves"]["edm"]["r"] for index in (0, 2)]
    pooled = found["groups"][0]["curves"]["edm"]
    assert pooled["r"] == pytest.approx(np.mean(by_seed, axis=0))
    assert pooled["low"][0] < min(by_seed)[0] and (runs[0] / "radius.pdf").exists()
    assert "given twice" in refusal("radius", "--ckpt", runs[0], runs[0])

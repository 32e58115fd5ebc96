"""Augmentations of any kind, in the toolkit."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from edm_theory.api import certificates, from_checkpoint, from_features, from_model, radius
from edm_train import InputError, fit
from edm_train.__main__ import main as edm_train_main
from edm_train.augment import AUGMENTATIONS, Augmentation, find_augmentation
from edm_train.base import plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_augmentation.py"
FEW = {"max_synthetic": 2, "repeats": 2, "images": 8}


@pytest.fixture
def blocky(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    yield find_augmentation("blocky", EXAMPLE)
    AUGMENTATIONS.pop("blocky", None)


def test_a_plugin_s_curve_is_drawn_in_feature_space_alone(run, blocky):
    result = radius(from_checkpoint(run), curves=["edm", "blocky"], **FEW)
    assert list(result.curves) == ["edm", "blocky", "control"]
    assert result.curves["blocky"].r[-1] != result.curves["control"].r[-1]
    assert list(result.style.curves) == ["edm"]
    with pytest.raises(InputError, match="leaves out blocky"):
        radius(from_checkpoint(run), curves=["blocky"], space="style")


def test_a_file_holds_a_plugin_s_curve_and_needs_no_plugin(run, blocky, tmp_path):
    flags = ["--synthetic", "2", "--repeats", "2", "--images", "8", "--curves", "blocky"]
    out = str(tmp_path / "F.npz")
    edm_train_main(["features", "--ckpt", str(run), "--out", out, "--plugin", str(EXAMPLE), *flags])
    direct = radius(from_checkpoint(run), curves=["blocky"], **FEW)
    del AUGMENTATIONS["blocky"]
    assert radius(from_features(out), curves=["blocky"], **FEW) == direct


def test_a_run_trained_with_a_plugin_is_analysed_with_it_or_without(quick, blocky, tmp_path):
    fit(quick.replace(augment="blocky", plugin=EXAMPLE, val_fraction=0.4), tmp_path)
    assert list(radius(from_checkpoint(tmp_path), **FEW).curves) == ["blocky", "edm", "control"]
    del AUGMENTATIONS["blocky"]
    assert list(radius(from_checkpoint(tmp_path), **FEW).curves) == ["edm", "inter", "control"]


def blur(images, rng):
    return v2.functional.gaussian_blur(images, 5, rng.uniform(1.9, 2.1))


@pytest.mark.parametrize(
    "curve", [blur, v2.GaussianBlur(5, 2), lambda x: v2.functional.gaussian_blur(x, 5, 2)]
)
def test_a_user_s_blur_reaches_a_blurred_target_whatever_the_normalisation(curve):
    sharp = torch.rand(3, 96, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    a, b, target = 4 * sharp[0] - 2, 4 * sharp[1] - 2, 4 * v2.GaussianBlur(5, 2)(sharp[2]) - 2
    subject = from_model(lambda batch: batch.flatten(1), {"a": a, "b": b}, {"soft": target})
    result = radius(subject, curves={"blur": curve}, max_synthetic=1, repeats=3)
    by_w1 = result.wasserstein
    assert by_w1.start > 3 * by_w1.floor and result.ranking[0].share > 0.95
    assert by_w1.curves["blur"].r[-1] == pytest.approx(by_w1.floor, rel=0.1)
    assert result.style is None


def test_a_function_that_could_be_either_kind_is_told_how_to_say_which(run):
    with pytest.raises(InputError, match="name its first argument 'images'"):
        radius(from_checkpoint(run), curves={"half": lambda x, rng: x / 2}, **FEW)


def test_an_edited_transform_is_never_served_old_features(run):
    subject = from_checkpoint(run)
    rows = subject.held_out()[:4]
    same = subject.origin.views.features(lambda images: images, rows)
    assert same == pytest.approx(subject.features[rows], abs=1e-3)
    assert not np.allclose(subject.origin.views.features(lambda images: 1 - images, rows), same)


def test_certificates_cover_the_augmentation_that_is_named(run):
    class Blank(Augmentation):
        name = "blank"

        def transform(self, images, parameters):
            return torch.zeros_like(images)

    subject = from_checkpoint(run)
    blank = certificates(subject, curve=Blank).environment
    assert blank.measured > 0.8 > 0.5 > certificates(subject).environment.measured


def test_all_ranks_every_family_and_recommends_the_one_that_made_the_target():
    sharp = torch.rand(3, 64, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    grey = v2.functional.rgb_to_grayscale(sharp[2], 3)

    def saturation(images):
        return images.std(dim=1).flatten(1)

    subject = from_model(saturation, {"a": sharp[0], "b": sharp[1]}, {"grey": grey})
    result = radius(subject, curves=["greyscale", "noise", "posterize"], estimator="energy")
    assert (result.recommended, result.ranking[0].name) == ("greyscale", "greyscale")
    every = radius(subject, curves="all", **FEW)
    assert {each.name for each in every.ranking} == set(AUGMENTATIONS) - {"none", "double"}
    assert (every.estimator, every.style, every.energy) == ("energy", None, None)


def planted(change, count=120):
    """Features are a few statistics of colour and texture. The target is a changed source."""
    grain = torch.rand(3, count, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    # Without a gradient beneath the grain, noise would look the same as more contrast.
    images = 0.3 + 0.4 * grain + torch.linspace(-0.2, 0.2, 32)[:, None]

    def statistics(batch):
        texture = batch.diff().abs().mean((2, 3))
        return torch.cat([batch.mean((2, 3)), batch.std((2, 3)), texture], dim=1)

    sources = {"a": images[0], "b": images[1] + torch.tensor([0.03, 0, -0.03])[:, None, None]}
    return from_model(statistics, sources, {"new": change(images[2]).clamp(0, 1)})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (v2.GaussianBlur(5, 0.6), {"blur"}),
        (v2.GaussianBlur(11, 1.8), {"blur"}),
        (v2.GaussianNoise(sigma=0.15), {"noise"}),
        (
            lambda x: x + torch.tensor([0.06, 0, -0.06])[:, None, None],
            {"edm-wide", "jitter", "aimed"},
        ),
        (lambda x: x * torch.tensor([1, 0.6, 1])[:, None, None], {"aimed"}),
        (lambda x: x, {None}),
    ],
)
def test_a_planted_change_is_named_and_an_unchanged_target_gets_nothing(change, named):
    curves = ["blur", "noise", "edm-wide", "jitter", "aimed", "posterize", "edges"]
    result = radius(planted(change), curves=curves, estimator="energy", repeats=2, images=8)
    assert result.recommended in named
    reaching = [name for name, each in result.against_control.items() if each.outcome == "reaches"]
    assert all(name in str(result).splitlines()[0] for name in reaching)


def test_aimed_reaches_a_colour_cast_that_edm_misses():
    subject = planted(lambda x: x * torch.tensor([1, 0.6, 1])[:, None, None])
    result = radius(subject, curves=["aimed", "edm"], **FEW)
    assert result.recommended == "aimed" and result.ranking[0].share > 0.9
    assert result.style.curves["aimed"].r[-1] < 0.05 * result.style.curves["edm"].r[-1]


def test_the_ranking_is_printed_and_drawn(edm_theory, run, few, tmp_path):
    printed = edm_theory("radius", "--ckpt", run, *few, "--curves", "all", "--out", tmp_path)
    record = json.loads((tmp_path / "radius.json").read_text())
    assert all(name in printed for name in ("fourier", "EDM", record["verdict"].splitlines()[0]))
    assert "recommended" in record and len(record["ranking"]) == len(
        from_checkpoint(run).origin.views.families
    )
    with Image.open(tmp_path / "radius.png") as figure:
        assert figure.height > figure.width


def test_both_estimators_come_by_default_and_agree_with_each_alone(run):
    subject = from_checkpoint(run)
    both = radius(subject, space="features", **FEW)
    by_w1 = both.wasserstein
    assert both.curves == radius(subject, space="features", estimator="energy", **FEW).curves
    assert by_w1.curves == radius(subject, space="features", estimator="exact", **FEW).curves
    assert both.start / 2 < by_w1.start and abs(both.floor) < 0.2 * by_w1.floor
    with pytest.raises(InputError, match="applies to feature space"):
        radius(subject, space="style", estimator="energy")


def test_a_method_is_no_curve(refusal, run):
    message = refusal("radius", "--ckpt", run, "--curves", "dann")
    assert "augmentation of images" in message and "plugin" not in message


def test_further_images_go_into_the_very_domain_that_was_drawn(run):
    subject = from_checkpoint(run)
    design = subject.origin.design.updated(synthetic=3, images=4)
    folds = subject.folds(design, 1)
    first = subject.origin.views.of_folds("affine", folds, design, 1)
    again = subject.origin.views.in_domain("affine", folds.synthetic[2, 0], 2, design, 1)
    assert again == pytest.approx(first[2, 0], abs=1e-3)


def test_asking_a_slow_model_for_more_images_costs_no_domains(run):
    subject = from_checkpoint(run)
    views = subject.origin.views
    views.seconds = 1.0
    usual, more = (views.paired_plan(subject.origin.design.updated(images=n)) for n in (None, 12))
    assert (usual.synthetic, usual.images) == (32, 2)
    assert (more.synthetic, more.repeats, more.images) == (32, usual.repeats, 12)

import inspect
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from edm_theory.api import from_features, from_model
from edm_train import InputError, fit, from_checkpoint, load_checkpoint, write_features
from edm_train.__main__ import main
from edm_train.base.errors import UnavailableError
from edm_train.features.opening import as_subject
from edm_train.features.views import Design
from edm_train.networks.classifier import Classifier
from edm_train.styles import Style, pooled_style


@pytest.fixture(scope="module")
def run(tmp_path_factory, write_stripes, quick):
    root = tmp_path_factory.mktemp("features")
    fit(quick.replace(data=write_stripes(root / "data", images=15)), root / "run")
    return root / "run"


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """How many images each forward pass takes, starting from an empty cache."""
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    sizes, features = [], Classifier.features
    monkeypatch.setattr(Classifier, "features", lambda m, x: sizes.append(len(x)) or features(m, x))
    return sizes


def test_the_file_holds_what_the_network_gives(edm_train, run, tmp_path):
    flags = "--synthetic", 3, "--repeats", 2, "--curves", "edm"
    edm_train("features", "--ckpt", run, "--out", tmp_path / "F.npz", *flags)
    stored, subject = np.load(tmp_path / "F.npz"), from_checkpoint(run)
    real = stored["role"] != "synthetic"
    assert (real.sum(), (~real).sum()) == (180, 2 * 3 * 2 * 4)
    assert set(stored["domain"][stored["role"] == "target"]) == {"night"}
    assert not (stored["split"][~real] == "train").any()
    with torch.no_grad():
        logits = load_checkpoint(run).network(subject.origin.pictures.tensor(np.arange(180)))
    assert stored["logits"][real] == pytest.approx(logits.numpy(), abs=1e-4)


def test_an_ensembles_head_gives_its_logits(quick, tmp_path):
    fit(quick.replace(method="erm-ensemble", steps=4), tmp_path)
    subject, rows = from_checkpoint(tmp_path), np.array([99, 3, 50, 3])
    with torch.no_grad():
        logits = subject.origin.network(subject.origin.pictures.tensor(rows))
    assert subject.head.weight.ndim == 3
    assert subject.logits[rows] == pytest.approx(logits.numpy(), abs=1e-4)


def test_restyling_moves_training_images_exactly_to_the_style(run):
    subject, style = from_checkpoint(run), np.array([1.0, 0, -1, 0.5, 1, 2])
    rows = subject.training(subject.sources[1])
    images = torch.cat(
        [*subject.origin.views.tensors(lambda sources, rng: Style(style[:3], style[3:]), rows)]
    )
    styles = torch.cat([images.mean((2, 3)), images.std((2, 3), correction=0)], dim=1)
    assert pooled_style(styles.numpy()) == pytest.approx(style, abs=1e-4)


def test_a_second_command_repeats_no_forward_pass(edm_train, run, passes, tmp_path):
    command = "features", "--ckpt", run, "--out", tmp_path / "F.npz", "--synthetic", 1
    edm_train(*command)
    count = len(passes)
    edm_train(*command)
    assert len(passes) == count > 0


def test_new_weights_images_or_styles_are_never_served_old_features(run, passes, tmp_path):
    config = load_checkpoint(run).config
    data = shutil.copytree(config.data, tmp_path / "data")

    def measure(ckpt, **changes):
        subject = from_checkpoint(ckpt, data=data)
        restyled = subject.origin.views.features(
            "edm", subject.held_out()[:4], design=subject.origin.design.updated(**changes)
        )
        return subject.features[subject.rows("night")], restyled

    target, restyled = measure(run)
    assert not np.allclose(measure(run, eta=0.5)[1], restyled)
    fit(config.replace(seed=1), tmp_path / "other")
    other_target, other_restyled = measure(tmp_path / "other")
    assert not np.allclose(other_target, target) and not np.allclose(other_restyled, restyled)
    Image.new("RGB", (20, 20), "red").save(next((data / "night").rglob("*.png")))
    assert np.sum(~np.isclose(measure(run)[0], target, atol=1e-5).all(axis=1)) == 1


def test_a_new_folder_is_labelled_by_class_name_and_its_copies_are_not_held_out(run, tmp_path):
    folder = shutil.copytree(run.parent / "data" / "night", tmp_path / "dawn")
    (folder / "across").rename(folder / "zigzag")
    for file in (copied := run.parent / "data" / "dusk" / "down").iterdir():
        shutil.copy(file, folder / "down" / f"again-{file.name}")
    subject = as_subject(load_checkpoint(run), folder)
    name = subject.pick_target(folder)
    assert (name, subject.origin.locate(name)) == ("dawn (new)", str(folder))
    rows, seen = subject.rows(name), subject.use == "copy"
    assert (len(rows), seen.sum(), subject.unknown[rows].sum()) == (45, 15, 15)
    assert set(subject.label[rows]) == {-1, 1, 2}
    assert set(subject.digest[seen]) <= set(subject.digest[subject.rows("dusk")])
    assert as_subject(subject, folder) is subject
    assert as_subject(subject, "night").targets == ["night"]
    with pytest.raises(UnavailableError, match="trained on every image"):
        as_subject(run, shutil.copytree(copied, tmp_path / "copies")).pick_target()


def test_a_file_and_its_run_agree_on_taught_rows_and_on_the_size_of_a_sample(quick, tmp_path):
    first = from_checkpoint(fit(quick.replace(max_images=20, steps=4), tmp_path / "first"))
    assert (first.population, len(first.rows("night"))) == ({"night": 30}, 20)
    picked = first.rows("night")[::5]
    lines = [f"{first.path[row]},{first.classes[first.label[row]]}" for row in picked]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *lines]))
    model = fit(
        from_run=tmp_path / "first",
        labels=[tmp_path / "labels.csv"],
        out=tmp_path / "next",
        steps=4,
    )
    write_features(model, tmp_path / "F.npz")
    for subject in from_checkpoint(model), from_features(tmp_path / "F.npz"):
        assert set(subject.digest[subject.use == "taught"]) == set(first.digest[picked])
        assert not set(subject.digest[subject.rows("night")]) & set(first.digest[picked])
        assert (subject.population, subject.frozen) == ({"night": 30}, False)


def test_a_large_source_is_sampled_but_keeps_its_true_size(run, monkeypatch):
    monkeypatch.setattr("edm_train.features.runs.MOST_TRAINING", 10)
    monkeypatch.setattr("edm_train.features.runs.TRAINING_PER_CLASS", 1)
    sampled, whole = from_checkpoint(run), from_checkpoint(run, every_image=True)
    assert (len(sampled.training("dawn")), sampled.training_size("dawn")) == (10, 36)
    assert len(whole.training("dawn")) == whole.training_size("dawn") == 36
    assert np.array_equal(sampled.digest[sampled.held_out()], whole.digest[whole.held_out()])


def test_a_row_is_shown_as_the_model_reads_it(run):
    subject = from_checkpoint(run)
    with Image.open(run.parent / "data" / subject.path[7]) as file:
        assert np.array_equal(subject.origin.pictures.original(7), file)
        view = subject.origin.model.preprocessing.view(file)
    assert np.array_equal(subject.origin.pictures.pixels(np.array([7]))[0], view)


def test_cached_only_gives_what_was_computed_and_nothing_else(run, passes):
    subject = from_checkpoint(run)
    rows = subject.held_out()[:4]
    blurred, count = subject.origin.views.features("blur", rows, "a"), len(passes)
    with subject.origin.views.cached_only():
        assert np.array_equal(subject.origin.views.features("blur", rows, "a"), blurred)
        for curve, some in ("noise", rows), ("blur", rows[::-1]):
            with pytest.raises(UnavailableError, match="new passes"):
                subject.origin.views.features(curve, some, "a")
    assert len(passes) == count


def test_a_costly_model_draws_less_unless_told_otherwise():
    def views(width):
        layer = torch.nn.Conv2d(3, width, 31, padding=15)
        model = torch.nn.Sequential(layer, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
        images = torch.rand(8, 3, 32, 32)
        return from_model(model.eval(), {"a": images, "b": images}, {}).origin.views

    cheap, costly = views(1), views(1_000)
    assert costly.seconds == pytest.approx(2 * 1_000 * 3 * 31**2 * 32**2 / 65e9, rel=0.01)
    assert (cheap.plan(Design()), cheap.curves, costly.curves) == (
        Design(),
        ("edm", "inter"),
        ("edm",),
    )
    plan = costly.plan(Design())
    assert 15 < 2 * plan.synthetic * plan.repeats * 4 * costly.seconds <= 45
    assert costly.plan(Design().updated(repeats=50)).repeats == 50


def test_bad_requests_leave_no_file(refusal, run, tmp_path):
    command = "features", "--ckpt", run, "--out"
    assert ".npz" in refusal(*command, tmp_path / "F.csv")
    assert "at least 0" in refusal(*command, tmp_path / "F.npz", "--synthetic", -1)
    assert "Did you mean edm" in refusal(*command, tmp_path / "F.npz", "--curves", "edn")
    assert not list(tmp_path.iterdir())


IMAGES = torch.ones(8, 3, 2, 2)


@pytest.mark.parametrize(
    ("featurize", "target", "message"),
    [
        (lambda x: x, IMAGES, "one row for each image"),
        (lambda x: x.flatten(1) / 0, IMAGES, "NaN or infinite"),
        (torch.nn.Flatten(), IMAGES, "training mode"),
        (torch.nn.Flatten().forward, IMAGES, "training mode"),
        (torch.nn.Flatten().eval(), IMAGES.byte(), "floating-point"),
        (torch.nn.Flatten().eval(), IMAGES[:0], "no images"),
        (torch.nn.Flatten().eval(), TensorDataset(IMAGES, torch.arange(8)), "labels up to 7"),
    ],
)
def test_a_faulty_model_or_data_set_is_refused(featurize, target, message):
    with pytest.raises(InputError, match=message):
        from_model(featurize, {"a": IMAGES}, {"b": target}, classes=["x", "y"])


def test_the_destination_is_checked_before_the_run_is_opened(refusal, tmp_path):
    (tmp_path / "file").touch()
    out = tmp_path / "file" / "F.npz"
    assert "Change --out" in refusal("features", "--ckpt", tmp_path / "absent", "--out", out)


def test_sources_leave_the_other_rows_as_they_were(run):
    whole, picked = from_checkpoint(run), from_checkpoint(run, sources=["Noon,dawn"])
    assert (picked.sources, picked.targets) == (["dawn", "noon"], ["night"])
    features = (each.features[each.held_out("noon")] for each in (whole, picked))
    assert np.array_equal(*features)
    with pytest.raises(InputError, match="Unknown source 'night'"):
        from_checkpoint(run, sources=["night"])


def test_renamed_domains_are_recognised_and_a_changed_target_is_reported(run, tmp_path):
    data = shutil.copytree(run.parent / "data", tmp_path / "data")
    (data / "dawn").rename(data / "Dawn")
    (data / "night").rename(data / "Night")
    for target in ("Dawn", data / "Dawn", str(data / "Dawn")):
        with pytest.raises(InputError, match="trained on dawn"):
            from_checkpoint(run, data=data, target=target)
    subject = from_checkpoint(run, data=data, target="Night")
    assert (subject.pick_target("Night"), subject.caveats) == ("night", ())
    next((data / "Night").rglob("*.png")).unlink()
    assert "night has changed" in from_checkpoint(run, data=data).caveats[0]


def test_only_the_target_with_an_unknown_class_is_open_set(quick, tmp_path):
    data = shutil.copytree(quick.data, tmp_path / "data")
    (data / "night" / "down").rename(data / "night" / "zigzag")
    fit(quick.replace(data=data, target=("night", "noon"), steps=4), tmp_path / "run")
    subject = from_checkpoint(tmp_path / "run")
    write_features(subject, tmp_path / "F.npz")
    for each in (subject, from_features(tmp_path / "F.npz")):
        assert (each.is_open_set("night"), each.is_open_set("noon")) == (True, False)


def test_a_frozen_run_encodes_no_real_image_again(quick, tmp_path, monkeypatch):
    model = fit(quick.replace(frozen=True), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("edm_train.networks.extraction.Extractor.__call__", None)
        subject, rows = from_checkpoint(model), np.arange(120)[::-1]
    with torch.no_grad():
        direct = model.network.features(subject.origin.pictures.tensor(rows))
    assert subject.frozen and subject.features[rows] == pytest.approx(direct.numpy(), abs=1e-4)
    held_out = subject.held_out()
    unchanged = subject.origin.views.features(lambda images: images, held_out)
    assert unchanged == pytest.approx(subject.features[held_out], abs=1e-3)


def test_help_explains_every_argument_of_the_function_and_of_the_command(capsys):
    for name in inspect.signature(write_features).parameters:
        assert f"\n    {name}: " in write_features.__doc__
    with pytest.raises(SystemExit):
        main(["features", "--help"])
    shown = capsys.readouterr().out
    assert "Seeds" in shown and "registers" in shown

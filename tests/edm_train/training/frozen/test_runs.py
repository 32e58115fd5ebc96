import hashlib
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.special import softmax

from edm_train import Config, InputError, evaluate, fit, load_checkpoint, predict
from edm_train.data.images.batches import view_batches
from edm_train.data.partition import Part
from edm_train.data.run_data import Sources
from edm_train.methods import METHODS
from edm_train.networks import encoder
from edm_train.networks.classifier import Architecture, Classifier
from edm_train.networks.extraction import Images
from edm_train.networks.head_problem import Weighting
from edm_train.networks.tiny import Tiny
from edm_train.run.logits import outputs
from edm_train.training.solving import SolvedHead, _styles

CPU = torch.device("cpu")
PIXEL_METHODS = {"mixup", "cumix", "crossgrad", "mixstyle", "par", "difex-ori", "difex-norm"}
BUILT_IN = [name for name, cls in METHODS.items() if cls.__module__.startswith("edm_train")]


def test_a_study_encodes_each_image_once(frozen, tmp_path, encoded_images, stripes):
    copy = shutil.copytree(stripes, tmp_path / "copy")
    changes = {}, {"target": "dawn"}, {"seed": 1}, {"method": "coral"}, {"data": copy}
    for index, change in enumerate(changes):
        fit(frozen.replace(**change), tmp_path / str(index))
    evaluate(tmp_path / "0")
    assert sum(encoded_images) == 120


def test_a_run_stores_its_head_and_names_its_encoder(frozen, tmp_path):
    result = fit(frozen, tmp_path)
    assert load_file(tmp_path / "best.safetensors").keys() == {"head.weight", "head.bias"}
    digest = hashlib.sha256(Path(frozen.weights).read_bytes()).hexdigest()
    assert load_checkpoint(tmp_path).architecture.encoder.digest == digest
    assert result.weights_fingerprint == digest[:16]


def test_images_and_cached_features_give_the_same_answers(frozen, tmp_path, stripes):
    result = fit(frozen.replace(steps=150, eval_every=50), tmp_path)
    assert result.val_accuracy > 0.9
    checkpoint = load_checkpoint(tmp_path)
    data = checkpoint.load_data()
    _, cached = outputs(checkpoint.extractor, Images.of(data.store, data.test[0].rows))
    images = torch.cat(list(view_batches(data.store, data.test[0].rows, CPU)))
    np.testing.assert_allclose(checkpoint.network(images).detach(), cached, atol=1e-4)
    answers = predict(tmp_path, stripes / "night")
    right = answers["label"] == [Path(path).parent.name for path in answers["path"]]
    assert np.mean(right) == result.target_accuracy


def test_other_encoder_weights_are_refused(frozen, tmp_path):
    weights = shutil.copy(frozen.weights, tmp_path / "weights.pt")
    fit(frozen.replace(weights=weights), tmp_path / "run")
    torch.save(Tiny().state_dict(), weights)
    encoder._load.cache_clear()
    with pytest.raises(InputError, match="not those that the head was trained on"):
        load_checkpoint(tmp_path / "run").network(torch.zeros(1, 3, 16, 16))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_method_trains_on_features_or_says_why_not(name, frozen, learner_for):
    config = frozen.replace(method=name, augment="double")
    if name in PIXEL_METHODS:
        with pytest.raises(InputError, match=f"{name} .* cannot train on a frozen encoder"):
            learner_for(config)
        return
    learner = learner_for(config)
    before = {k: v.clone() for k, v in learner.method.network.state_dict().items()}
    assert all(learner.step(index).isfinite() for index in range(2))
    after = learner.method.network.state_dict()
    assert not any(torch.equal(before[key], after[key]) for key in before)
    # A penalty on features that nothing can change would be ERM under another name.
    has_adapter = "backbone.adapter.weight" in after
    assert has_adapter == (name in ("dann", "mmd", "coral", "fc", "epi-fcr"))


def test_views_are_extracted_once_for_all_seeds(frozen, encoded_images, learner_for):
    learners = [learner_for(frozen.replace(augment="edm", views=2, seed=s)) for s in (0, 1)]
    assert sum(encoded_images) == 3 * 72
    batch, plain = learners[0].batch(0), learner_for(frozen).batch(0)
    assert torch.equal(batch.real.images, plain.images)
    assert (batch.synthetic.images != plain.images).any(dim=1).all()
    learner_for(frozen.replace(augment="edm", eta=0.5))
    assert sum(encoded_images) == 4 * 72


def test_each_copy_is_of_the_image_beside_it(frozen, learner_for):
    unchanged = {"crop_area": 1, "flip": 0, "color_jitter": 0, "grayscale": 0}
    batch = learner_for(frozen.replace(augment="double", **unchanged)).batch(0)
    real, copies = batch.real.images, batch.synthetic.images
    assert torch.equal(real[torch.cdist(copies, real).argmin(dim=1)], real)


def test_an_interrupted_run_resumes_to_the_same_head(frozen, tmp_path):
    def interrupt(evaluation):
        if evaluation.step == 8:
            raise KeyboardInterrupt

    config = frozen.replace(method="vrex", augment="edm", save_interval=0)
    with pytest.raises(KeyboardInterrupt):
        fit(config, tmp_path / "resumed", callbacks=[interrupt])
    assert not load_checkpoint(tmp_path / "resumed").finished
    for run in ("resumed", "whole"):
        fit(config, tmp_path / run)
    resumed, whole = (load_checkpoint(tmp_path / run) for run in ("resumed", "whole"))
    assert resumed.finished
    assert torch.equal(resumed.network.head.weight, whole.network.head.weight)


def test_erm_is_solved_whatever_the_seed_and_steps(frozen, tmp_path):
    first = fit(frozen, tmp_path / "first")
    second = fit(frozen.replace(seed=1, steps=1), tmp_path / "second")
    assert torch.equal(first.network.head.weight, second.network.head.weight)
    assert (first.val_accuracy, first.selection.compared) == (1, 1)
    stiff = fit(frozen.replace(penalty=100), tmp_path / "stiff")
    assert stiff.selection.penalty == 100 > first.selection.penalty


def test_steps_without_a_methods_own_term_stay_at_the_solved_head(frozen, learner_for):
    plain = {"penalty_weight": 0, "warmup_steps": 0}
    learner = learner_for(
        frozen.replace(method="vrex", method_settings=plain, penalty=1, lr=3e-3, steps=200)
    )
    weight = learner.method.network.head.weight
    solved = weight.detach().clone()
    for index in range(200):
        learner.step(index)
    assert (weight - solved).norm() < 0.1 * solved.norm()


@pytest.mark.parametrize("changes", [{"frozen": True, "weights": "none"}, {"steps": 30}])
def test_confidence_is_the_chance_of_being_right(quick, tmp_path, changes):
    rng = np.random.default_rng(0)
    for label, colour in enumerate(rng.integers(90, 166, size=(5, 3))):
        for domain, index in itertools.product(("north", "south", "night"), range(50)):
            (folder := tmp_path / "data" / domain / f"c{label}").mkdir(parents=True, exist_ok=True)
            pixels = colour + rng.normal(0, 14, 3) + rng.normal(0, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype("u1")).save(folder / f"{index}.png")
    model = fit(quick.replace(data=tmp_path / "data", **changes), tmp_path / "run")
    data = model.load_data()
    _, logits = outputs(model.extractor, Images.of(data.store, data.test[0].rows))
    confidence = softmax(logits, axis=1).max(axis=1).mean()
    assert 0.4 < model.target_accuracy < 0.95
    assert confidence == pytest.approx(model.target_accuracy, abs=0.08)


def test_the_open_setting(frozen, tmp_path):
    config = frozen.replace(data="digits", target="faded", setting="open", max_images=80)
    result = fit(config, tmp_path)
    assert result.h_score is not None
    assert result.h_score == evaluate(tmp_path).h_score


def test_the_open_setting_finds_the_directions_of_style_and_not_of_class():
    labels, domains = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 0, 1, 1, 1])
    axes = np.eye(32, dtype=np.float32)
    features = axes[labels] + 3 * domains[:, None] * axes[9]
    np.testing.assert_allclose(abs(_styles(features, labels, domains)), axes[[9]], atol=1e-5)
    assert not len(_styles(features, labels, np.zeros(6, int)))


def test_the_presets():
    assert Config(data="any", preset="frozen-large").frozen
    tuned = Config(data="any", preset="frozen", frozen=False)
    assert (tuned.basic_augment, tuned.lr) == (True, 1e-5)
    for bad in ({"basic_augment": True}, {"frozen": False, "views": 2}):
        with pytest.raises(InputError, match="frozen encoder"):
            Config(data="any", preset="frozen", **bad)


def test_a_long_tail_of_classes_is_learnt_when_each_source_has_its_own():
    rng, classes = np.random.default_rng(0), 100
    labels = np.repeat(np.arange(classes), np.maximum(2, 60 // np.arange(1, classes + 1)))
    centres = rng.normal(size=(classes, 64)).astype(np.float32)
    features = centres[labels] + rng.normal(0, 0.7, (len(labels), 64)).astype(np.float32)
    whole = Part("", "train", np.arange(len(labels)), labels, np.zeros(len(labels), bool))
    parts = [whole.take(labels % 2 == source) for source in range(2)]
    network = Classifier(Architecture("tiny", 16, classes))
    network.backbone = torch.nn.Identity()
    sources = Sources(None, parts, parts, whole.take(whole.rows < 0, "taught"), whole.rows)
    head = SolvedHead(network, sources, [features], Weighting(), None).head
    assert np.mean(head.logits(centres).argmax(1) == np.arange(classes)) > 0.95

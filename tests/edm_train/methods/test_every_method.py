"""What holds for all methods, checked on single steps."""

from dataclasses import replace
from typing import get_args

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from edm_train.base.errors import InputError
from edm_train.methods import METHODS, Batch, find_method
from edm_train.networks.classifier import empty_network
from tests.edm_train.methods.workbench import (
    BUILT_IN,
    at_step,
    build,
    inputs_to,
    left_on,
    make_batch,
    snapshot,
    take_step,
)

PER_DOMAIN = {"mmd", "coral", "groupdro", "mldg", "fc", "daml"}
OTHER_DEFAULTS = {"mixup": "per-round", "epi-fcr": "frozen", "cumix": "frozen"}
LAST_STEP = 199


def choices(name):
    return get_args(METHODS[name].Settings.model_fields["batch_norm"].annotation)


def first_classifier(method):
    return next(iter(getattr(method.network, "members", [method.network])))


class NoReadingBack(TorchDispatchMode):
    """Fails on the operations that would make a step wait for a GPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "masked_select", "equal")
        if name in ("index", "index_put", "index_put_"):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", BUILT_IN)
def test_settings_are_documented_and_batch_norm_follows_the_reference(name):
    fields = METHODS[name].Settings.model_fields
    assert all(field.description for field in fields.values())
    expected = "per-domain" if name in PER_DOMAIN else OTHER_DEFAULTS.get(name, "pooled")
    assert fields["batch_norm"].default == expected


@pytest.mark.parametrize(("name", "choice"), [(n, c) for n in BUILT_IN for c in choices(n)])
def test_batch_norm_setting_decides_what_is_normalised_together(name, choice, pretrained):
    method = at_step(build(name, True, pretrained, batch_norm=choice), LAST_STEP)
    layer = first_classifier(method).backbone.bn1
    seen = inputs_to(layer)
    assert take_step(method, make_batch(True)).isfinite()
    sizes = {len(maps) for maps in seen}
    assert (layer.num_batches_tracked == 0) == (choice == "frozen")
    assert layer.weight.grad is not None
    if choice == "synthetic-apart":
        assert sizes == {12}
    elif choice == "pooled":
        assert len(seen[0]) >= 12 and (name == "fc" or len(sizes) == 1)
    elif choice != "frozen":
        assert 4 in sizes and sizes <= {4, 12}


@pytest.mark.parametrize("name", ["epi-fcr", "cumix"])
def test_batch_norm_is_not_frozen_without_pretrained_weights(name):
    method = build(name)
    take_step(method, make_batch())
    assert method.network.backbone.bn1.num_batches_tracked > 0


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_changes_no_weight_and_leaves_a_plain_network(name):
    method = at_step(build(name, True), LAST_STEP)
    assert_close(snapshot(method.network), snapshot(build(name).network), rtol=0, atol=0)
    weights = [parameter.clone() for parameter in method.parameters()]
    take_step(method, make_batch(True))
    assert all(map(torch.equal, weights, method.parameters()))
    fresh = empty_network(method.network.architecture).double()
    fresh.load_state_dict(method.network.state_dict())
    images = make_batch().images
    for training in True, False:
        assert torch.equal(fresh.train(training)(images), method.network.train(training)(images))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_in_bfloat16_reads_nothing_back(name):
    method, batch = at_step(build(name, True).float(), LAST_STEP), make_batch(True, size=2)
    batch = replace(batch, images=batch.images.float())
    method.step = replace(method.step, draw_batch=lambda: batch)
    for module in method.modules():
        if isinstance(module, type(first_classifier(method))):
            module.trains_in_bfloat16 = True
    with NoReadingBack():
        loss = take_step(method, batch)
    assert loss.dtype == torch.float32
    assert left_on(method).isfinite().all() and left_on(method.network).any()


def part_of(batch, rows):
    size = len(batch.images[rows]) // 3
    return Batch(batch.images[rows], batch.labels[rows], batch.domains[rows], (size,) * 3, 3)


@pytest.mark.parametrize("name", [n for n in BUILT_IN if METHODS[n].distributable and n != "mixup"])
def test_distributable_gradients_are_the_mean_over_slices(name):
    method, gradients = build(name).eval(), []
    for rows in slice(0, None, 2), slice(1, None, 2), slice(None):
        further = part_of(make_batch(seed=1), rows)
        method.step = replace(method.step, draw_batch=lambda batch=further: batch)
        take_step(method, part_of(make_batch(), rows))
        gradients.append(left_on(method))
    assert_close(gradients[2], sum(gradients[:2]) / 2)


def test_mixup_blends_the_same_images_on_average_in_slices():
    """Each process draws its own pairs, so only the expectation can agree."""
    method, batch = build("mixup"), make_batch()
    batch = replace(batch, images=torch.eye(len(batch)))

    def mean_blend(rows):
        return torch.cat([method.mix(part_of(batch, rows))[0] for _ in range(1500)]).mean(0)

    halves = mean_blend(slice(0, None, 2)), mean_blend(slice(1, None, 2))
    assert METHODS["mixup"].distributable
    assert_close(sum(halves) / 2, mean_blend(slice(None)), rtol=0, atol=0.015)


def test_claims_about_a_loss_are_not_inherited():
    class Mine(METHODS["erm"]):
        name = "mine"

    assert not Mine.distributable and not Mine.compilable


@pytest.mark.parametrize(
    ("name", "steps", "expected"),
    [("vrex", 12_000, 500), ("vrex", 240, 10), ("epi-fcr", 3_030, 500), ("epi-fcr", 303, 50)],
)
def test_default_warm_ups_scale_with_the_run(name, steps, expected):
    assert build(name, config={"steps": steps}).warmup_steps == expected


@pytest.mark.parametrize(("name", "layer"), [("mixstyle", "layer1"), ("par", "act1")])
def test_a_backbone_without_the_needed_layers_is_refused_by_name(name, layer, monkeypatch):
    backbone = nn.Flatten()
    backbone.num_features = 8
    monkeypatch.setattr("edm_train.networks.classifier.create_backbone", lambda *_, **__: backbone)
    with pytest.raises(InputError, match=f"{name} needs .* vit_tiny_patch16_224 has no {layer}"):
        build(name, config={"backbone": "vit_tiny_patch16_224"})


@pytest.mark.parametrize(
    ("name", "config", "settings", "remedy"),
    [
        ("coral", {"batch_size": 1}, {"batch_norm": "pooled"}, "Raise `batch_size`"),
        ("difex-ori", {"batch_size": 1}, {}, "Raise `batch_size`"),
        ("mmd", {"batch_size": 1}, {}, "pooled BatchNorm"),
        ("mixstyle", {"image_size": 8}, {}, "Raise `image_size`"),
        ("mixstyle", {}, {"batch_norm": "per-domain"}, "'pooled' or 'frozen'"),
        ("rsc", {}, {"feature_share": 1.5}, "less than or equal to 1"),
        ("dann", {}, {"alhpa": 1}, "Did you mean alpha"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, config, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        build(name, config=config, **settings)


def test_an_unknown_method_names_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean difex-ori or difex-norm\?"):
        find_method("difex")

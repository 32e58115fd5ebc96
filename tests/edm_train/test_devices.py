"""The GPU's code path, on torch's meta device, where a tensor has a device but no values."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edm_train import from_checkpoint
from edm_train.augment import AUGMENTATIONS
from edm_train.augment.crops import ResidentImages
from edm_train.data.images import batches
from edm_train.data.layouts.discover import open_catalog
from edm_train.methods import METHODS
from edm_train.training.averaging import snapshot
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes
from edm_train.training.selection import Criteria, Selector
from edm_train.training.step import Learner

META, aten = torch.device("meta"), torch.ops.aten
NEEDS_VALUES = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal


class OneDevice(TorchDispatchMode):
    """Fails where CUDA would: on mixed devices. And on more than `reads` waits for the device."""

    def __init__(self, reads=0):
        super().__init__()
        self.reads, self.operations = reads, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operation.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*args, **kwargs)
        self.operations += 1
        if kind is aten._to_copy and kwargs.get("device") == torch.device("cpu"):
            self.reads -= 1
            assert self.reads >= 0, "a copy back to the host"
            return torch.rand(args[0].shape).to(kwargs.get("dtype", args[0].dtype))
        is_mask = kind is aten.index and any(t.dtype == torch.bool for t in tensors[1:])
        assert kind not in NEEDS_VALUES and not is_mask, f"{operation} reads back to the host"
        is_upload = kind is aten.copy_ and args[0].is_meta
        on_host = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim]
        assert is_upload or not on_host, f"{operation} mixes devices"
        return operation(*args, **kwargs)


@pytest.fixture(autouse=True)
def meta_as_a_gpu(monkeypatch, tmp_path):
    """Neither autocast nor the fused optimisers know the meta device."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    for optimizer in torch.optim.Adam, torch.optim.SGD:
        module = sys.modules[optimizer.__module__]
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda *args: None)
    monkeypatch.setattr(
        torch,
        "_fused_sgd_",
        lambda parameters, grads, *a, **k: torch._foreach_add_(parameters, grads),
    )
    monkeypatch.setitem(batches.PIXELS_PER_BATCH, "meta", batches.PIXELS_PER_BATCH["cuda"])
    monkeypatch.setenv("EDM_CACHE", str(tmp_path))  # Made-up features must reach no other test.


def on_meta(config):
    catalog = open_catalog(config.data)
    config, task = resolve(config, catalog, Processes())
    data = prepare_data(config, task, catalog)
    with OneDevice(reads=100) if config.frozen else nullcontext():
        learner = Learner(config, task, data.sources, META)
    if data.sources.targets:
        with OneDevice(reads=100):  # Styles are measured once, for the first draw.
            learner.augmentation.new_domain(np.random.default_rng(0))
    if learner.edm is not None:
        learner.edm._all_seen = True  # Until then it looks, once a step, for unseen domains.
    return learner, data


def take_steps(learner):
    indices = [-1] * bool(learner.method.preparation_steps) + [learner.config.steps - 1]
    with OneDevice() as mode:
        losses = [learner.step(index) for index in indices]
        snapshot(learner.method)
    assert mode.operations and all(loss.is_meta for loss in losses)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_of_every_method(quick, method):
    take_steps(on_meta(quick.replace(method=method, augment="edm"))[0])


@pytest.mark.parametrize("augment", AUGMENTATIONS)
def test_a_step_with_every_augmentation(quick, augment):
    take_steps(on_meta(quick.replace(augment=augment))[0])


@pytest.mark.parametrize("basic_augment", [True, False])
def test_images_kept_on_the_device(quick, monkeypatch, basic_augment):
    monkeypatch.setattr(ResidentImages, "fit", lambda *args: True)
    changes = {"basic_augment": basic_augment, "domains_per_batch": 2, "method": "groupdro"}
    take_steps(on_meta(quick.replace(augment="edm", **changes))[0])


@pytest.mark.parametrize("method", ["erm", "dann", "daml"])
def test_a_frozen_encoder_and_its_head(quick, method):
    take_steps(on_meta(quick.replace(frozen=True, method=method, augment="edm"))[0])


def test_evaluation_reads_back_only_features_and_logits(quick):
    learner, data = on_meta(quick)
    with OneDevice(reads=3) as mode:
        selector = Selector(learner, data.sources, data.task, Criteria.of(quick))
        logits = selector.logits(learner.method.network, data.sources.val, "Validating")
    assert mode.reads == 0 and [len(of_part) for of_part in logits] == [*map(len, data.sources.val)]


def test_the_toolkit_extracts_features(demo_run, monkeypatch):
    monkeypatch.setattr("edm_train.run.trained.resolve_device", lambda name: META)
    with OneDevice(reads=1_000):
        subject = from_checkpoint(demo_run, sources=["pen", "blocks"])
        rows = subject.held_out()[:4].reshape(2, 2)
        assert subject.origin.pictures.tensor(rows[0]).is_meta
        for curve in AUGMENTATIONS.keys() - {"none"}:
            assert subject.origin.views.features(curve, rows).shape[:2] == (2, 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda loss: loss * torch.ones(1), "mixes devices"),
        (lambda loss: loss * loss.item(), "reads back"),
        (lambda loss: loss + loss.cpu(), "back to the host"),
    ],
)
def test_planted_mistakes_are_caught(quick, mistake, message):
    learner, _ = on_meta(quick)
    loss = learner.method.loss
    learner.method.loss = lambda batch: mistake(loss(batch))
    with pytest.raises(AssertionError, match=message):
        take_steps(learner)

"""What `make gpu-check` runs. With DEVICE=cpu it rehearses these on a CPU."""

import os

import pytest
import torch

from edm_train import EDM, evaluate, fit
from edm_train.augment.crops import ResidentImages
from edm_train.methods import METHODS

pytestmark = pytest.mark.cuda

DEVICE = os.environ.get("EDM_TEST_DEVICE", "cuda")
ON_GPU = DEVICE == "cuda"
COMPILED = ("input", "loss", "CUDA graphs") if ON_GPU else ("input", "loss")
COMPILABLE = [name for name, method in METHODS.items() if method.compilable] if ON_GPU else ["erm"]


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Past its limit of recompilations, torch would run eagerly without a word."""
    torch.compiler.reset()


def test_edm_gives_the_same_styles_as_on_a_cpu():
    images, domains = torch.randn(12, 3, 32, 32), torch.arange(12) % 3
    ours = EDM(3, seed=0).to(DEVICE)(images.to(DEVICE), domains.to(DEVICE))
    torch.testing.assert_close(ours.cpu(), EDM(3, seed=0)(images, domains), rtol=0, atol=1e-4)


@pytest.mark.parametrize("compile", ["off", "on"])
@pytest.mark.parametrize("resident", [True, False])
def test_batches_are_the_cpus(learner_for, quick, monkeypatch, resident, compile):
    expected = learner_for(quick).batches
    monkeypatch.setattr(ResidentImages, "fit", lambda *args: resident)
    ours = learner_for(quick.replace(device=DEVICE, compile=compile)).batches
    assert expected.resident is None and (ours.resident is not None) == resident
    for step in range(3):
        difference = (ours.batch(step).images.cpu() - expected.batch(step).images).abs()
        # A CPU rounds its crops to bytes, and colour jitter can stretch one level to 0.06.
        assert difference.max() < 0.1 and difference.mean() < 0.01


@pytest.mark.skipif(not ON_GPU, reason="only a GPU can be waited for")
@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits_for_the_gpu(learner_for, quick, method):
    learner = learner_for(quick.replace(device="cuda", method=method, augment="edm"))
    learner.step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner.step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("method", COMPILABLE)
def test_compiled_steps_follow_eager_ones(learner_for, quick, method):
    config = quick.replace(device=DEVICE, method=method, augment="edm", optimizer="sgd")
    eager, compiled = learner_for(config), learner_for(config.replace(compile="on"))
    for step in range(6):
        assert compiled.step(step).item() == pytest.approx(eager.step(step).item(), rel=0.05)
    assert (compiled.compiled, eager.compiled) == (COMPILED, ())


@pytest.mark.parametrize("average", ["none", "ema", "swad"])
def test_a_compiled_run_learns_and_opens_on_a_cpu(quick, tmp_path, average):
    config = quick.replace(device=DEVICE, augment="edm", compile="on", steps=60, eval_every=20)
    result = fit(config.replace(average=average), tmp_path)
    assert result.val_accuracy > 0.9 and result.compiled == COMPILED
    assert evaluate(tmp_path, device="cpu").val_accuracy == pytest.approx(result.val_accuracy)


def test_a_frozen_run_extracts_and_trains(quick, tmp_path):
    config = quick.replace(device=DEVICE, frozen=True, augment="edm", steps=60, eval_every=20)
    result = fit(config, tmp_path)
    assert evaluate(tmp_path, device="cpu").val_accuracy == pytest.approx(result.val_accuracy)

"""What `make gpu-check` runs."""

import pytest
import torch

from edm_train import EDM, evaluate, fit
from edm_train.augment.crops import ResidentImages
from edm_train.methods import METHODS

pytestmark = pytest.mark.cuda


def test_edm_gives_the_same_styles_as_on_a_cpu():
    images, domains = torch.randn(12, 3, 32, 32), torch.arange(12) % 3
    on_gpu = EDM(3, seed=0).cuda()(images.cuda(), domains.cuda())
    torch.testing.assert_close(on_gpu.cpu(), EDM(3, seed=0)(images, domains), rtol=0, atol=1e-4)


@pytest.mark.parametrize("compile", ["off", "on"])
@pytest.mark.parametrize("resident", [True, False])
def test_batches_are_the_cpus(learner_for, quick, monkeypatch, resident, compile):
    monkeypatch.setattr(ResidentImages, "fit", lambda *args: resident)
    expected = learner_for(quick).batches
    ours = learner_for(quick.replace(device="cuda", compile=compile)).batches
    for step in range(3):
        images = ours.batch(step).images.cpu()
        torch.testing.assert_close(images, expected.batch(step).images, rtol=0, atol=0.02)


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


def test_compiled_steps_follow_eager_ones(learner_for, quick):
    config = quick.replace(device="cuda", augment="edm", optimizer="sgd")
    eager, compiled = learner_for(config), learner_for(config.replace(compile="on"))
    for step in range(6):
        assert compiled.step(step).item() == pytest.approx(eager.step(step).item(), rel=0.05)


@pytest.mark.parametrize("average", ["none", "ema", "swad"])
def test_a_gpu_run_learns_and_opens_on_a_cpu(quick, tmp_path, average):
    config = quick.replace(device="cuda", augment="edm", compile="on", steps=60, eval_every=20)
    result = fit(config.replace(average=average), tmp_path)
    assert result.val_accuracy > 0.9
    assert evaluate(tmp_path, device="cpu").val_accuracy == pytest.approx(result.val_accuracy)

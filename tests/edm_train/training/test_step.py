"""The fast path against the plain one, as far as a CPU can run it."""

import copy

import pytest
import torch

from edm_train import Config
from edm_train.base.errors import InputWarning
from edm_train.methods import METHODS
from edm_train.training.batches import Batches
from edm_train.training.optimizer import rate_factor
from edm_train.training.processes import Processes
from edm_train.training.step import build_optimizer


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_channels_last_and_the_fused_optimiser_take_the_plain_step(learner_for, quick, optimizer):
    config = quick.replace(optimizer=optimizer, warmup=0, decay_at=1.0, lr=1e-3)
    learner = learner_for(config.replace(precision="float32"))
    plain = copy.deepcopy(learner.method).to(memory_format=torch.contiguous_format)
    plain_optimizer = build_optimizer(learner.config, plain, fused=None)
    for step in range(3):
        plain_optimizer.zero_grad()
        expected = plain.backward(learner.batch(step))
        plain_optimizer.step()
        assert learner.step(step) == pytest.approx(expected.item(), rel=2e-3)
    ours, theirs = (m.network.backbone.conv1.weight for m in (learner.method, plain))
    assert (ours - theirs).abs().median() < 1e-5


def test_a_gradient_in_another_layout_updates_the_right_weights(learner_for, quick):
    learner = learner_for(quick.replace(optimizer="sgd", nesterov=False, weight_decay=0, lr=1))
    weight = learner.method.network.backbone.conv1.weight
    weight.grad = torch.randn(weight.shape)
    expected = weight - weight.grad
    learner.optimizer.step(1.0)
    torch.testing.assert_close(weight, expected)


def test_bfloat16_follows_float32(learner_for, quick):
    exact, rounded = (learner_for(quick.replace(precision=p)) for p in ("float32", "bfloat16"))
    first, second = exact.step(0).item(), rounded.step(0).item()
    assert first != second
    assert second == pytest.approx(first, rel=0.02)
    assert {p.dtype for p in rounded.method.parameters()} == {torch.float32}


@pytest.mark.parametrize("method", [name for name, cls in METHODS.items() if cls.compilable])
def test_a_compilable_loss_is_one_graph(learner_for, quick, method):
    learner = learner_for(quick.replace(method=method, augment="edm"))
    batch = learner.batch(0)
    torch.compiler.reset()
    expected = copy.deepcopy(learner.method).loss(batch)
    compiled = torch.compile(learner.method.loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch), expected)


def test_the_device_input_path_compiles_once_and_without_breaks(learner_for, quick, monkeypatch):
    graphs, compile = [], torch.compile

    def counting_compile(function, **options):
        backend = lambda graph, inputs: graphs.append(graph) or graph  # noqa: E731
        return compile(function, fullgraph=True, backend=backend, **options)

    monkeypatch.setattr(torch, "compile", counting_compile)
    plain = learner_for(quick).batches
    given = plain.sources, plain.config, Processes(), plain.device
    eager, compiled = (Batches(*given, compiled=on, resident=True) for on in (False, True))
    for step in range(3):
        torch.testing.assert_close(compiled.batch(step).images, eager.batch(step).images)
    assert len(graphs) == 2


def test_a_failed_compilation_falls_back_and_leaves_no_trace(learner_for, quick, monkeypatch):
    def failing_compile(function, **options):
        return (lambda batch: (function(batch), 1 / 0)) if "mode" in options else function

    monkeypatch.setattr(torch, "compile", failing_compile)
    fallen, plain = (learner_for(quick.replace(augment="edm", compile=c)) for c in ("on", "off"))
    assert (fallen.compiled, plain.compiled) == (("input", "loss"), ())
    with pytest.warns(InputWarning, match="without compiling"):
        assert [fallen.step(i) for i in range(2)] == [plain.step(i) for i in range(2)]
    assert fallen.compiled == ()
    torch.testing.assert_close(fallen.method.state_dict(), plain.method.state_dict())


def test_frozen_batchnorm_is_frozen_from_the_first_step(learner_for, quick, tmp_path):
    initial = learner_for(quick).method.network.backbone
    torch.save(initial.state_dict(), tmp_path / "weights.pth")
    learner = learner_for(quick.replace(method="cumix", weights=tmp_path / "weights.pth"))
    learner.step(0)
    assert torch.equal(learner.method.network.backbone.bn1.running_var, initial.bn1.running_var)


def test_the_schedules():
    paper = Config(data="any", preset="paper")
    rates = [
        rate_factor(step, 12_000, paper.warmup, paper.decay_at)
        for step in (0, 8_399, 8_400, 10_799, 10_800)
    ]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    rates = [rate_factor(step, 100, 0.1, ()) for step in (0, 9, 10, 55)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5])

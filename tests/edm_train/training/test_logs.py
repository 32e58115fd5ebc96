import sys

import pytest

from edm_train import fit


def test_tensorboard_gets_every_evaluation(quick, tmp_path, metrics_of):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = fit(quick.replace(log="tensorboard"), tmp_path)
    read = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = {event.step: event.value for event in read.Scalars("train/loss")}
    assert logged == pytest.approx(
        {line["step"]: line["train_loss"] for line in metrics_of(tmp_path)}
    )
    assert read.Scalars("result/target_accuracy")[0].value == pytest.approx(result.target_accuracy)


def test_wandb_gets_them_offline(quick, tmp_path, monkeypatch, metrics_of):
    wandb = pytest.importorskip("wandb")
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}
    settings |= dict.fromkeys(("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"), str(tmp_path / "own"))
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    try:
        fit(quick.replace(log="wandb"), tmp_path / "run")
    finally:
        wandb.teardown()
    (file,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    for evaluation in metrics_of(tmp_path / "run"):
        assert repr(evaluation["train_loss"])[:12].encode() in file.read_bytes()


def test_a_missing_logger_is_named_before_training(quick, refusal, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    flags = "--data", quick.data, "--preset", "demo", "--log", "wandb", "--out", tmp_path / "run"
    assert "edm-dg[wandb]" in refusal("fit", *flags)

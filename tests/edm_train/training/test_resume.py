"""Runs are really killed here. A fork server that has imported torch keeps that cheap."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from edm_train import InputError, fit
from edm_train.__main__ import main
from edm_train.methods.erm import ERM
from edm_train.run.folder import RunFolder


@pytest.fixture(autouse=True)
def notes_are_logged(caplog):
    caplog.set_level("INFO")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["edm_train.training.trainer", "torch._dynamo"])
    file = tmp_path_factory.mktemp("settings") / "run.json"

    def start_fit(config, out):
        file.write_text(config.model_dump_json())
        words = ["fit", "--config", str(file), "--out", str(out)]
        process = context.Process(target=main, args=(words,))
        process.start()
        return process

    return start_fit


def wait_for_lines(run, count, process):
    metrics = run / "metrics.jsonl"
    while not (metrics.exists() and metrics.read_text().count("\n") >= count):
        assert process.is_alive()
        time.sleep(0.002)


def assert_same_run(first, second):
    weights = (load_file(run / "best.safetensors") for run in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
    assert {path.name for path in first.iterdir()} == {path.name for path in second.iterdir()}


def interrupt(config, out, at):
    """Train until Ctrl-C arrives in step `at`."""
    loss = ERM.loss

    def signalling_loss(self, batch):
        if self.step.index == at:
            signal.raise_signal(signal.SIGINT)
        return loss(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ERM, "loss", signalling_loss)
        fit(config, out)


@pytest.mark.parametrize(
    ("method", "average"), [("erm", "none"), ("groupdro", "ema"), ("mixup", "swad")]
)
def test_a_run_killed_again_and_again_ends_the_same(start, quick, tmp_path, method, average):
    config = quick.replace(method=method, average=average, augment="edm", steps=40, eval_every=2)
    fit(config, tmp_path / "whole")
    killed = tmp_path / "killed"
    for lines, delay in zip((1, 4, 8), np.random.default_rng(0).uniform(0, 0.05, 3), strict=True):
        process = start(config, killed)
        wait_for_lines(killed, lines, process)
        time.sleep(delay)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    fit(config, killed)
    assert_same_run(tmp_path / "whole", killed)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGINT, 130)])
def test_signals_save_first_and_a_second_writer_is_refused(start, quick, tmp_path, number, status):
    config = quick.replace(steps=100_000, eval_every=2, save_interval=1e6)
    process = start(config, tmp_path)
    try:
        wait_for_lines(tmp_path, 3, process)
        with pytest.raises(InputError, match="Another process"):
            fit(config, tmp_path)
    finally:
        os.kill(process.pid, number)
        process.join()
    assert process.exitcode == status
    _, state = RunFolder(tmp_path).load_state()
    assert state["next_step"] >= 6


@pytest.fixture(scope="module")
def whole(quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    fit(quick, out)
    return out


@pytest.mark.parametrize("at", [0, 5, 7, 11])
def test_ctrl_c_loses_no_step(quick, whole, tmp_path, caplog, at):
    interrupt(quick, tmp_path, at)
    fit(quick, tmp_path)
    assert f"Resuming from step {at + 1}." in caplog.text
    assert_same_run(whole, tmp_path)


def test_a_run_from_before_a_methods_setting_existed_resumes(quick, whole, tmp_path):
    interrupt(quick, tmp_path, 5)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["config"]["method_settings"]["synthetic_loss"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="synthetic_loss"):
        fit(quick.replace(method_settings={"synthetic_loss": "add"}), tmp_path)
    fit(quick, tmp_path)
    assert_same_run(whole, tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-8] + bytes(range(8)), lambda data: data.replace(b"_version", b"_vermion")],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(quick, whole, tmp_path, caplog, damage):
    interrupt(quick, tmp_path, 9)
    latest = max((tmp_path / "resume").iterdir())
    latest.write_bytes(damage(latest.read_bytes()))
    (tmp_path / "best.safetensors").write_bytes(b"")
    fit(quick, tmp_path)
    assert "Resuming from step 8." in caplog.text
    assert_same_run(whole, tmp_path)


def test_a_failed_write_loses_nothing(quick, whole, tmp_path):
    interrupt(quick, tmp_path, 5)
    states = {path: path.read_bytes() for path in (tmp_path / "resume").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write.*step-.*Free some space"):
            fit(quick, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in (tmp_path / "resume").iterdir()} == states
    fit(quick, tmp_path)
    assert_same_run(whole, tmp_path)


def test_running_again_overwrites_nothing(quick, whole, stripes, tmp_path, caplog):
    def files():
        return {path: path.stat().st_mtime_ns for path in whole.glob("[!.]*")}

    before, moved = files(), shutil.copytree(stripes, tmp_path / "moved")
    fit(quick.replace(data=moved), whole)
    assert "already finished" in caplog.text
    with pytest.raises(InputError, match=r'augment was "none", now "edm"; seed was 0, now 1'):
        fit(quick.replace(seed=1, augment="edm"), whole)
    shutil.copy(moved / "dusk" / "down" / "down0.png", moved / "dusk" / "down" / "down1.png")
    with pytest.raises(InputError, match=r"images, labels or split of dusk\."):
        fit(quick.replace(data=moved), whole)
    assert files() == before


def test_someone_elses_results_are_not_overwritten(quick, tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(InputError, match="Nothing was changed"):
        fit(quick, tmp_path)
    assert (tmp_path / "result.json").read_text() == "mine"


def test_a_dead_owners_lock_does_not_block_though_its_child_lives(quick, tmp_path):
    program = (
        "import filelock, os, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire()\n"
        "os.kill(os.getpid(), 9) if os.fork() else sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as owner:
        assert owner.wait() == -9
        assert fit(quick, tmp_path).selected_step

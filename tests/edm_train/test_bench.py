import itertools
import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

from edm_train.bench import clock


def test_bench_reports_both_steps(edm_train, stripes):
    words = "--preset", "demo", "--image-size", 16, "--batch-size", 4, "--steps", 4, "--rounds", 2
    result = edm_train("bench", "--data", stripes, *words, "--augment", "edm", "--json")
    ours, theirs = zip(*result["rounds_ms"], strict=True)
    assert result["step_ms"] == pytest.approx(sum(ours) / 2)
    assert result["baseline_step_ms"] == pytest.approx(sum(theirs) / 2)
    phases = result["phases_ms"]
    assert list(phases) == ["input", "edm", "model", "optimiser"] and all(phases.values())
    assert result["input_share"] == pytest.approx(phases["input"] / sum(phases.values()))


def test_a_baseline_that_would_stall_is_refused(refusal, stripes):
    words = "--preset", "demo", "--augment", "edm", "--eta", 0.99999
    assert "rejection sampling" in refusal("bench", "--data", stripes, *words)


def test_the_baselines_loaders_rest_during_our_round():
    def becomes(stopped):
        for _ in range(500):
            if (psutil.Process(child.pid).status() == psutil.STATUS_STOPPED) == stopped:
                return True
            time.sleep(0.01)
        return False

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        with clock.children_paused(os.getpid()):
            assert becomes(stopped=True)
        assert becomes(stopped=False)
        child.communicate(b"\n")


def test_a_nested_phase_is_counted_once(monkeypatch):
    ticks = itertools.count(step=10)
    monkeypatch.setattr(clock, "now_ms", lambda device: next(ticks))
    phase = clock.PhaseClock(torch.device("cpu"))
    with phase("model"), phase("input"):
        pass
    assert phase.totals_ms == {"model": 20, "input": 10}


def test_a_frozen_encoder_is_timed_on_extraction(quick, edm_train):
    flags = "--data", quick.data, "--preset", "demo", "--frozen", "--rounds", 2, "--json"
    result = edm_train("bench", *flags)
    assert len(result["rounds_ms"]) == 2
    assert result["speedup"] == result["baseline_image_ms"] / result["image_ms"]

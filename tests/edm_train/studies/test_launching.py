import os
import pickle
import shutil
import signal
from pathlib import Path

import pytest
import submitit
from filelock import FileLock

from edm_train.studies.sweeps.plan import PlannedRun
from edm_train.studies.sweeps.slurm import RequeuingJob
from edm_train.training.step import Learner

FAULTY = """
import os, signal
from pathlib import Path
from edm_train.methods import register
from edm_train.methods.erm import ERM

@register
class Faulty(ERM):
    name = "faulty"

    def backward(self, batch):
        armed = Path(__file__).with_suffix(".armed")
        if self.step.index == 5 and armed.exists():
            if sweep := armed.read_text():
                os.kill(int(sweep), signal.SIGTERM)
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().backward(batch)
"""


@pytest.fixture
def faulty(tmp_path):
    from edm_train.methods import METHODS

    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "faulty.armed").touch()
    yield tmp_path / "faulty.py"
    METHODS.pop("faulty", None)


def test_a_sweep_survives_failures_then_resumes_and_skips(
    sweep_file, edm_train, refusal, faulty, stripes, tmp_path, capsys
):
    out = tmp_path / "runs"
    lines = f"plugin = '{faulty}'\ntarget = 'dawn'\n[[grid]]\nmethod = ['faulty', 'erm']\n"
    with pytest.raises(SystemExit) as stop:
        edm_train("sweep", sweep_file(lines + "[[grid]]\nlr = 1e30"), "--out", out, "--jobs", 2)
    assert stop.value.code == 1
    assert "3 runs: 2 failed, 1 finished" in capsys.readouterr().out
    reasons = " ".join(edm_train("results", out, "--json")["unfinished"].values())
    assert "status -9" in reasons
    assert "not finite" in reasons

    (finished,) = out.rglob("result.json")
    log = finished.with_name("log.txt").read_text()
    faulty.with_suffix(".armed").unlink()
    killed, plain = edm_train("sweep", sweep_file(lines), "--out", out, "--json")["runs"]
    assert killed["state"] == plain["state"] == "finished"
    assert "Resuming from step 4" in Path(killed["folder"], "log.txt").read_text()
    assert not Path(killed["folder"], "error.txt").exists()
    assert finished.with_name("log.txt").read_text() == log

    other = shutil.copytree(stripes, tmp_path / stripes.name)
    (other / "dusk/down/down0.png").unlink()
    assert "other data" in refusal("sweep", sweep_file(lines), "--out", out, "--data", other)


def test_a_stopped_sweep_lets_its_runs_save(sweep_file, edm_train, planned, faulty, tmp_path):
    faulty.with_suffix(".armed").write_text(str(os.getpid()))
    lines = f"plugin = '{faulty}'\nmethod = 'faulty'\n[[grid]]\nsteps = 100_000\nseed = [0, 1]"
    with pytest.raises(SystemExit, match="130"):
        edm_train("sweep", sweep_file(lines), "--out", tmp_path / "runs")
    first, second = planned(lines)
    assert (first["state"], second["state"]) == ("interrupted", "new")
    assert "Saved at step" in Path(first["folder"], "log.txt").read_text()


def test_a_run_that_another_process_holds_is_left_to_it(planned, sweep_file, edm_train, tmp_path):
    folder = Path(planned("")[0]["folder"])
    folder.mkdir(parents=True)
    with FileLock(folder / ".lock"):
        assert "1 running" in edm_train("sweep", sweep_file(""), "--out", tmp_path / "runs")
    assert not (folder / "config.json").exists()


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands. The real ones are tried by scripts/slurm-trial.sh."""
    folder = tmp_path / "bin"
    folder.mkdir()
    commands = {
        "srun": "",
        "sbatch": f'cat "$1" >> {folder}/submitted; echo Submitted batch job 7',
        "squeue": f"cat {folder}/queue",
    }
    for name, body in commands.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "queue").write_text("7_1\n")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_slurm_gets_one_array_and_no_run_twice(sweep_file, edm_train, scheduler, tmp_path):
    file = sweep_file("seed = [0, 1, 2]\n[slurm]\npartition = 'gpu'\ngpus-per-node = 1")
    words = "sweep", file, "--out", tmp_path / "runs", "--slurm", "--json"
    edm_train(*words)
    script = (scheduler / "submitted").read_text()
    for option in ("--array=0-2%3", "--partition=gpu", "--gpus-per-node=1", "--requeue"):
        assert f"#SBATCH {option}\n" in script
    stored = pickle.loads((tmp_path / "runs/slurm/7_2_submitted.pkl").read_bytes())
    assert stored.args[0].config.seed == 2
    edm_train(*words)
    assert "--array=0-1%2" in (scheduler / "submitted").read_text()


def test_without_slurm_the_flag_is_refused(sweep_file, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", lambda: -1)
    assert "Leave out --slurm" in refusal("sweep", sweep_file(""), "--out", tmp_path, "--slurm")


@pytest.mark.parametrize(("sent", "requeues"), [(signal.SIGUSR2, 1), (signal.SIGTERM, 0)])
def test_a_job_saves_first_and_requeues_itself_only_when_warned(
    quick, tmp_path, monkeypatch, sent, requeues
):
    step, saved_when_requeued = Learner.step, []

    def signalled_step(self, index):
        if index == 5:
            signal.raise_signal(sent)
        return step(self, index)

    state = tmp_path / "resume/step-000000006.safetensors"
    monkeypatch.setattr(Learner, "step", signalled_step)
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR2, signal.SIGTERM)}
    signal.signal(signal.SIGUSR2, lambda *_: saved_when_requeued.append(state.exists()))
    try:
        with pytest.raises(SystemExit):
            RequeuingJob()(PlannedRun(quick, tmp_path))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert state.exists()
    assert saved_when_requeued == [True] * requeues

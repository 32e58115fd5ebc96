"""Training a sweep's runs on this machine, each in a process of its own."""

import logging
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from edm_train.base.devices import resolve_device, usable_gpus
from edm_train.base.errors import InputError, warn
from edm_train.base.files import write_text
from edm_train.studies.results.finding import ERROR, failure_of
from edm_train.studies.sweeps.plan import PlannedRun, train

log = logging.getLogger(__name__)
LOG = "log.txt"


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    run: PlannedRun
    device: str


def run_locally(runs: Sequence[PlannedRun], devices: Sequence[str], jobs: int | None) -> None:
    """Keep `jobs` runs going, spread over `devices`. A failure stops no other run."""
    if jobs is not None and jobs < 1:
        raise InputError(f"`jobs` must be at least 1, not {jobs}.")
    devices = devices or _devices_for(runs)
    for device in devices:
        resolve_device(device)
    jobs = min(jobs or len(devices), len(runs))
    threads = max(torch.get_num_threads() // jobs, 1)
    free_devices = deque(devices[slot % len(devices)] for slot in range(jobs))
    waiting = deque(enumerate(runs, 1))
    busy: dict[Any, _Worker] = {}  # By the process's sentinel, which is ready when it ends.
    try:
        with _sigterm_interrupts():
            while waiting or busy:
                while waiting and free_devices:
                    number, run = waiting.popleft()
                    if run.state() in ("finished", "running"):  # Another sweep came first.
                        continue
                    device = free_devices.popleft()
                    log.info(f"[{number}/{len(runs)}] Training {run.folder} on {device}")
                    process = _start(run, device, threads)
                    busy[process.sentinel] = _Worker(process, run, device)
                ended = wait(list(busy)) if busy else []
                for sentinel in ended:
                    worker = busy.pop(sentinel)
                    worker.process.join()
                    _report_failure(worker.run, worker.process.exitcode)
                    free_devices.append(worker.device)
    finally:
        for worker in busy.values():
            worker.process.terminate()  # The trainer saves its state first.
        for worker in busy.values():
            worker.process.join()


def _devices_for(runs: Sequence[PlannedRun]) -> list[str]:
    """Those that the sweep file names, or else every usable GPU, or else the CPU."""
    named = sorted({run.config.device for run in runs} - {"auto", "cuda"})
    wants_gpu = any(run.config.device == "cuda" for run in runs)
    return named or usable_gpus() or ["cuda" if wants_gpu else "cpu"]


def _start(run: PlannedRun, device: str, threads: int) -> BaseProcess:
    # The fork server imports torch once, where each new interpreter would take seconds.
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__, "timm"])
    run.folder.mkdir(parents=True, exist_ok=True)
    (run.folder / ERROR).unlink(missing_ok=True)
    placed = PlannedRun(run.config.replace(device=device), run.folder)
    process = context.Process(target=_work, args=(placed, threads))
    process.start()
    return process


def _work(run: PlannedRun, threads: int) -> None:
    with (run.folder / LOG).open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    torch.set_num_threads(threads)
    with suppress(KeyboardInterrupt):
        train(run)


def _report_failure(run: PlannedRun, exit_code: int | None) -> None:
    """Warn if the run failed. A process that was killed left no reason, so one is written here."""
    if run.state() in ("finished", "running"):
        return
    if run.state() != "failed":
        write_text(
            run.folder / ERROR,
            f"Its process was stopped (status {exit_code}). If memory ran out, lower --jobs.\n",
        )
    warn(f"{run.folder} failed: {failure_of(run.folder)}")


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

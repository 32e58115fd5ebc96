"""`make gpu-check`: the CUDA tests, then the benchmarks, as one JSON record. Needs no network."""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from edm_train.base.console import print_table, say
from edm_train.base.devices import describe, resolve_device
from edm_train.base.errors import InputError, RunError
from edm_train.base.files import write_json
from edm_train.cli.dispatch import run

BENCHMARKS = {
    "erm": [],
    "edm": ["--augment", "edm"],
    "paper": ["--augment", "edm", "--preset", "paper"],
}
REHEARSAL = ["--image-size", "32", "--batch-size", "2", "--rounds", "1"]
# On a GPU, the tests and the three benchmarks end within ten minutes, and a record is written.
TEST_SECONDS = 270
BENCH_SECONDS = 105


def command(
    device: Literal["cuda", "cpu"] = "cuda",
    record: Path = Path("runs/gpu-check.json"),
    data: str | None = None,
    target: str | None = None,
) -> None:
    """Run the CUDA tests and three benchmarks, on random weights.

    Args:
        device: With cpu, the same path is rehearsed at a small size.
        record: The JSON file to write.
        data: Real images to benchmark on. By default, JPEG files of PACS's size are made.
        target: The domain of --data to hold out.
    """
    if bool(data) != bool(target):
        raise InputError("Give both DATA and TARGET, or neither.")
    hardware = describe(resolve_device(device))
    started = time.monotonic()
    os.environ.update(HF_HUB_OFFLINE="1", EDM_TEST_DEVICE=device)
    is_rehearsal = device == "cpu"
    tests = ["pytest", "-q", "-m", "cuda", "tests/edm_train/test_cuda.py"]
    printed, failure = python(tests, None if is_rehearsal else TEST_SECONDS)
    say(printed)
    failures = {"tests": failure} if failure else {}
    benchmarks: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        common = ["--data", data or write_pictures(Path(folder)), "--target", target or "d"]
        common += ["--device", device, "--weights", "none", "--json"]
        if is_rehearsal:
            common += REHEARSAL
        for name, flags in BENCHMARKS.items():
            words = ["edm_train", "bench", *common, *flags]
            output, failure = python(words, None if is_rehearsal else BENCH_SECONDS)
            if failure:
                failures[name] = failure
            else:
                benchmarks[name] = json.loads(output)
    found = {
        "hardware": hardware,
        "rehearsal": is_rehearsal,
        "seconds": time.monotonic() - started,
        "tests": printed.strip().rpartition("\n")[2],
        "failures": failures,
        "benchmarks": benchmarks,
    }
    write_json(record, found)
    keys = "step_ms", "baseline_step_ms", "speedup", "peak_memory_mb", "baseline_peak_memory_mb"
    rows = [[name, *(f"{result[key]:,.1f}" for key in keys)] for name, result in benchmarks.items()]
    print_table(["", *keys], rows, f"On {hardware}. The record is {record}.")
    if failures:
        raise RunError("; ".join(f"{name} {why}" for name, why in failures.items()))


def python(words: list[str], seconds: int | None) -> tuple[str, str | None]:
    """A module's standard output, and how it failed, if it did."""
    try:
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(), f"took more than {seconds} s"
    return done.stdout, f"ended with status {done.returncode}" if done.returncode else None


def write_pictures(folder: Path) -> str:
    rng = np.random.default_rng(0)
    for domain, label, index in product("abcd", "1234567", range(16)):
        path = folder / domain / label / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(48, 48, 3), dtype=np.uint8))
        coarse.resize((227, 227)).save(path, quality=90)
    return str(folder)


if __name__ == "__main__":
    run(command, "make gpu-check")

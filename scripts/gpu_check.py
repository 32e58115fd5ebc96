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
from edm_train.config.presets import DINOV2

STEPS = {
    "fast": ["--preset", "fast"],
    "fast + edm": ["--preset", "fast", "--augment", "edm"],
    "paper": ["--preset", "paper"],
    "paper + edm": ["--preset", "paper", "--augment", "edm"],
}
STEP_REHEARSAL = ["--image-size", "32", "--batch-size", "2"]
HUNG_SECONDS = 600
"""For each test and each benchmark. It only ends a hang: a cold compilation may take minutes."""


def command(
    device: Literal["cuda", "cpu"] = "cuda",
    record: Path = Path("runs/gpu-check.json"),
    data: str | None = None,
    target: str | None = None,
) -> None:
    """Run the CUDA tests, and time training and the default preset's encoders on random weights.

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
    tests += ["-o", f"faulthandler_timeout={HUNG_SECONDS}", "-o", "faulthandler_exit_on_timeout=1"]
    printed, failure = python(tests, seconds=None)
    say(printed)
    failures = {"tests": failure} if failure else {}
    benchmarks: dict[str, Any] = {}

    def write_record(is_complete: bool) -> None:
        found = {
            "hardware": hardware,
            "rehearsal": is_rehearsal,
            "complete": is_complete,
            "seconds": time.monotonic() - started,
            "tests": printed.strip().rpartition("\n")[2],
            "failures": failures,
            "benchmarks": benchmarks,
        }
        write_json(record, found)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        common = ["--data", data or write_pictures(folder / "data"), "--target", target or "d"]
        common += ["--device", device, "--weights", "none", "--json"]
        if is_rehearsal:
            common += ["--rounds", "1"]
        for name, flags in benchmark_flags(folder, is_rehearsal).items():
            write_record(is_complete=False)  # So that a check that is cut off keeps what it has.
            output, failure = python(["edm_train", "bench", *common, *flags], HUNG_SECONDS)
            if failure:
                failures[name] = failure
            else:
                benchmarks[name] = json.loads(output)
    write_record(is_complete=True)
    rows = [table_row(name, result) for name, result in benchmarks.items()]
    columns = ["", "precision", "ms", "plain ms", "for", "share of the limit", "peak MB"]
    print_table(columns, rows, f"On {hardware}. The record is {record}.")
    if failures:
        raise RunError("; ".join(f"{name} {why}" for name, why in failures.items()))


def benchmark_flags(folder: Path, is_rehearsal: bool) -> dict[str, list[str]]:
    """By name. Nearly all of the default preset's time goes to one of its two encoders."""
    # Each with a small image size that its patches divide.
    encoders = {"DINOv2": (DINOV2, 28), "SigLIP 2": (write_siglip(folder / "siglip"), 32)}
    found = {}
    for name, (backbone, small) in encoders.items():
        size = ["--image-size", str(small)] if is_rehearsal else []
        found[f"auto, {name}"] = ["--preset", "frozen", "--backbone", backbone, *size]
    for name, flags in STEPS.items():
        found[name] = flags + STEP_REHEARSAL if is_rehearsal else flags
    return found


def table_row(name: str, result: dict[str, Any]) -> list[str]:
    unit = "step" if "step_ms" in result else "image"
    times = [f"{result[key]:,.2f}" for key in (f"{unit}_ms", f"baseline_{unit}_ms")]
    share = f"{result['share']:.0%}"
    memory = f"{result['peak_memory_mb']:,.0f}"
    return [name, result["precision"], *times, f"one {unit}", share, memory]


def python(words: list[str], seconds: int | None) -> tuple[str, str | None]:
    """A module's standard output, and how it failed, if it did."""
    try:
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(), f"took more than {seconds} s"
    return done.stdout, f"ended with status {done.returncode}" if done.returncode else None


def write_siglip(folder: Path) -> str:
    """The defaults of this model type are SigLIP 2's base encoder, which so needs no download."""
    write_json(folder / "config.json", {"model_type": "siglip_vision_model"})
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "preprocessor_config.json", processor)
    return str(folder)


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

"""Choosing a device, and getting the most from it."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from edm_train.errors import InputError, warn


def resolve_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:INDEX.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device '{name}' is not available: torch sees {torch.cuda.device_count()} GPUs. "
            'Use `device="cpu"`, or install a CUDA build of torch and its driver.'
        )
    return device


def tune(device: torch.device) -> None:
    """Make a GPU the current one, and let cuDNN search for its fastest kernels."""
    if device.type == "cuda":
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True


@contextmanager
def settings_restored(device: torch.device) -> Iterator[None]:
    """Leave the caller's random state, current GPU and cuDNN's search as they were."""
    gpu = device if device.type == "cuda" else None
    benchmark = torch.backends.cudnn.benchmark
    try:
        with torch.random.fork_rng([gpu] if gpu else []), torch.cuda.device(gpu or -1):
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark


def upload(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy host data to `device` without waiting for the work queued there."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if device.type != "cuda" or precision == "float32":
        return precision == "bfloat16"
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bfloat16" and not native:
        warn("This GPU has no bfloat16; training in float32.")
    return native


def describe(device: torch.device) -> str:
    """The hardware, for the record of a run or a benchmark."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()} CPU, {torch.get_num_threads()} threads"

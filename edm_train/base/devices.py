"""Choosing a device, and getting the most from it."""

import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edm_train.base.errors import InputError, warn
from edm_train.base.precision import Precision

_BACKEND_SETTINGS = threading.RLock()
"""torch's precision settings belong to the whole process. Without this lock, one thread could
restore them while another still relies on them."""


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


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 natively, and so faster than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    # Even then, the user or a virtual machine may hold oneDNN to older instructions.
    return is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def training_precision(wanted: str, device: torch.device) -> Precision:
    """A CPU that is told to use bfloat16, and lacks it, imitates its rounding."""
    if wanted == "float32":
        return "float32"
    if has_bfloat16(device) or (wanted == "bfloat16" and device.type != "cuda"):
        return "bfloat16"
    if wanted == "bfloat16":
        warn("This GPU has no bfloat16; training in float32.")
    return "float32"


@contextmanager
def without_autocast() -> Iterator[None]:
    """Our precision is the run's setting, whatever the caller has switched on around us."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def unrounded() -> Iterator[None]:
    """True float32: no autocast, and no products in TF32 or bfloat16 behind float32's name."""
    backends: Any = torch.backends
    kinds = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    with _BACKEND_SETTINGS, without_autocast():
        before = [kind.fp32_precision for kind in kinds]
        try:
            for kind in kinds:
                kind.fp32_precision = "ieee"
            yield
        finally:
            for kind, precision in zip(kinds, before, strict=True):
                kind.fp32_precision = precision


def describe(device: torch.device) -> str:
    """The hardware, for the record of a run or a benchmark."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()} CPU, {torch.get_num_threads()} threads"

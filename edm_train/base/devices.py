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
from edm_train.base.precision import Arithmetic, Precision

_BACKEND_SETTINGS = threading.RLock()
"""torch's precision settings belong to the whole process. Without this lock, one thread could
restore them while another still relies on them."""


def resolve_device(name: str = "auto") -> torch.device:
    if name == "auto":
        gpus = usable_gpus()
        if not gpus:
            return torch.device("cpu")
        name = "cuda" if len(gpus) == torch.cuda.device_count() else gpus[0]
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:INDEX.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device '{name}' is not available: torch sees {torch.cuda.device_count()} GPUs. "
            'Use `device="cpu"`, or install a CUDA build of torch and its driver.'
        )
    if device.type == "cuda" and not _has_kernels(device):
        raise InputError(f'{_why_unusable(device)} Or use `device="cpu"`.')
    return device


def usable_gpus() -> list[str]:
    """Those that this build of torch has kernels for. It warns of the others."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.device("cuda", index) for index in range(count)]
    usable = [gpu for gpu in gpus if _has_kernels(gpu)]
    instead = "another GPU" if usable else "the CPU"
    for gpu in gpus:
        if gpu not in usable:
            warn(f"Using {instead}. {_why_unusable(gpu)}")
    return [str(gpu) for gpu in usable]


def _has_kernels(gpu: torch.device) -> bool:
    """A binary (sm) runs on later GPUs of its major version, and PTX (compute) on any later GPU."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm names its architectures in another way.
        return True
    capability = torch.cuda.get_device_capability(gpu)
    for kind, major, minor in built:
        is_late_enough = capability >= (int(major), int(minor))
        if is_late_enough and (kind == "compute" or capability[0] == int(major)):
            return True
    return False


def _why_unusable(gpu: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(gpu)
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)}, of "
        f"compute capability {major}.{minor}. To use it, install a build that has them: "
        "https://pytorch.org/get-started/locally/ lists one for each CUDA version."
    )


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


def training_arithmetic(precision: Precision, device: torch.device) -> Arithmetic:
    """By torch's default, a GPU that has TF32 uses it for convolutions in float32."""
    if precision != "float32" or device.type != "cuda":
        return precision
    backends: Any = torch.backends
    is_allowed = "tf32" in (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)
    return "tf32" if is_allowed and torch.cuda.is_tf32_supported() else "float32"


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


@contextmanager
def products_in_tf32() -> Iterator[None]:
    """For a GPU's matrix products, which torch leaves in true float32."""
    backends: Any = torch.backends
    with unrounded():  # It restores the setting.
        backends.cuda.matmul.fp32_precision = "tf32"
        yield


def describe(device: torch.device) -> str:
    """The hardware, for the record of a run or a benchmark."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()} CPU, {torch.get_num_threads()} threads"

"""Running a backbone without gradients, in the fastest runtime that the machine has.

On x86 processors that is OpenVINO, for which the backbone is converted once. Elsewhere, and for a
backbone that does not convert, it is torch in float32.
"""

import logging
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.base.cache import INDEX, CacheError, open_entry
from edm_train.base.devices import has_bfloat16, unrounded
from edm_train.base.errors import is_out_of_memory, quiet
from edm_train.base.precision import Precision
from edm_train.networks.kernels import fast_linear

log = logging.getLogger(__name__)

Forward = Callable[[Tensor], Tensor]

HAS_OPENVINO = platform.machine().lower() in ("x86_64", "amd64")
OPENVINO_TYPES = {"float32": "f32", "bfloat16": "bf16"}
MOST_STREAMS = 4
"""Threads that each take their own images are a fifth faster than threads that share them. With
more streams than this, a single image would leave most of a large processor idle."""
GRAPH = "network.xml"
PROBE_TOLERANCES = {"float32": 0.01, "bfloat16": 0.2}
"""Relative errors, well above what rounding causes and well below what a wrong graph does."""


def uses_openvino(backbone: str, device: torch.device) -> bool:
    """`tiny` has finished before OpenVINO would have converted it."""
    return HAS_OPENVINO and device.type == "cpu" and backbone != "tiny"


def inference_precision(wanted: str, backbone: str, device: torch.device) -> Precision:
    """Each runtime rounds bfloat16 in its own way, so only OpenVINO is allowed to use it."""
    can_round = uses_openvino(backbone, device) and has_bfloat16(device)
    return "bfloat16" if can_round and wanted != "float32" else "float32"


def in_torch(forward: Forward) -> Forward:
    def run(images: Tensor) -> Tensor:
        with torch.no_grad(), unrounded(), fast_linear():
            return forward(images)

    return run


class Converted:
    """A backbone as an OpenVINO graph, which is compiled for each precision on first use."""

    def __init__(self, build: Callable[[], nn.Module], image_size: int, key: str | None) -> None:
        """The conversion is cached under `key`, if there is one. It then needs no `build`."""
        self._build = build
        self._key = key
        self._probe = _smooth_noise(image_size)
        self._forwards: dict[tuple[Precision, int], Forward] = {}
        self._graph: Any = None

    def forward(self, precision: Precision) -> Forward:
        settings = precision, torch.get_num_threads()
        if settings not in self._forwards:
            try:
                self._forwards[settings] = self._compile(precision)
            except NotConvertible as error:
                log.info(f"This backbone runs in torch, which is slower: {error}")
                self._forwards[settings] = in_torch(self._build())
        return self._forwards[settings]

    def _compile(self, precision: Precision) -> Forward:
        import openvino

        found: list[Forward] = []

        def load(entry: Path) -> None:
            self._read(entry)
            found.append(self._checked(precision))

        if self._key and self._graph is None:
            with suppress(CacheError):  # An unwritable cache costs a conversion, and no more.
                open_entry("networks", self._key, openvino.__version__, self._write, load)
                return found[-1]
        if self._graph is None:
            self._convert()
        return self._checked(precision)

    def _convert(self) -> None:
        import openvino

        module = self._build()
        self._expected = in_torch(module)(self._probe).numpy()
        # Traced on two images and checked on one, in case the trace has fixed the batch's size.
        example = self._probe.repeat(2, 1, 1, 1)
        shape = [-1, *example.shape[1:]]
        try:
            with torch.no_grad(), unrounded(), quiet():
                self._graph = openvino.convert_model(module, example_input=example, input=[shape])
        except Exception as error:  # Tracing runs the model's own code, which may raise anything.
            raise _not_convertible(error) from error

    def _write(self, entry: Path) -> None:
        import openvino

        self._convert()
        try:
            openvino.save_model(self._graph, entry / GRAPH, compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(str(error)) from error
        np.savez(entry / INDEX, expected=self._expected)

    def _read(self, entry: Path) -> None:
        with np.load(entry / INDEX) as index:
            self._expected = index["expected"]
        try:
            self._graph = _core().read_model(entry / GRAPH)
        except RuntimeError as error:
            raise _not_convertible(error) from error

    def _checked(self, precision: Precision) -> Forward:
        """Compiled, and known to give what torch gave for the probe."""
        threads = torch.get_num_threads()
        streams = min(threads, MOST_STREAMS)
        options = {
            "INFERENCE_PRECISION_HINT": OPENVINO_TYPES[precision],
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": streams,
            "ENABLE_CPU_PINNING": False,  # Or the runs of a sweep would all take the same cores.
        }

        def run(images: Tensor) -> Tensor:
            # New requests for each call, since the caller's threads share `compiled`.
            batches = images.contiguous().chunk(streams)
            requests = [compiled.create_infer_request() for _ in batches]
            for request, batch in zip(requests, batches, strict=True):
                request.start_async(batch.numpy(), share_inputs=True)
            for request in requests:
                request.wait()
            outputs = [request.get_output_tensor().data for request in requests]
            return torch.cat([torch.from_numpy(output) for output in outputs])

        try:
            compiled = _core().compile_model(self._graph, "CPU", options)
            error = np.linalg.norm(run(self._probe).numpy() - self._expected)
        except (RuntimeError, ValueError) as cause:
            raise _not_convertible(cause) from cause
        if not error <= PROBE_TOLERANCES[precision] * np.linalg.norm(self._expected):
            raise NotConvertible("OpenVINO gives other features for it.")
        return run


class NotConvertible(ValueError):
    """A ValueError, so that a cached conversion which raises it counts as damaged."""


def _not_convertible(error: Exception) -> Exception:
    if is_out_of_memory(error):
        return MemoryError()
    return NotConvertible(f"OpenVINO cannot convert it ({type(error).__name__}).")


@cache
def _core() -> Any:
    """One for the process, which is never freed.

    Each core installs a stack for signals. Freed out of order, they leave one that is gone, and
    Ctrl-C then crashes.
    """
    import openvino

    core = openvino.Core()
    core.set_property({"ENABLE_MMAP": False})  # The cache may drop the file while it is in use.
    return core


def _smooth_noise(side: int) -> Tensor:
    """One normalised image, whose features are about as sensitive to rounding as a picture's."""
    coarse = np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype(np.float32)
    return nn.functional.interpolate(torch.from_numpy(coarse), side, mode="bilinear")

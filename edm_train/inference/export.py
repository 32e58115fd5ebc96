"""`export`: a checkpoint as one ONNX file that needs nothing of ours."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn.functional import interpolate

from edm_train.console import note
from edm_train.destination import check_output
from edm_train.errors import InputError, RunError
from edm_train.files import atomic
from edm_train.frozen.encoder import FrozenEncoder
from edm_train.models.networks import Network
from edm_train.models.preprocessing import Preprocessing
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint

OPSET = 18
"""The first whose Resize antialiases, as Pillow does."""
TOLERANCE = 1e-3
"""As a share of the largest logit."""
LARGEST_FILE = 2**31


@dataclass(frozen=True)
class Export:
    path: Path
    classes: tuple[str, ...]
    threshold: float | None
    """Open setting: an image is unknown if its largest softmax probability is below this."""
    image_size: int
    size_bytes: int
    max_difference: float
    """Between the logits of onnxruntime and of torch, on random images of three sizes."""


class Pipeline(nn.Module):
    """From N×3×H×W values between 0 and 1 to logits, through evaluation's resize and crop."""

    def __init__(self, network: Network, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network, self.preprocessing = network, preprocessing

    def forward(self, images: Tensor) -> Tensor:
        size = self.preprocessing.image_size
        height, width, top, left = self.preprocessing.geometry(*images.shape[2:])
        resized = interpolate(images, (height, width), mode="bilinear", antialias=True)
        view = resized.narrow(2, top, size).narrow(3, left, size)
        return self.network(self.preprocessing.normalise(view))


def export(ckpt: str | Path, out: str | Path) -> Export:
    """Write `out`, which takes its name only once onnxruntime agrees with torch on it."""
    out = Path(out)
    check_output(out)
    checkpoint = load_checkpoint(ckpt, "cpu")
    pipeline = Pipeline(_with_encoder_loaded(checkpoint.network), checkpoint.preprocessing).eval()
    if sum(tensor.nbytes for tensor in pipeline.parameters()) >= LARGEST_FILE:
        raise InputError(f"The weights of {ckpt} exceed the 2 GB that one ONNX file can hold.")
    note(f"Exporting {checkpoint.config.backbone} to ONNX")
    model = _trace(pipeline)
    onnx.helper.set_model_props(model, _metadata(checkpoint))
    with atomic(out) as partial:
        partial.write_bytes(model.SerializeToString())
        difference = _check(partial, pipeline)
    threshold, size = checkpoint.selection.threshold, checkpoint.preprocessing.image_size
    return Export(out, checkpoint.task.classes, threshold, size, out.stat().st_size, difference)


def _with_encoder_loaded(network: Network) -> Network:
    """With any frozen encoder as an ordinary layer, whose weights go into the file."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, FrozenEncoder):
            network.set_submodule(name, layer.encoder.module(torch.device("cpu")))
    return network


def _trace(pipeline: Pipeline) -> onnx.ModelProto:
    size = pipeline.preprocessing.image_size
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                pipeline,
                (torch.zeros(2, 3, 2 * size + 1, 3 * size + 2),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: Dim("N"), 2: Dim("H"), 3: Dim("W")},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        backbone = pipeline.network.architecture.backbone
        raise RunError(f"torch cannot export {backbone} to ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    return model


def _metadata(checkpoint: Checkpoint) -> dict[str, str]:
    values = {
        "classes": checkpoint.task.classes,
        "threshold": checkpoint.selection.threshold,
        "image_size": checkpoint.preprocessing.image_size,
    }
    return {name: json.dumps(value) for name, value in values.items()}


@torch.no_grad()
def _check(path: Path, pipeline: Pipeline) -> float:
    """The largest difference in a logit, at batch and image sizes other than the traced one."""
    size, generator = pipeline.preprocessing.image_size, torch.Generator().manual_seed(0)
    shapes = (1, size, size), (3, 2 * size, size + 3), (2, size // 2 + 1, size - 1)
    # Coarse noise, since fine noise would be averaged into one grey.
    batches = [
        interpolate(torch.rand(count, 3, 7, 7, generator=generator), (height, width))
        for count, height, width in shapes
    ]
    expected = np.concatenate([pipeline(images).numpy() for images in batches])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        found = np.concatenate([session.run(None, {"images": x.numpy()})[0] for x in batches])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise RunError(f"onnxruntime cannot run the model, so it was not kept: {error}") from error
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * np.abs(expected).max():
        raise RunError(
            f"The exported model's logits differ from torch's by up to {difference:.3g}, so it "
            "was not kept. Use `edm-train predict`, or upgrade torch, onnxscript and onnxruntime."
        )
    return difference


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and the check says whether its result is right."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

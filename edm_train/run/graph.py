"""A model as an ONNX graph, from whole pictures to logits.

The recipe resizes with Pillow, as `predict` does, and the graph then changes no pixel. But callers
may pass any size. ONNX's own Resize would change a few answers in a hundred, so the graph resizes
as Pillow does: along the rows and then down the columns, rounding to bytes after each pass.
"""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from torch import Tensor, nn
from torch.export import Dim

from edm_train.base.errors import InputError, RunError, quiet
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.networks.encoder import FrozenEncoder
from edm_train.run.trained import TrainedRun

OPSET = 18
"""The version of ONNX's operators that the file uses."""
LARGEST_FILE = 2**31
"""Protocol Buffers' limit on one message, in bytes."""
BATCH_TOLERANCE = 1e-4
"""How far other images may move an image's logits, as a share of the largest. Set by hand."""


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel with a = −1/2. Each of its two pieces is zero where it is clamped."""
    near = distance.clamp(max=1)
    far = distance.clamp(1, 2)
    return (1.5 * near - 2.5) * near * near + 1 - 0.5 * (((far - 5) * far + 8) * far - 4)


KERNELS: dict[str, Callable[[Tensor], Tensor]] = {"bilinear": _triangle, "bicubic": _cubic}


def view(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """`preprocessing.view` for N×3×H×W values from 0 to 1, whose sizes may be symbolic."""
    size = preprocessing.image_size
    kernel = KERNELS[preprocessing.interpolation]
    height, width, top, left = preprocessing.geometry(*images.shape[2:])

    def weights(length: int, resized: int, start: int) -> Tensor:
        """`length` × `size`: from the pixels along one side to those that are kept."""
        scale = torch.scalar_tensor(length) / torch.scalar_tensor(resized)
        centres = (torch.arange(size) + start + 0.5) * scale
        shares = kernel((torch.arange(length)[:, None] + 0.5 - centres).abs() / scale.clamp(min=1))
        return shares / shares.sum(0)

    across = _bytes(255 * images @ weights(images.shape[3], width, left))
    return _bytes(weights(images.shape[2], height, top).T @ across) / 255


def _bytes(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255)


class Pipeline(nn.Module):
    def __init__(self, model: TrainedRun) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network)
        self.preprocessing = model.preprocessing
        for name, layer in list(self.network.named_modules()):
            if isinstance(layer, FrozenEncoder):  # As an ordinary layer, its weights are exported.
                self.network.set_submodule(name, layer.encoder.module(model.device))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.preprocessing.normalise(view(images, self.preprocessing)))


def trace(model: TrainedRun, int8: bool) -> onnx.ModelProto:
    pipeline = Pipeline(model).eval()
    backbone = model.architecture.backbone
    if sum(tensor.nbytes for tensor in pipeline.parameters()) >= LARGEST_FILE:
        raise InputError(f"The weights of {backbone} exceed the 2 GB that an ONNX file can hold.")
    size = model.preprocessing.image_size
    try:
        with quiet(), torch.no_grad():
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
        raise RunError(f"torch cannot export {backbone} to ONNX: {cause}") from error
    assert program is not None
    proto = _quantised(program.model_proto, backbone) if int8 else program.model_proto
    graph = proto.graph
    # This metadata holds stack traces with local paths, and older runtimes cannot read it.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    return proto


def _quantised(proto: onnx.ModelProto, backbone: str) -> onnx.ModelProto:
    """With the weights of matrix products in 8 bits. Convolutions would only get slower."""
    from onnxruntime.quantization import quantize_dynamic

    fixed = {tensor.name for tensor in proto.graph.initializer}
    layers = [n.name for n in proto.graph.node if n.op_type == "MatMul" and n.input[1] in fixed]
    if len(layers) < 2:
        raise InputError(f"`int8` speeds up transformers, and {backbone} is none. Leave it out.")
    del proto.graph.value_info[:]  # The quantiser transposes some weights, but not their shapes.
    with tempfile.TemporaryDirectory() as folder, quiet():
        # Seven bits, since processors without VNNI overflow on eight.
        options = {"nodes_to_quantize": layers, "per_channel": True, "reduce_range": True}
        path = Path(folder, "int8.onnx")
        quantize_dynamic(proto, path, **options)
        quantised = onnx.load(path)
    _round_each_token_alone(quantised.graph)
    return quantised


def _round_each_token_alone(graph: onnx.GraphProto) -> None:
    """Replace the quantiser's one scale for a whole batch, which makes images affect each other.

    Each row x of a product's input gets the scale s = max|x| / 127, and becomes round(x / s) + 128.
    """
    constants: dict[str, np.ndarray] = {
        "int8_last_axis": np.array([-1], np.int64),
        "int8_greatest": np.array(127, np.float32),
        "int8_least_scale": np.array(1e-12, np.float32),  # For a row of zeros.
        "int8_one": np.array(1, np.float32),
        "int8_zero_point": np.array(128, np.uint8),
    }
    graph.initializer.extend(
        onnx.numpy_helper.from_array(constants[name], name) for name in constants
    )
    nodes = []
    for node in graph.node:
        if node.op_type != "DynamicQuantizeLinear":
            nodes.append(node)
            continue
        (values,) = node.input
        rounded, scale, zero_point = node.output
        sizes, peak, step, scaled = (f"{scale}_{n}" for n in ("sizes", "peak", "step", "scaled"))
        nodes += [
            make_node("Abs", [values], [sizes]),
            make_node("ReduceMax", [sizes, "int8_last_axis"], [peak]),
            make_node("Div", [peak, "int8_greatest"], [step]),
            make_node("Max", [step, "int8_least_scale"], [scale]),
            make_node("Div", [values, scale], [scaled]),
            make_node("QuantizeLinear", [scaled, "int8_one", "int8_zero_point"], [rounded]),
            make_node("Identity", ["int8_zero_point"], [zero_point]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
    del graph.value_info[:]  # They give each scale as one number.


def check_batches(session: Any, image_size: int) -> None:
    """Stop if onnxruntime's logits for an image depend on the other images in its batch."""
    coarse = np.random.default_rng(0).random((2, 3, 7, 7), np.float32)
    image, other = nn.functional.interpolate(torch.tensor(coarse), image_size).numpy()
    beside_itself, *beside_others = (
        session.run(None, {"images": np.stack([image, neighbour])})[0][0]
        for neighbour in (image, other, np.zeros_like(image), other.round())
    )
    difference = np.abs(beside_itself - beside_others).max()
    if difference > BATCH_TOLERANCE * np.abs(beside_itself).max():
        raise RunError(
            f"The exported model's logits for an image change by {difference:.3g} with the other "
            "images in its batch, so it was not kept. Use `edm-train predict`."
        )

"""Bounds on a network's Lipschitz constant, from its input to its output, in Euclidean norm."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from edm_train.base.errors import InputError, UnavailableError
from edm_train.networks.classifier import Classifier, Ensemble

POWER_ITERATIONS = 6
"""Set by hand. Any number gives a lower bound, and more only tighten it."""

NON_EXPANDING = {
    *(nn.ReLU, nn.ReLU6, nn.Tanh, nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout2d),
    *(torch.relu, functional.relu, functional.dropout, torch.flatten),
    *("relu", "flatten", "contiguous"),
}
"""Operations whose constant is at most 1, as layers, functions and methods of a tensor."""
SUMS = {operator.add, operator.iadd, torch.add}
BATCH_NORMS = {nn.BatchNorm1d, nn.BatchNorm2d}


class UncoveredLayerError(UnavailableError):
    """The network holds an operation for which the product has no factor."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The layer product does not cover {what}. It covers convolutions, linear layers, "
            "BatchNorm, ReLU, max-pooling, global average pooling and residual sums."
        )


def log10_network_bound(network: nn.Module, example: Tensor, classes: int) -> float:
    if isinstance(network, Ensemble):
        # Each output's gradient is an average of (e_c − p)ᵀJ over members, and ‖e_c − p‖ ≤ √2.
        bounds = (log10_network_bound(member, example, classes) for member in network.members)
        return max(bounds) + math.log10(2 * classes) / 2
    if isinstance(network, Classifier):
        # Its forward pass uses autocast, which torch.fx cannot trace, so chain its parts instead.
        network = nn.Sequential(network.backbone, network.neck or nn.Identity(), network.head)
        network.training = False
    return log10_upper_bound(network, example)


def log10_upper_bound(network: nn.Module, example: Tensor) -> float:
    """The product of the layers' constants, with BatchNorm folded and residual branches added.

    `example` is a batch of inputs, for the shapes.
    """
    if network.training:
        raise InputError("A network in training mode has no fixed constant. Call eval() first.")
    try:
        graph = fx.symbolic_trace(network)
    except Exception as error:  # Tracing runs the network's own code, which may raise anything.
        raise UncoveredLayerError(f"a network that torch.fx cannot trace ({error})") from error
    product = LayerProduct(graph)
    with torch.no_grad():
        product.run(example)
    return product.log_output / math.log(10)


class LayerProduct(fx.Interpreter):
    """Runs a traced network, keeping the logarithm of a bound on each node's constant."""

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.log_constant: dict[fx.Node, float] = {}
        self.log_output = 0.0
        self.extra_traceback = False

    def run_node(self, n: fx.Node) -> Any:
        self.log_constant[n] = self.bound(n)
        if n.op == "output":
            self.log_output = self.log_constant[n]
        return super().run_node(n)

    def layer(self, node: fx.Node) -> Any:
        return self.fetch_attr(str(node.target)) if node.op == "call_module" else None

    def bound(self, node: fx.Node) -> float:
        """The logarithm of a bound on the constant from the network's input to this node."""
        if node.op == "placeholder":
            return 0.0
        layer = self.layer(node)
        kind = node.target if layer is None else type(layer)
        inputs = [argument for argument in node.args if isinstance(argument, fx.Node)]
        if kind in SUMS and not node.kwargs:
            # Broadcasting repeats a term, which stretches it by more than its own constant.
            if len({getattr(self.env[term], "shape", ()) for term in inputs}) > 1:
                raise UncoveredLayerError(f"'{node.name}', a sum of terms whose shapes differ")
            return float(np.logaddexp.reduce([self.log_constant[term] for term in inputs]))
        uncovered = UncoveredLayerError(f"'{node.name}' ({getattr(kind, '__name__', kind)})")
        if len(inputs) != 1:
            raise uncovered
        source = inputs[0]
        if node.op == "output" or kind in NON_EXPANDING:
            return self.log_constant[source]
        shape = getattr(self.env[source], "shape", ())
        if kind in BATCH_NORMS and layer.running_var is not None:
            gain = (layer.running_var + layer.eps).rsqrt() * (layer.weight if layer.affine else 1)
            before = self.layer(source)
            # BatchNorm scales axis 1, which is a linear layer's output only in a matrix.
            if type(before) is nn.Conv2d or (type(before) is nn.Linear and len(shape) == 2):
                # Fold the gain into the layer before, which is tighter than a factor for each.
                its_input = source.all_input_nodes[0]
                return self.log_constant[its_input] + log(linear_norm(before, gain))
            factor = float(gain.abs().max())
        elif kind is nn.Linear or (kind is nn.Conv2d and layer.padding_mode == "zeros"):
            factor = linear_norm(layer)
        elif kind is nn.MaxPool2d and layer.dilation in (1, (1, 1)):
            # One pixel can be the maximum of every window that holds it.
            windows_per_axis = np.ceil(np.divide(layer.kernel_size, layer.stride))
            factor = math.sqrt(np.broadcast_to(windows_per_axis, 2).prod())
        elif kind is nn.AdaptiveAvgPool2d and layer.output_size in (1, (1, 1)):
            factor = 1 / math.sqrt(math.prod(shape[-2:]))
        else:
            raise uncovered
        return self.log_constant[source] + log(factor)


def log(factor: float) -> float:
    return math.log(factor) if factor else -math.inf


def linear_norm(layer: nn.Linear | nn.Conv2d, gain: Tensor | None = None) -> float:
    """A bound for a layer whose output channels are then multiplied by `gain`.

    A convolution applies its flattened kernel to patches, and a pixel lies in up to k_h·k_w of
    them. So the kernel's norm alone is no bound, but √(k_h·k_w) times it is.
    """
    matrix = layer.weight.flatten(1).double().cpu()
    if gain is not None:
        matrix = gain.double().cpu()[:, None] * matrix
    squared_spectral_norm = float(torch.linalg.eigvalsh(matrix @ matrix.T)[-1])
    kernel_area = layer.weight.shape[2:].numel()  # 1 for a linear layer.
    return math.sqrt(max(squared_spectral_norm, 0) * kernel_area)


def jacobian_norms(network: Callable[[Tensor], Tensor], inputs: Tensor) -> np.ndarray:
    """For each input, ‖Jᵀu‖ at a unit u found by power iteration: at most the Jacobian's norm.

    The network must treat the rows of a batch independently.
    """
    # The fused kernels of attention have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        inputs = inputs.clone().requires_grad_()
        outputs = network(inputs)
        start = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
        direction = functional.normalize(start.to(outputs)).requires_grad_()
        for _ in range(POWER_ITERATIONS):
            (pulled,) = torch.autograd.grad(outputs, inputs, direction, create_graph=True)
            # Jᵀu is linear in u, so differentiating it gives the product with J.
            (pushed,) = torch.autograd.grad(pulled, direction, pulled.detach(), retain_graph=True)
            direction = functional.normalize(pushed, eps=1e-30).requires_grad_()
        (pulled,) = torch.autograd.grad(outputs, inputs, direction)
    return pulled.flatten(1).norm(dim=1).cpu().numpy()

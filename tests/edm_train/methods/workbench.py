"""Methods and batches small enough to check by hand, in float64 and without the training loop."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from edm_train.config import Config
from edm_train.methods import METHODS, Batch, Context, Step

CLASSES, SOURCES, SIDE = 5, 3, 16
BUILT_IN = sorted(METHODS)


def make_batch(synthetic=False, size=4, seed=0):
    """Noise whose brightness tells the domain."""
    generator = torch.Generator().manual_seed(seed)
    domains = torch.arange(SOURCES).repeat_interleave(size)
    images = torch.randn(len(domains), 3, SIDE, SIDE, generator=generator, dtype=torch.float64)
    labels = torch.randint(CLASSES, domains.shape, generator=generator)
    batch = Batch(images + domains.view(-1, 1, 1, 1), labels, domains, (size,) * SOURCES, SOURCES)
    return batch.with_synthetic(0.5 * images - 1) if synthetic else batch


def build(name, synthetic=False, config=None, **settings):
    """A method at step 0, with the same initial weights every time."""
    values = {"data": "none", "preset": "demo", "image_size": SIDE, "batch_size": 4}
    config = Config(**values | (config or {}), augment="edm" if synthetic else "none")
    torch.manual_seed(0)
    method = METHODS[name](METHODS[name].Settings(**settings), Context(config, CLASSES, SOURCES))
    method.step = Step(0, 0.1, np.random.default_rng(0), lambda: make_batch(synthetic, seed=1))
    return method.double().train()


def at_step(method, index):
    method.step = replace(method.step, index=index, rng=np.random.default_rng(abs(index)))
    return method


def take_step(method, batch):
    """The loss. Gradients are left on the parameters."""
    method.zero_grad()
    return method.backward(batch).detach()


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def left_on(module):
    """The gradient that a step left, as one vector."""
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in module.parameters())


def gradient(loss, module):
    parameters = list(module.parameters())
    return flat(torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True))


def plain_loss(network, batch):
    return cross_entropy(network(batch.images), batch.labels)


def inputs_to(module):
    """A list that gains the input of every later call."""
    seen = []
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().clone()))
    return seen


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


class Scalar(nn.Module):
    """A network that is one number."""

    def __init__(self, value):
        super().__init__()
        self.theta = nn.Parameter(torch.tensor([value], dtype=torch.float64))

"""Which images a batch holds: a pure function of the seed and its position in the run."""

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import Augmentation
from edm_train.config import Config
from edm_train.data.partition import Part
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.methods import Method
from edm_train.methods.batch import Batch
from edm_train.randomness import stream
from edm_train.training.processes import Processes


class Sampler:
    """`batch_size` images from each source, drawn with replacement; a process gets its slice.

    With --domains-per-batch, each batch first draws its sources, without replacement.
    """

    def __init__(
        self, parts: list[Part], config: Config, processes: Processes, device: torch.device
    ) -> None:
        self.parts, self.config, self.device = parts, config, device
        count = config.batch_domains(len(parts))
        self.sizes = (config.batch_size // processes.count,) * count
        everything = np.arange(count * config.batch_size)
        self.own = everything.reshape(count, processes.count, -1)[:, processes.rank].ravel()
        """This process's places in the whole batch."""
        self.takes_all = count == len(parts)
        self.domains = upload(np.repeat(np.arange(count), self.sizes), device)
        """Each image's source, if batches take them all."""
        self._balanced = [_equal_classes(part.labels) for part in parts] if config.balance else []

    def sources(self, step: int, draw: int) -> np.ndarray:
        """The batch's sources, in order."""
        if self.takes_all:
            return np.arange(len(self.parts))
        rng = stream(self.config.seed, "batch domains", step, draw)
        return np.sort(rng.choice(len(self.parts), len(self.sizes), replace=False))

    def draw(self, step: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and labels of the whole batch."""
        rng, size = stream(self.config.seed, "batches", step, draw), self.config.batch_size

        def pick(source: int) -> np.ndarray:
            if not self.config.balance:
                return rng.integers(len(self.parts[source]), size=size)
            shares = self._balanced[source]
            return shares.searchsorted(rng.random(size) * shares[-1])

        drawn = [self.parts[source].take(pick(source)) for source in self.sources(step, draw)]
        return np.concatenate([p.rows for p in drawn]), np.concatenate([p.labels for p in drawn])

    def batch(self, images: Tensor, labels: Tensor, step: int, draw: int) -> Batch:
        """This process's images and labels of that draw, marked with their sources."""
        domains = self.domains
        if not self.takes_all:
            domains = upload(np.repeat(self.sources(step, draw), self.sizes), self.device)
        return Batch(images, labels, domains, self.sizes, len(self.sizes), len(self.parts))


def check_batch_domains(
    config: Config, sources: int, method: type[Method], augmentation: type[Augmentation]
) -> None:
    if (count := config.batch_domains(sources)) == sources:
        return
    if method.network_per_source:
        raise InputError(
            f"{method.name} trains a network for each of the {sources:,} sources at every step, so "
            "it takes no --domains-per-batch. Use --max-sources, or choose another method."
        )
    for user in (method, augmentation):
        if count < user.min_sources:
            raise InputError(
                f"{user.name} needs at least {user.min_sources} sources in a batch. "
                "Raise --domains-per-batch."
            )


def _equal_classes(labels: np.ndarray) -> np.ndarray:
    """Cumulative weights under which every class that is present is as likely as any other."""
    return np.cumsum(1 / np.bincount(labels)[labels])

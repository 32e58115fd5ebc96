"""Which images a batch holds: a pure function of the seed and its position in the run."""

import numpy as np
import torch

from edm_train.config import Config
from edm_train.data.partition import Part
from edm_train.devices import upload
from edm_train.randomness import stream
from edm_train.training.processes import Processes


class Sampler:
    """`batch_size` images from each source, drawn with replacement; a process gets its slice."""

    def __init__(
        self, parts: list[Part], config: Config, processes: Processes, device: torch.device
    ) -> None:
        self.parts, self.config = parts, config
        self.sizes = (config.batch_size // processes.count,) * len(parts)
        everything = np.arange(len(parts) * config.batch_size)
        self.own = everything.reshape(len(parts), processes.count, -1)[:, processes.rank].ravel()
        """This process's places in the whole batch."""
        self.domains = upload(np.repeat(np.arange(len(parts)), self.sizes), device)
        self._balanced = [_equal_classes(part.labels) for part in parts] if config.balance else []

    def draw(self, step: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and labels of the whole batch."""
        rng, size = stream(self.config.seed, "batches", step, draw), self.config.batch_size
        if self.config.balance:
            picks = [
                shares.searchsorted(rng.random(size) * shares[-1]) for shares in self._balanced
            ]
        else:
            picks = [rng.integers(len(part), size=size) for part in self.parts]
        drawn = [part.take(own) for part, own in zip(self.parts, picks, strict=True)]
        return np.concatenate([p.rows for p in drawn]), np.concatenate([p.labels for p in drawn])


def _equal_classes(labels: np.ndarray) -> np.ndarray:
    """Cumulative weights under which every class that is present is as likely as any other."""
    return np.cumsum(1 / np.bincount(labels)[labels])

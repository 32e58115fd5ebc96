"""Training batches for a frozen encoder: rows of features where others have images."""

import numpy as np
import torch

from edm_train.augment import Augmentation
from edm_train.data.run_data import Sources
from edm_train.devices import upload
from edm_train.frozen.encoder import Encoder
from edm_train.frozen.extraction import feature_table
from edm_train.frozen.views import view_table
from edm_train.methods.batch import Batch
from edm_train.randomness import stream
from edm_train.training.processes import Processes
from edm_train.training.sampling import Sampler


class FeatureBatches:
    """With an augmentation, each image comes with one of its fixed copies, picked at random."""

    def __init__(
        self,
        encoder: Encoder,
        sources: Sources,
        augmentation: Augmentation,
        processes: Processes,
        device: torch.device,
    ) -> None:
        self.config, self.device = augmentation.config, device
        self.sampler = Sampler(sources.train, self.config, processes, device)
        rows = np.concatenate([part.rows for part in sources.train])
        self.features = feature_table(encoder, sources.store, rows, device)
        views = range(self.config.views if augmentation.adds_domain else 0)
        self.views = [view_table(encoder, sources, augmentation, view, device) for view in views]

    def batch(self, step: int, draw: int = 0) -> Batch:
        sampler, sizes = self.sampler, self.sampler.sizes
        rows, labels = (column[sampler.own] for column in sampler.draw(step, draw))
        features = upload(self.features[rows], self.device)
        batch = sampler.batch(features, upload(labels, self.device), step, draw)
        if not self.views:
            return batch
        rng = stream(self.config.seed, "views", step, draw)
        picks = rng.integers(len(self.views), size=len(sizes) * self.config.batch_size)[sampler.own]
        copies = np.stack([self.views[view][row] for view, row in zip(picks, rows, strict=True)])
        return batch.with_synthetic(upload(copies, self.device))

"""Opening a new batch of images, and measuring them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edm_theory.site.monitor.estimate import MOST_TESTED
from edm_train.base.errors import warn
from edm_train.data.catalog import Catalog
from edm_train.data.layouts.discover import open_images
from edm_train.data.opening import warn_of_problems
from edm_train.data.scope import only
from edm_train.run import baseline
from edm_train.run.baseline import Measures
from edm_train.run.logits import read_images
from edm_train.run.model import Model

LEAST_OPENED_AT_ONCE = 100
"""Unreadable and repeated files are replaced by others, and this keeps such rounds few."""


@dataclass(frozen=True)
class MeasuredBatch:
    measures: Measures | None
    """Of the different images. None if no file could be read."""
    names: list[str]
    """Of the same images."""
    digests: list[bytes]
    """Of every file that was read, repeats too. They identify the batch in the history."""
    unreadable: int
    unopened: int


def read_batch(model: Model, target: str | Path) -> MeasuredBatch:
    """Open files at random until MOST_TESTED different images are read, or none is left."""
    catalog = _catalog(model, target)
    warn_of_problems(catalog)
    parts: list[Measures] = []
    names: list[str] = []
    digests: list[bytes] = []
    errors: list[str] = []
    unopened = np.random.default_rng(0).permutation(len(catalog))
    while len(unopened) and len(set(digests)) < MOST_TESTED:
        lacking = MOST_TESTED - len(set(digests))
        drawn, unopened = np.split(unopened, [max(lacking, LEAST_OPENED_AT_ONCE)])
        opened = only(catalog, np.sort(drawn))
        failures: dict[int, str] = {}
        for images in read_images(model, opened, failures, "Measuring"):
            parts.append(baseline.measure(model, images))
            names += [opened.names[row] for row in images.rows]
            digests += map(bytes, images.digests)
        errors += [failures[row] for row in sorted(failures)]
    if errors:
        warn(errors[0])

    # A file that is there twice is not twice the evidence.
    place_by_digest = {digest: place for place, digest in enumerate(digests)}
    distinct = np.array(list(place_by_digest.values()), int)
    return MeasuredBatch(
        measures=baseline.joined(parts)[distinct] if parts else None,
        names=[names[place] for place in distinct],
        digests=digests,
        unreadable=len(errors),
        unopened=len(unopened),
    )


def _catalog(model: Model, target: str | Path) -> Catalog:
    """The images at a path, or else those of the run's target of that name."""
    if Path(target).expanduser().exists() or target not in model.targets:
        return open_images(target, every_file=True)
    catalog = model.open_catalog()
    return only(catalog, np.flatnonzero(catalog.domain == catalog.find_domain(str(target))))

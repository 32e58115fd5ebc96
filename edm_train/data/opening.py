"""Opening a catalog's images for a run, and saying what is wrong with them."""

from collections.abc import Sequence
from pathlib import Path

from edm_train.base.errors import InputError, warn
from edm_train.config import Config
from edm_train.data.catalog import Catalog
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.layouts.discover import open_images
from edm_train.data.partition import LABELLED_TARGET
from edm_train.data.scope import extended

NAMED_PROBLEMS = 5
"""The most problems that a run spells out. `edm-train check` lists them all. Set by hand."""


def open_store(
    catalog: Catalog,
    config: Config,
    preprocessing: Preprocessing,
    skip_unreadable: bool,
    kept: Sequence[Path] = (),
    is_new: bool = False,
) -> ImageStore:
    """`kept` are labelled images, named by their digests. Those that the data lacks are added.

    `is_new` says that the images are a new run's own, which decide its bit depths.
    """
    crop_originals = config.crop_originals or not config.basic_augment
    store = ImageStore(catalog, preprocessing, crop_originals, config.cache_gb)
    present = set(hex_digests(store).tolist()) if kept else set()
    if absent := [file for file in kept if file.stem not in present]:
        catalog = extended(catalog, open_images(absent, LABELLED_TARGET))
        store = ImageStore(catalog, preprocessing, crop_originals, config.cache_gb)
    warn_of_problems(catalog)
    if is_new:
        store = store.measured()
    else:
        store.check_levels()
    if store.unreadable:
        files = [f"{catalog.names[row]} ({why})" for row, why in store.unreadable.items()]
        summary = f"{len(files)} of the images cannot be read: {'; '.join(files[:NAMED_PROBLEMS])}."
        if not skip_unreadable:
            raise InputError(
                f"{summary} Replace them, or train with `skip_unreadable`. "
                "`edm-train check` lists them all."
            )
        warn(f"{summary} They are left out.")
    return store


def warn_of_problems(catalog: Catalog) -> None:
    for problem in catalog.problems[:NAMED_PROBLEMS]:
        warn(problem)
    more = len(catalog.problems) - NAMED_PROBLEMS
    if more > 0:
        warn(f"{more} more problems: `edm-train check` lists them all.")

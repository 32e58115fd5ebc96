"""The patients of DICOM files as groups, so that nobody is both trained on and scored."""

from collections import Counter
from dataclasses import replace

import numpy as np

from edm_train.base.cache import cached, digest
from edm_train.base.console import track
from edm_train.config.reading import ReadOptions
from edm_train.data.catalog import Catalog
from edm_train.data.images import dicom
from edm_train.data.images.store import map_rows

FEW_IMAGES = 10
"""One patient may well have this many, so it raises no doubt about the id. Set by hand."""


def with_patients(catalog: Catalog, options: ReadOptions) -> Catalog:
    """Unless the user has named other groups, or none."""
    if options.group_column or not options.rules.reads_dicom:
        return catalog

    def read(row: int) -> bytes:
        try:
            return catalog.files.read(row)
        except OSError:  # It is reported when the file is decoded.
            return b""

    def patient(row: int) -> str:
        encoded = read(row)
        return dicom.pseudonym(encoded) if dicom.is_dicom(encoded) else ""

    names = catalog.names
    rows = [row for row, name in enumerate(names) if name.lower().endswith(dicom.SUFFIXES)]
    # A parquet file's images may have no suffix either, and are not all read just to see.
    unnamed = [row for row, name in enumerate(names) if dicom.lacks_suffix(name)]
    if any(dicom.is_dicom(read(row)) for row in unnamed[:FEW_IMAGES]):
        rows += unnamed
    if not rows:
        return catalog

    def patients() -> np.ndarray:
        found = track(map_rows(patient, np.array(rows)), "Reading DICOM headers", len(rows))
        by_row = dict(zip(rows, found, strict=True))
        return np.array([by_row.get(row, "") for row in range(len(catalog))])

    groups = cached(digest("patients", catalog.files.stamp()), patients)
    counts = Counter(filter(None, groups.tolist()))
    problems = []
    if unknown := len(rows) - counts.total():
        problems.append(
            f"{unknown:,} of the DICOM files name no patient or study, so one patient's images may "
            "be both trained on and scored. Give their groups as `group_column`."
        )
    if len(counts) == 1 and counts.total() > FEW_IMAGES:
        problems.append(
            "All the DICOM files name one patient, and so are one group. If an anonymiser made "
            'them so, give their groups as `group_column`, or `group_column="none"`.'
        )
    return replace(
        catalog, group=groups if counts else None, problems=(*catalog.problems, *problems)
    )

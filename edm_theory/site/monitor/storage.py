"""What the monitor keeps in a run's folder: its reference, and the result of each batch."""

from datetime import datetime
from pathlib import Path

import numpy as np

from edm_theory.site.monitor.estimate import BatchRecord
from edm_train.base.cache import digest
from edm_train.base.errors import InputError, warn
from edm_train.base.files import read_json, write_json
from edm_train.features.subject import Subject
from edm_train.networks.extraction import Images
from edm_train.run import baseline
from edm_train.run.baseline import Measures
from edm_train.run.model import Model
from edm_train.run.referral import SiteCertificate

FORMAT_VERSION = 1


def baseline_of(subject: Subject, rows: np.ndarray, site: str) -> bytes:
    """The file that lets `monitor` compare later batches with these rows of a run's subject."""
    model = subject.origin.model
    pictures = subject.origin.pictures
    assert model and pictures
    # With the copies that no score counts, since a batch is compared whole.
    is_copy = (subject.domain == subject.domain[rows[0]]) & (subject.use == "copy")
    rows = baseline.kept_rows(np.union1d(rows, np.flatnonzero(is_copy)))
    hex_digests = subject.require("digest")[rows]
    digests = np.array([list(bytes.fromhex(text)) for text in hex_digests], np.uint8)
    images = Images(
        rows, digests, lambda places: pictures.pixels(rows[places]), model.preprocessing
    )
    name = f"{site} as it was certified"
    return baseline.reference_file(model, name, baseline.measure(model, images))


def load_reference(model: Model, certificate: SiteCertificate | None) -> tuple[str, Measures]:
    """With its name: the certified site if there is one, and otherwise the sources."""
    if certificate and certificate.baseline:
        if stored := baseline.read_reference(model, certificate.baseline):
            return stored
        raise InputError(
            f"{model.folder} lacks {certificate.baseline}, the baseline of {certificate.site}. "
            "Restore it, or certify the model again."
        )
    if stored := baseline.read_reference(model, baseline.SOURCES):
        return stored
    try:
        return "the sources", baseline.measure_sources(model, model.load_data().sources)
    except InputError as error:
        raise InputError(
            f"{model.folder} has no {baseline.SOURCES} for these weights, and their training data "
            f"cannot be read from {model.config.data}. Restore either, or certify the model."
        ) from error


def add_to_history(
    run: Path, reference: Measures, batch_digests: list[bytes], record: BatchRecord
) -> list[BatchRecord]:
    """Store a batch's record, and return all that share its reference, oldest first.

    Each batch has a file of its own, named by its contents. So a batch that is checked twice counts
    once, and two processes do not overwrite each other's results.
    """
    folder = run / "monitor"
    reference_key = digest(reference.colour)[:8]
    batch_key = digest(sorted(batch_digests))[:16]
    file = folder / f"{reference_key}-{batch_key}.json"
    other_files = set(folder.glob(f"{reference_key}-*.json")) - {file}
    earlier = [BatchRecord(**read_json(path, FORMAT_VERSION)["batch"]) for path in other_files]
    earlier.sort(key=lambda batch: datetime.fromisoformat(batch.date))
    try:
        write_json(file, {"format_version": FORMAT_VERSION, "batch": record})
    except InputError:
        warn(f"Cannot write in {folder}, so later trends will lack this batch.")
    return [*earlier, record]

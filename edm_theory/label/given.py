"""The labels that a user has given for a target, in a file or in the target itself."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edm_theory.label.files import ImageFile, image_files
from edm_theory.label.sample import unlabelled_rows, were_picked
from edm_train.data.labels import read_labels
from edm_train.data.spelling import counted
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject


@dataclass(frozen=True)
class GivenLabels:
    """Classes by the subject's row."""

    sample: dict[int, int] = field(default_factory=dict)
    """Taken for a random sample of the images that are not in `settled`."""
    settled: dict[int, int] = field(default_factory=dict)
    """These speak only for their own images."""
    picked: bool = False
    """Whether `sample` is one that `edm-theory label` draws."""
    cautions: list[str] = field(default_factory=list)


def given_labels(subject: Subject, target: str, file: str | Path | None) -> GivenLabels:
    """Those of `file`, and the target's own unless it is fully labelled."""
    rows, unlabelled = subject.rows(target), unlabelled_rows(subject, target)
    own = {row: int(subject.label[row]) for row in np.setdiff1d(rows, unlabelled).tolist()}
    listed, cautions = ({}, []) if file is None else _read(subject, target, file)
    if changed := sum(subject.label[row] not in (-1, label) for row, label in listed.items()):
        cautions.append(
            f"{file} gives {counted(changed, 'image')} another label than {target} itself does. "
            "The forecast follows the file."
        )
    new = {row: label for row, label in listed.items() if row not in own}
    own |= {row: label for row, label in listed.items() if row in own}
    if new and were_picked(subject, new, unlabelled):
        return GivenLabels(new, own, True, cautions)
    sample = own | new
    return GivenLabels(sample, {}, bool(sample) and were_picked(subject, sample, rows), cautions)


def _read(subject: Subject, target: str, file: str | Path) -> tuple[dict[int, int], list[str]]:
    """The file's labels of the target's images, and why any others are not used."""
    try:
        row_of = {image: row for row, image in enumerate(image_files(subject))}
    except UnavailableError as error:  # A report must stop, and not go on without the labels.
        raise InputError(f"--labels cannot be used. {error}") from error
    stores = dict.fromkeys(image.store for image in row_of)
    images = [ImageFile(store, row) for store in stores for row in range(len(store.catalog))]
    checkpoint = subject.checkpoint if isinstance(subject, Extractor) else None
    adapted_on = checkpoint.task.target_labels if checkpoint else {}
    labels, trained, elsewhere = {}, 0, 0
    for index, label in read_labels(file, [i.path for i in images], subject.classes).items():
        image, row = images[index], row_of.get(images[index])
        if image.digest.hex() in adapted_on:
            trained += 1
        elif row is None or subject.role[row] != "target":
            raise InputError(
                f"{file} labels {image.path}, which is no readable image of {target}. Remove "
                "that row, or name its domain with --target."
            )
        elif subject.domain[row] != target:
            elsewhere += 1
        else:
            labels[row] = label
    reasons = {
        "the model was trained on those images. `edm-theory label` picks new ones": trained,
        f"those images are not of {target}": elsewhere,
    }
    return labels, [
        f"Left out {counted(count, 'label')} of {file}: {reason}."
        for reason, count in reasons.items()
        if count
    ]

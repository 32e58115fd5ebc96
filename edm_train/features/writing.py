"""Writing a subject as a features file. `layout` has the format, and `file` opens it again."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from edm_train.augment.edm import image_styles
from edm_train.base.console import track
from edm_train.base.destination import check_output
from edm_train.base.errors import InputError
from edm_train.base.files import atomic
from edm_train.features.layout import COLUMNS, FORMAT_VERSION, ROLE_AND_SPLIT, Arrays
from edm_train.features.options import documents_draws
from edm_train.features.runs import from_checkpoint
from edm_train.features.subject import Subject
from edm_train.features.views import FOLD_STREAM, Design, Folds, Views
from edm_train.networks.head import Head
from edm_train.run.model import Model


def check_file_destination(path: Path) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path} does not end in .npz. Name the features file so.")
    check_output(path)


@documents_draws
def write_features(
    subject: Subject | Model | str | Path,
    path: str | Path,
    *,
    synthetic: int = 0,
    curves: Sequence[str] | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write all that `edm_theory` can read from a file, and return those arrays.

    Args:
        subject: A subject, a model, a run folder or a checkpoint file.
        path: The .npz file to write.
    """
    path = Path(path)
    check_file_destination(path)
    if not isinstance(subject, Subject):
        subject = from_checkpoint(subject, every_image=True)
    head = subject.linear_head()
    views = subject.origin.views
    curves = views.expanded(views.curves if curves is None else curves)
    if not curves:
        raise InputError("Give at least one curve, such as edm.")
    asked = subject.origin.design.updated(
        synthetic=synthetic, repeats=repeats, images=images, eta=eta, seed=seed
    )
    design = views.plan(asked, len(curves))

    arrays = _description(subject, head, design)
    real = _real_rows(subject)
    blocks = [real]
    if design.synthetic:
        folds = [subject.folds(design, repeat) for repeat in range(design.repeats)]
        arrays["curves"] = curves
        arrays["fold_sources"] = [each.sources for each in folds]
        arrays["fold_synthetic"] = [each.synthetic for each in folds]
        draws = [(curve, repeat) for curve in curves for repeat in range(design.repeats)]
        for curve, repeat in track(draws, "Synthetic domains", len(draws)):
            blocks.append(_synthetic_rows(real, views, curve, folds[repeat], design, repeat))
    can_be_certified = len(subject.sources) > 1 and subject.has_use("train").any()
    if can_be_certified:
        arrays |= asdict(views.trials("edm", design))
    for name in real:
        arrays[name] = np.concatenate([block[name] for block in blocks])
    arrays["logits"] = head.logits(arrays["features"])

    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    return arrays


def _description(subject: Subject, head: Head, design: Design) -> dict[str, Any]:
    """The arrays that describe the model and the draws, rather than one image a row."""
    draws = {name: value for name, value in asdict(design).items() if name != "fixed"}
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": subject.classes,
        **{f"head_{name}": value for name, value in vars(head).items()},
        "open_set": subject.unknown.any(),
        "frozen": subject.frozen,
        "balance": subject.weighting.balance,
        "open_setting": subject.weighting.is_open,
        "compared": subject.compared,
        "design": json.dumps(draws),
        "population": json.dumps(subject.population),
        "trained": json.dumps(subject.trained),
    }
    if subject.caveats:
        arrays["caveats"] = subject.caveats
    return arrays


def _real_rows(subject: Subject) -> Arrays:
    every = {name: getattr(subject, name) for name in COLUMNS}
    columns = {name: column for name, column in every.items() if column is not None}
    columns["role"], columns["split"] = np.array([ROLE_AND_SPLIT[use] for use in subject.use]).T
    return columns


def _synthetic_rows(
    real: Arrays, views: Views, curve: str, folds: Folds, design: Design, repeat: int
) -> Arrays:
    """One repeat of one curve. A row keeps the label, path and so on of the image it alters."""
    rows = folds.synthetic
    inherited = {name: column[rows.ravel()] for name, column in real.items()}
    domains = [f"{curve}/{repeat}/{number}" for number in range(len(rows))]
    batches = views.tensors(curve, rows, FOLD_STREAM, repeat, design=design)
    return inherited | {
        "domain": np.repeat(domains, rows[0].size),
        "role": np.full(rows.size, "synthetic"),
        "style": np.concatenate([image_styles(batch).cpu().numpy() for batch in batches]),
        "features": views.of_folds(curve, folds, design, repeat).reshape(rows.size, -1),
    }

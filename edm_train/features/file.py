"""Opening a features file as a subject, which needs no torch. `layout` has the format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from edm_train.base.errors import InputError, unknown, warn
from edm_train.features.layout import COLUMNS, NO_LABEL, Arrays, read_arrays
from edm_train.features.origin import Origin
from edm_train.features.stored import StoredViews
from edm_train.features.subject import Subject, pick_sources
from edm_train.features.views import Design
from edm_train.networks.head import Head
from edm_train.networks.head_problem import Weighting

LOGIT_ROWS = 1_000
"""About this many rows are enough to tell whether the logits come from the head. Set by hand."""
LOGIT_TOLERANCE = 0.05
"""As a share of the largest log-probability's size. It allows for half precision."""
PROBABILITY_TOLERANCE = 0.01
"""It allows for probabilities that were rounded to two decimals."""


def from_features(
    path: str | Path, *, target: str | None = None, sources: Sequence[str] | None = None
) -> Subject:
    """The subject in a features file.

    `target` picks one of its targets or, in a file that marks none, the domain to treat as the
    target. `sources` picks among its sources.
    """
    path = Path(path)
    arrays = read_arrays(path)
    role = _roles(path, arrays, target)
    is_source = role == "source"
    chosen = pick_sources(np.unique(arrays["domain"][is_source]).tolist(), sources)
    is_dropped = is_source & ~np.isin(arrays["domain"], chosen)
    has_all_sources = not is_dropped.any()
    if "split" not in arrays and (role == "target").any():
        warn(f"{path} has no array 'split', so no row is taken to have been trained on.")

    rows = np.flatnonzero(~is_dropped & ~np.isin(role, ("synthetic", "left out")))
    columns = _columns(arrays, role, rows)
    style = columns.pop("style", None)
    head = _head(arrays)
    if head is not None:
        _check_logits(path, head, arrays)
    try:
        design = Design(**_parsed(arrays, "design"))
        population = _parsed(arrays, "population")
        trained = _parsed(arrays, "trained")
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged in 'design', so write it again: {error}") from error

    origin = Origin(
        folder=path.parent,
        measure_style=lambda: style,
        views=StoredViews(path, arrays, design, has_all_sources),
        # If it holds no synthetic domains, an estimate still asks for some, and learns why not.
        design=design.updated(synthetic=design.synthetic or Design.synthetic),
    )
    subject = Subject(
        name=str(path),
        **columns,
        classes=_class_names(arrays, head),
        head=head,
        weighting=Weighting(bool(arrays.get("balance")), bool(arrays.get("open_setting"))),
        frozen=bool(arrays.get("frozen")),
        has_split="split" in arrays,
        compared=int(arrays.get("compared", 1)),
        population=population,
        trained=trained,
        caveats=tuple(map(str, arrays.get("caveats", ()))),
        origin=origin,
    )
    if has_all_sources:
        _check_draws(subject, arrays)
    return subject


def _roles(path: Path, arrays: Arrays, target: str | None) -> np.ndarray:
    """Each row's role, once `target` is picked. That of other targets becomes "left out"."""
    domain = arrays["domain"]
    role = arrays.get("role", np.full(len(domain), "source"))
    if target is not None:
        is_candidate = role == ("target" if (role == "target").any() else "source")
        is_picked = is_candidate & (domain == target)
        if not is_picked.any():
            raise unknown("target", target, np.unique(domain[is_candidate]).tolist())
        if "role" in arrays and (role[is_picked] == "source").any():
            raise InputError(f"'{target}' is a source in {path}, so it cannot be the target.")
        role = np.where(role == "target", "left out", role)
        role = np.where(is_picked, "target", role)

    sources = set(domain[role == "source"].tolist())
    targets = set(domain[role == "target"].tolist())
    if not sources or sources & targets:
        raise InputError(f"{path} needs a source, and one 'role' for all of a domain's rows.")
    if "split" in arrays:
        trained_targets = domain[(role == "target") & (arrays["split"] == "train")]
        if len(trained_targets):
            raise InputError(
                f"In {path}, 'split' marks rows of the target '{trained_targets[0]}' as 'train'. "
                "Choose a domain that the model was not trained on, or, if this is one, "
                "mark its rows 'test'."
            )
    return role


def _columns(arrays: Arrays, role: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    """The subject's columns, and "style", for these rows of the file."""
    columns = {name: arrays[name][rows] for name in (*COLUMNS, "logits") if name in arrays}
    columns["label"] = columns.get("label", np.full(len(rows), NO_LABEL)).astype(int)
    split = arrays["split"][rows] if "split" in arrays else np.full(len(rows), "test")
    columns["use"] = _uses(role[rows], split)
    if arrays.get("open_set") and "unknown" not in columns:
        # The file says only that targets are open-set, so their unlabelled rows are the unknown.
        is_open = np.isin(columns["domain"], arrays.get("open_targets", columns["domain"]))
        columns["unknown"] = is_open & (role[rows] == "target") & (columns["label"] < 0)
    return columns


def _uses(role: np.ndarray, split: np.ndarray) -> np.ndarray:
    """The reverse of `ROLE_AND_SPLIT`. A source's row is held out unless its split is train."""
    of_source = np.where(split == "train", "train", "val")
    conditions = [role == "source", role == "target", role == "taught"]
    return np.select(conditions, [of_source, "test", "taught"], "copy")


def _head(arrays: Arrays) -> Head | None:
    if "head_weight" not in arrays or "head_bias" not in arrays:
        return None
    # Indexing by () turns an array with no axes into a number, and leaves any other as it is.
    fields: dict[str, Any] = {
        name.removeprefix("head_"): array[()]
        for name, array in arrays.items()
        if name.startswith("head_")
    }
    return Head(**fields)


def _class_names(arrays: Arrays, head: Head | None) -> tuple[str, ...]:
    """A file that names no classes has them numbered."""
    if "classes" in arrays:
        return tuple(map(str, arrays["classes"]))
    if head is not None:
        count = head.bias.shape[-1]
    elif "logits" in arrays:
        count = arrays["logits"].shape[1]
    else:
        count = arrays["label"].max() + 1 if "label" in arrays else 0
    return tuple(map(str, range(count)))


def _parsed(arrays: Arrays, name: str) -> Any:
    """A dictionary that is stored as JSON."""
    return json.loads(str(arrays.get(name, "{}")))


def _check_draws(subject: Subject, arrays: Arrays) -> None:
    """Stored draws refer to rows by position, so removing or moving rows spoils them."""
    held_out = subject.held_out()
    matches = {}
    if "fold_sources" in arrays:
        by_source = arrays["fold_sources"].swapaxes(0, 1)
        matches["fold_sources"] = len(by_source) == len(subject.foldable) and all(
            np.isin(folds, rows).all()
            for folds, rows in zip(by_source, subject.foldable.values(), strict=True)
        )
    if "fold_synthetic" in arrays:
        folds = arrays["fold_synthetic"]
        count = np.count_nonzero(arrays["role"] == "synthetic") if "role" in arrays else 0
        is_complete = count == len(arrays.get("curves", ())) * folds.size
        matches["fold_synthetic"] = bool(is_complete and np.isin(folds, held_out).all())
    if "environment_wrong" in arrays:
        matches["environment_wrong"] = len(arrays["environment_wrong"]) <= len(held_out)
    if spoiled := [f"'{name}'" for name, is_match in matches.items() if not is_match]:
        raise InputError(
            f"The rows of {subject.name} no longer match its {', '.join(spoiled)}. Write it again "
            "with `edm-train features`, and do not remove or reorder its rows."
        )


def _check_logits(path: Path, head: Head, arrays: Arrays) -> None:
    if not {"logits", "features"} <= arrays.keys():
        return
    step = max(len(arrays["logits"]) // LOGIT_ROWS, 1)
    features = arrays["features"][::step].astype(np.float64)
    logits = arrays["logits"][::step].astype(np.float64)
    stored = log_softmax(logits, axis=1)
    computed = log_softmax(head.logits(features), axis=1)
    # The file may have held rounded probabilities. Their logarithms can be far from the head's.
    if np.allclose(np.exp(logits), np.exp(computed), rtol=0, atol=PROBABILITY_TOLERANCE):
        return
    if np.abs(stored - computed).max() > LOGIT_TOLERANCE * np.abs(computed).max():
        raise InputError(
            f"In {path}, 'logits' are not what 'head_weight' and 'head_bias' make of "
            "'features'. Write them all from one model, or leave out the logits or the head."
        )

"""A features file's arrays as other tools write them, brought into the one form of `layout`.

Whatever is still malformed afterwards is left for `layout` to refuse.
"""

from pathlib import Path

import numpy as np

from edm_train.console import note
from edm_train.data.spelling import some
from edm_train.errors import InputError

Arrays = dict[str, np.ndarray]

NUMBERS = "features", "logits", "style", "head_weight", "head_bias"
SPLIT_WORDS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
NO_LABEL = -1
NO_LABEL_IDS = "", "-1", "-100", "nan"
"""−100 is torch's `ignore_index`."""
SUM_TOLERANCE = 0.02
"""Of a row of probabilities. It allows for half precision and for rounding."""


def normalise(path: Path, arrays: Arrays) -> None:
    """Rewrite `arrays` in place."""
    for name in {"domain", "label", "role", "split"} & arrays.keys():
        if arrays[name].shape[1:] == (1,):
            arrays[name] = arrays[name][:, 0]
    if "features" in arrays and set(arrays["features"].shape[2:]) == {1}:  # Pooled, but not flat.
        arrays["features"] = arrays["features"].reshape(arrays["features"].shape[:2])
    for name in {*NUMBERS} & arrays.keys():
        if arrays[name].dtype.kind in "fiub":
            # Half precision overflows in sums, and integers wrap around.
            wide = np.promote_types(arrays[name].dtype, np.float32).itemsize > 4
            arrays[name] = arrays[name].astype(np.float64 if wide else np.float32, copy=False)
    for name in {"domain", "classes", "role", "split"} & arrays.keys():
        arrays[name] = as_text(arrays[name])
    for name in {"role", "split"} & arrays.keys():
        words, place = np.unique(arrays[name], return_inverse=True)
        plain = [str(word).strip().lower() for word in words]
        arrays[name] = np.array([SPLIT_WORDS.get(word, word) for word in plain], str)[place]
    if "logits" in arrays and arrays["logits"].dtype.kind == "f" and arrays["logits"].size:
        arrays["logits"] = as_logits(path, arrays["logits"])
    if "head_weight" in arrays and "head_bias" in arrays:
        normalise_head(arrays)
    if "label" in arrays and arrays["label"].size:
        normalise_labels(path, arrays)


def as_text(ids: np.ndarray) -> np.ndarray:
    """Names as they are, and numbers without a needless decimal point."""
    if ids.dtype.kind == "S":
        return np.strings.decode(ids, errors="replace")
    if ids.dtype.kind == "f":
        values, place = np.unique(ids, return_inverse=True)
        return np.array([str(value).removesuffix(".0") for value in values], str)[place]
    return ids.astype(str) if ids.dtype.kind in "iub" else ids


def as_logits(path: Path, scores: np.ndarray) -> np.ndarray:
    """From logits or probabilities: of every class, or of the second of two."""
    in_unit_range = scores.min() >= 0 and scores.max() <= 1
    if scores.ndim == 1 or scores.shape[1:] == (1,):
        scores = np.column_stack([1 - scores if in_unit_range else 0 * scores, scores])
    if not (in_unit_range and scores.ndim == 2 and np.allclose(scores.sum(1), 1, 0, SUM_TOLERANCE)):
        return scores
    note(f"In {path}, 'logits' holds probabilities, so their logarithms are used.")
    # A zero was rounded down from less than any other value.
    return np.log(scores.clip(min=min(scores[scores > 0].min(), 1e-6)))


def normalise_head(arrays: Arrays) -> None:
    """As classes × width, from Keras's transpose or scikit-learn's one row for two classes."""
    weight, bias = arrays["head_weight"], np.atleast_1d(arrays["head_bias"])
    if weight.ndim == 2 and len(weight) != len(bias) == weight.shape[1]:
        weight = weight.T
    if bias.shape == (1,) and weight.size and weight.size == weight.shape[-1]:
        weight, bias = np.vstack([np.zeros_like(weight), weight]), np.pad(bias, (1, 0))
    arrays["head_weight"], arrays["head_bias"] = weight, bias


def normalise_labels(path: Path, arrays: Arrays) -> None:
    """As indices into `classes`, from any ids or from one-hot rows."""
    labels, count = arrays["label"], class_count(arrays)
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and labels.sum(1).max() <= 1:
        labels = np.where(labels.any(1), labels.argmax(1), NO_LABEL)
    is_fraction = labels.dtype.kind == "f" and np.nan_to_num(labels - labels.round()).any()
    if labels.ndim != 1 or is_fraction or labels.dtype.kind not in "fiubUS":
        return
    values, place = np.unique(labels, return_inverse=True)
    ids = as_text(values).tolist()
    names = arrays["classes"].ravel().tolist() if "classes" in arrays else []
    is_signs = ids == ["-1", "1"] and count in (None, 2)
    known = [id_ for id_ in ids if is_signs or id_ not in NO_LABEL_IDS]
    positions = [str(index) for index in range(len(known) if count is None else count)]
    is_text = labels.dtype.kind in "US"

    if set(known) <= set(positions) and not (is_text and set(known) <= set(names)):
        order = positions
    elif set(known) <= set(names):
        order = names
    elif count in (None, len(known)) and not (is_text and names):
        order = known
        arrays.setdefault("classes", np.array(known))
        if "logits" in arrays or "head_bias" in arrays or names:
            note(f"In {path}, the labels are taken to be in the classes' order: {some(known)}.")
    else:
        raise InputError(
            f"In {path}, 'label' holds {len(known)} ids ({some(known)}), which cannot be matched "
            f"to the classes. Number the {count} classes from 0, with −1 where there is none, or "
            "list their ids in order in the array 'classes'."
        )
    index = {id_: position for position, id_ in enumerate(order)}
    arrays["label"] = np.array([index.get(id_, NO_LABEL) for id_ in ids])[place]


def class_count(arrays: Arrays) -> int | None:
    shapes = (arrays[name].shape for name in ("logits", "head_bias", "classes") if name in arrays)
    return next((shape[-1] for shape in shapes if shape), None)

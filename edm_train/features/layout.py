"""The arrays of F.npz: read as other tools write them, brought into one form, and checked.

Synthetic rows come after the real ones, sorted by curve, repeat, domain, fold and image. `curves`
names the curves. `fold_sources` and `fold_synthetic` stack each repeat's `Folds`, whose numbers
count the real rows.
"""

import logging
import zipfile
from pathlib import Path

import numpy as np

from edm_train.base.errors import InputError
from edm_train.base.files import check_version
from edm_train.base.words import some

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

COLUMNS = "domain", "label", "unknown", "features", "style", "path", "digest"
"""The arrays that a file and a subject both have, with a row for each image."""
ROLE_AND_SPLIT = {
    "train": ("source", "train"),
    "val": ("source", "val"),
    "test": ("target", "test"),
    "taught": ("taught", "train"),
    "copy": ("seen", "train"),
}
"""A file says in two arrays what a table says in its column `use`."""
NUMBERS = "features", "logits", "style", "head_weight", "head_bias"
SPLIT_WORDS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
NO_LABEL = -1
NO_LABEL_IDS = "", "-1", "-100", "nan"
"""−100 is torch's `ignore_index`."""
SUM_TOLERANCE = 0.02
"""Of a row of probabilities. It allows for half precision and for rounding."""
FORMAT_VERSION = 2

# Each array's kinds of dtype once normalised, and its axes. Axes of one name have one length.
LAYOUT = {
    "features": ("f", ("rows", "width")),
    "domain": ("U", ("rows",)),
    "label": ("iu", ("rows",)),
    "logits": ("f", ("rows", "classes")),
    "style": ("f", ("rows", "statistics")),
    "role": ("U", ("rows",)),
    "split": ("U", ("rows",)),
    "unknown": ("b", ("rows",)),
    "path": ("U", ("rows",)),
    "digest": ("U", ("rows",)),
    "classes": ("U", ("classes",)),
    "head_weight": ("f", ("classes", "width")),
    "head_bias": ("f", ("classes",)),
    "head_penalty": ("fi", ()),
    "head_temperature": ("fi", ()),
    "frozen": ("b", ()),
    "balance": ("b", ()),
    "open_setting": ("b", ()),
    "open_set": ("b", ()),
    "open_targets": ("U", ("open targets",)),
    "caveats": ("U", ("caveats",)),
    "compared": ("iu", ()),
    "design": ("U", ()),
    "population": ("U", ()),
    "trained": ("U", ()),
    "curves": ("U", ("curves",)),
    "fold_sources": ("iu", ("repeats", "sources", "folds", "images")),
    "fold_synthetic": ("iu", ("repeats", "synthetic domains", "folds", "images")),
    "environment_wrong": ("b", ("held-out images",)),
    "tail_styles": ("f", ("styles", "statistics")),
    "tail_wrong": ("b", ("styles", "tail images")),
    "tail_loss": ("f", ("styles",)),
}
ENSEMBLE_LAYOUT = LAYOUT | {
    "head_weight": ("f", ("members", "classes", "member's width")),
    "head_bias": ("f", ("members", "classes")),
}
WORDS = {
    "role": ("source", "target", "taught", "seen", "synthetic"),
    "split": ("train", "val", "test"),
}


def read_arrays(path: Path) -> Arrays:
    """The file's arrays, once they are known to fit together. Runs no stored code."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a complete .npz archive")
            file.seek(0)
            with np.load(file) as stored:
                arrays = {name: stored[name] for name in {*LAYOUT, "format_version"} & {*stored}}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Write it with "
            "`edm-train features` or numpy.savez, with names as strings and not as objects."
        ) from error
    if "format_version" in arrays:
        check_version(path, {"format_version": arrays.pop("format_version")}, FORMAT_VERSION)
    if "domain" not in arrays or not {"features", "logits"} & arrays.keys():
        raise InputError(
            f"{path} has no array '{'features' if 'domain' in arrays else 'domain'}'. It needs "
            "'domain' (n names), and 'features' (n × d) or, for a forecast, 'logits' (n × classes)."
        )
    normalise(path, arrays)
    check_shapes(path, arrays)
    check_values(path, arrays)
    return arrays


def check_shapes(path: Path, arrays: Arrays) -> None:
    is_ensemble = "head_weight" in arrays and arrays["head_weight"].ndim == 3
    lengths: dict[str, int] = {}
    for name, (kinds, axes) in (ENSEMBLE_LAYOUT if is_ensemble else LAYOUT).items():
        if name not in arrays:
            continue
        array = arrays[name]
        if array.dtype.kind not in kinds:
            wanted = {"f": "numbers", "i": "integers", "U": "strings", "b": "booleans"}[kinds[0]]
            raise InputError(f"In {path}, '{name}' holds {array.dtype}. Store it as {wanted}.")
        # The first array that has an axis decides its length.
        found = zip(axes, array.shape, strict=False)
        expected = tuple(lengths.setdefault(axis, length) for axis, length in found)
        if array.ndim != len(axes) or array.shape != expected or not array.size:
            wanted = " × ".join(f"{lengths.get(axis) or 'some'} {axis}" for axis in axes)
            raise InputError(
                f"In {path}, '{name}' has shape {array.shape}, but must be "
                f"{wanted or 'one value'}. Write every array from the same model and rows."
            )
    span = lengths.get("members", 0) * lengths.get("member's width", 0)
    if is_ensemble and span != lengths.get("width", span):
        raise InputError(f"In {path}, the members of 'head_weight' do not span the 'features'.")
    if lengths.get("statistics", 0) % 2:
        raise InputError(f"In {path}, a row of 'style' must be C means and then C deviations.")


def check_values(path: Path, arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            first = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(
                f"In {path}, '{name}' holds NaN or infinity, first in row {first}. "
                "Check that the model has not diverged, and write the file again."
            )
        if name not in WORDS:
            continue
        if others := set(np.unique(array).tolist()) - set(WORDS[name]):
            raise InputError(
                f"In {path}, '{name}' holds '{min(others)}'. Use {', '.join(WORDS[name])}."
            )
    for name in ("style", "tail_styles"):
        if name not in arrays:
            continue
        _, deviations = np.split(arrays[name], 2, axis=1)
        if (deviations < 0).any():
            raise InputError(
                f"In {path}, '{name}' holds a negative deviation. A row must be C means and then "
                "C standard deviations."
            )


def normalise(path: Path, arrays: Arrays) -> None:
    """Rewrite `arrays` in place. What is still malformed is left for the checks to refuse."""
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
    are_probabilities = (
        in_unit_range
        and scores.ndim == 2
        and np.allclose(scores.sum(axis=1), 1, rtol=0, atol=SUM_TOLERANCE)
    )
    if not are_probabilities:
        return scores
    log.info(f"In {path}, 'logits' holds probabilities, so their logarithms are used.")
    # Zero has no logarithm. It was rounded down, so it gets a value no larger than any other.
    floor = min(scores[scores > 0].min(), 1e-6)
    return np.log(scores.clip(min=floor))


def normalise_head(arrays: Arrays) -> None:
    """As classes × width, from Keras's transpose or scikit-learn's one row for two classes."""
    weight = arrays["head_weight"]
    bias = np.atleast_1d(arrays["head_bias"])
    if weight.ndim == 2 and len(weight) != len(bias) == weight.shape[1]:
        weight = weight.T
    if bias.shape == (1,) and weight.size and weight.size == weight.shape[-1]:
        # That row scores the second class against the first, whose logit is then zero.
        weight = np.vstack([np.zeros_like(weight), weight])
        bias = np.pad(bias, (1, 0))
    arrays["head_weight"] = weight
    arrays["head_bias"] = bias


def normalise_labels(path: Path, arrays: Arrays) -> None:
    """As indices into `classes`, from any ids or from one-hot rows."""
    labels = arrays["label"]
    count = class_count(arrays)
    is_one_hot = labels.ndim == 2 and np.isin(labels, (0, 1)).all() and labels.sum(1).max() <= 1
    if is_one_hot:
        labels = np.where(labels.any(1), labels.argmax(1), NO_LABEL)
    is_fraction = labels.dtype.kind == "f" and np.nan_to_num(labels - labels.round()).any()
    if labels.ndim != 1 or is_fraction or labels.dtype.kind not in "fiubUS":
        return
    values, place = np.unique(labels, return_inverse=True)
    ids = as_text(values).tolist()
    names = arrays["classes"].ravel().tolist() if "classes" in arrays else []
    is_signs = ids == ["-1", "1"] and count in (None, 2)  # Then −1 is a class, and not "no label".
    known = [id_ for id_ in ids if is_signs or id_ not in NO_LABEL_IDS]
    positions = [str(index) for index in range(len(known) if count is None else count)]
    is_text = labels.dtype.kind in "US"

    are_positions = set(known) <= set(positions)
    are_names = set(known) <= set(names)
    if are_positions and not (is_text and are_names):
        order = positions
    elif are_names:
        order = names
    elif count in (None, len(known)) and not (is_text and names):
        order = known
        arrays.setdefault("classes", np.array(known))
        if "logits" in arrays or "head_bias" in arrays or names:
            log.info(f"In {path}, the labels are taken to be in the classes' order: {some(known)}.")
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

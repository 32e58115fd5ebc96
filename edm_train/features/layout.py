"""F.npz: a subject as plain arrays. It needs `domain`, and `features` or `logits`.

Per row: features, domain, label, logits, style, role, split. Once: classes, head_weight,
head_bias, open_set, open_targets, caveats, compared, design and the arrays of `Trials`. Rows whose
role is synthetic are in the order curve, repeat, domain, fold, image; `curves` names the first, and
`fold_sources` and `fold_synthetic` stack each repeat's `Folds`, as numbers among the real rows.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edm_train.errors import InputError
from edm_train.features.normalise import normalise
from edm_train.files import check_version

FORMAT_VERSION = 1

# Each array's kinds of dtype once normalised, and its axes. Axes of one name have one length.
LAYOUT = {
    "features": ("f", ("rows", "width")),
    "domain": ("U", ("rows",)),
    "label": ("iu", ("rows",)),
    "logits": ("f", ("rows", "classes")),
    "style": ("f", ("rows", "statistics")),
    "role": ("U", ("rows",)),
    "split": ("U", ("rows",)),
    "classes": ("U", ("classes",)),
    "head_weight": ("f", ("classes", "width")),
    "head_bias": ("f", ("classes",)),
    "open_set": ("b", ()),
    "open_targets": ("U", ("open targets",)),
    "caveats": ("U", ("caveats",)),
    "compared": ("iu", ()),
    "design": ("U", ()),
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
WORDS = {"role": ("source", "target", "synthetic"), "split": ("train", "val", "test")}


def read_arrays(path: Path) -> dict[str, np.ndarray]:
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


def check_shapes(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    is_ensemble = "head_weight" in arrays and arrays["head_weight"].ndim == 3
    lengths: dict[str, int] = {}
    for name, (kinds, axes) in (ENSEMBLE_LAYOUT if is_ensemble else LAYOUT).items():
        if (array := arrays.get(name)) is None:
            continue
        if array.dtype.kind not in kinds:
            wanted = {"f": "numbers", "i": "integers", "U": "strings", "b": "booleans"}[kinds[0]]
            raise InputError(f"In {path}, '{name}' holds {array.dtype}. Store it as {wanted}.")
        expected = tuple(lengths.setdefault(*pair) for pair in zip(axes, array.shape, strict=False))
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


def check_values(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            first = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(
                f"In {path}, '{name}' holds NaN or infinity, first in row {first}. "
                "Check that the model has not diverged, and write the file again."
            )
        if name in WORDS and (others := set(np.unique(array).tolist()) - set(WORDS[name])):
            raise InputError(
                f"In {path}, '{name}' holds '{min(others)}'. Use {', '.join(WORDS[name])}."
            )
    for name in ("style", "tail_styles"):
        if name in arrays and (np.split(arrays[name], 2, axis=1)[1] < 0).any():
            raise InputError(
                f"In {path}, '{name}' holds a negative deviation. A row must be C means and then "
                "C standard deviations."
            )

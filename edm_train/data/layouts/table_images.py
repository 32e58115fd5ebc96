"""From what a table calls an image to its file: by its path, or else by its name or id."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from edm_train.data.decode import is_image_name
from edm_train.data.layouts.source import Source
from edm_train.data.spelling import plain, some
from edm_train.data.table import without_zeros
from edm_train.data.trees import Tree
from edm_train.errors import InputError


class NoImagesError(InputError):
    """The table does not describe the images at hand."""


def locate_images(source: Source, table: str, written: Sequence[str]) -> list[str]:
    """Each image's path in the tree. One that is not found keeps a path, and fails when read."""
    folder, written = posixpath.dirname(table), [name.replace("\\", "/") for name in written]
    paths = [_composed(source.tree, posixpath.normpath(posixpath.join(folder, n))) for n in written]
    # If any path is right, a namesake elsewhere must not stand in for a missing image.
    if any(_exists(source.tree, path) for path in paths):
        return paths
    images = _by_name(source.images)
    found = [_best(images.get(_key(posixpath.basename(n)), []), n, table) for n in written]
    if not any(found):
        raise NoImagesError(
            f"None of the images in {source.tree.root / table} exists, such as "
            f"{source.tree.root / paths[0]}. Paths must be absolute, or relative to the manifest's "
            "folder. If another column names the images, give --path-column."
        )
    return [own or path for own, path in zip(found, paths, strict=True)]


def _key(name: str) -> str:
    return without_zeros(unicodedata.normalize("NFC", name))


def _by_name(images: Sequence[str]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for path in images:
        name = posixpath.basename(path)
        for key in {_key(name), _key(name.rpartition(".")[0])}:
            paths[key].append(path)
    return paths


def _best(namesakes: list[str], written: str, table: str) -> str | None:
    """The one in the folder that was written. Kaggle's train.csv means train/ or train_images/."""
    folder = posixpath.dirname(posixpath.normpath(written))
    paths = [p for p in namesakes if f"/{posixpath.dirname(p)}".endswith(folder and f"/{folder}")]
    beside, _, name = table.rpartition("/")
    word = plain(name.partition(".")[0].replace("-", "_").partition("_")[0])
    for is_likelier in (
        lambda path: path.startswith(beside and f"{beside}/"),
        lambda path: word in plain(posixpath.dirname(path.removeprefix(beside))),
        lambda path: written.endswith(posixpath.basename(path).rpartition(".")[0]),
    ):
        paths = list(filter(is_likelier, paths)) or paths
    if len(paths) > 1:
        ending = "" if is_image_name(written) else ".png"
        raise InputError(
            f"'{written}' in {table} could be {some(paths, separator=' or ')}. Say which with a "
            f"pattern, as in --path-column 'images/{{COLUMN}}{ending}'."
        )
    return paths[0] if paths else None


def _composed(tree: Tree, path: str) -> str:
    """macOS stores an accented letter as two characters, and other systems as one."""
    if path.isascii():
        return path
    forms = path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
    return next((form for form in forms if _exists(tree, form)), path)


def _exists(tree: Tree, path: str) -> bool:
    try:
        tree.size(path)
    except OSError:
        return False
    return True

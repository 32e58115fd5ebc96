"""The many ways in which one domain, class or split gets written."""

import re
import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

from edm_train.base.errors import InputError
from edm_train.base.words import some

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Spaces, underscores and hyphens after a letter, or between a digit and a letter. Others are kept,
# so that "-1" and "1_2" stay apart from "1" and "12".
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+|(?<=\d)[\s_-]+(?=[^\W\d_])")
# A hyphen that joins no two words, as in "AB-", "ER- PR+" and "at -5".
_SIGN = re.compile(r"(?<=[^\W_])-(?![^\W_])|-$|(?<=[\s_])-(?=\d)")


def plain(name: str) -> str:
    """What `Real World`, `real_world` and `RealWorld` have in common. `AB-` is not `AB`."""
    name = re.sub("[−–]", "-", _folded(name)).removesuffix(".")
    return _SEPARATORS.sub("", _SIGN.sub("−", name))


def unsigned(name: str) -> str:
    """`plain`, with signs dropped. Random streams are seeded by it, so it must never change."""
    return _SEPARATORS.sub("", _folded(name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", printable(name).strip()).casefold()


def is_pattern(word: str) -> bool:
    return any(mark in word for mark in "*?[")


def matching(pattern: str, domains: Collection[str]) -> list[str]:
    """The domains that a shell pattern such as `w01*` matches, in either case."""
    if found := [name for name in domains if fnmatchcase(_folded(name), _folded(pattern))]:
        return found
    raise InputError(f"The pattern '{pattern}' matches none of the domains: {some(domains)}.")


def split_named(name: str) -> str | None:
    """The split that `name` stands for: "train", "val" or "test"."""
    return SPLITS.get(plain(name))


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8 would break every table and JSON file."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")

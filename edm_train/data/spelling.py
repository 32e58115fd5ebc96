"""The many ways in which one domain, class or split gets written."""

import re
import unicodedata

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Not at the start or between digits, where "-1" and "1_2" must stay apart from "1" and "12".
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+|(?<=\d)[\s_-]+(?=[^\W\d_])")


def plain(name: str) -> str:
    """What `Real World`, `real_world` and `RealWorld` have in common."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFC", name.strip()).casefold())


def split_named(name: str) -> str | None:
    """The split that `name` stands for: "train", "val" or "test"."""
    return SPLITS.get(plain(name))

"""Files on disk as the layouts see them: names by folder, and the bytes behind a name."""

import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from edm_train.console import progress
from edm_train.errors import InputError
from edm_train.text import check_text_size, decode_text

MAX_FILE_BYTES = 1_000_000_000
SYSTEM_NAMES = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "lost+found",
    "Thumbs.db",
    "desktop.ini",
}


@dataclass
class Listing:
    """Paths use `/` and are relative to the tree's root, which is "". Nothing is hidden."""

    files: dict[str, list[str]] = field(default_factory=dict)
    """The names of the files in each folder."""
    problems: list[str] = field(default_factory=list)

    def paths(self, suffixes: tuple[str, ...]) -> list[str]:
        return sorted(
            join(folder, name)
            for folder, names in self.files.items()
            for name in names
            if name.lower().endswith(suffixes)
        )


class Reader(Protocol):
    def read(self, path: str) -> bytes: ...

    def version(self, path: str) -> str:
        """Changes whenever the file does."""


class Tree(Reader, Protocol):
    @property
    def root(self) -> Path: ...

    def scan(self) -> Listing: ...

    def size(self, path: str) -> int:
        """Raises OSError if there is no such file."""


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_NAMES


def text_bytes(tree: Tree, path: str) -> bytes:
    try:
        check_text_size(tree.size(path), str(tree.root / path))
        return tree.read(path)
    except OSError as error:
        raise InputError(
            f"Cannot read {tree.root / path}: {error.strerror or error}. Restore it from a copy."
        ) from error


def text_of(tree: Tree, path: str, encoding: str | None) -> str:
    remedy = "save it as UTF-8, or name its --encoding to `fit` and `check`"
    return decode_text(text_bytes(tree, path), str(tree.root / path), encoding, remedy)


def file_version(path: str | Path) -> str:
    """Includes the inode's change time, which `cp -p` and `rsync` cannot set back."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path objects would double the time of a large scan)
    except OSError:
        return f"{path} missing"
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"{size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for one file")


@dataclass(frozen=True)
class Folder:
    root: Path

    def scan(self) -> Listing:
        listing = Listing()
        with progress("Listing files", None) as advance:
            for folder, names in self._walk("", (), listing.problems):
                listing.files[folder] = names
                advance(len(names))
        return listing

    def _walk(
        self, folder: str, above: tuple[Path, ...], problems: list[str]
    ) -> Iterator[tuple[str, list[str]]]:
        """Follows links, since data sets are often put together from them."""
        real = (self.root / folder).resolve()
        if any(parent.is_relative_to(real) for parent in above):
            problems.append(f"Left out {folder}, a link to a folder above itself.")
            return
        try:
            with os.scandir(real) as found:
                entries = [entry for entry in found if not is_hidden(entry.name)]
        except OSError as error:
            raise InputError(
                f"Cannot list {self.root / folder}: {error.strerror}. "
                "Make it readable, or move it out of the data."
            ) from error
        folders = {entry.name for entry in entries if _is_folder(entry)}
        yield folder, [entry.name for entry in entries if entry.name not in folders]
        for name in sorted(folders):
            yield from self._walk(join(folder, name), (*above, real), problems)

    def _full(self, path: str) -> str:
        if sys.getfilesystemencoding() == "ascii":  # The C locale could not spell other names.
            path = os.fsdecode(path.encode(errors="surrogateescape"))
        return os.path.join(self.root, path)  # noqa: PTH118 (as in file_version)

    def size(self, path: str) -> int:
        status = os.stat(self._full(path))  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            raise OSError("not a regular file")
        return status.st_size

    def read(self, path: str) -> bytes:
        check_file_size(self.size(path))
        with open(self._full(path), "rb") as file:  # noqa: PTH123
            return file.read()

    def version(self, path: str) -> str:
        return file_version(self._full(path))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False

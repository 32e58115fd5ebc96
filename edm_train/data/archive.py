"""A zip as a Tree, and the limit on how far any archive may expand."""

import os
import threading
import zipfile
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from edm_train.console import track
from edm_train.data.trees import Listing, check_file_size, is_hidden
from edm_train.errors import InputError

MAX_EXPANSION = 100
# Small archives of plain drawings do compress a hundredfold.
FREE_EXPANSION_BYTES = 250_000_000


def check_expansion(archive: Path, expanded: int) -> None:
    size = archive.stat().st_size
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * size):
        raise InputError(
            f"{archive} would expand from {size:,} to {expanded:,} bytes, over the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and pass the folder."
        )


class Zip:
    """Read in place. Nothing is unpacked, so no entry can land anywhere."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock, self._process = threading.Lock(), os.getpid()
        try:
            self._archive = zipfile.ZipFile(root)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(
                f"{root} is not a complete zip archive ({error}). A refused download often "
                "leaves a web page or half a file: fetch it again."
            ) from error
        self._entries = {self._path_of(entry): entry for entry in self._archive.infolist()}
        check_expansion(root, sum(entry.file_size for entry in self._archive.infolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Zip, (self.root,)

    def _path_of(self, entry: zipfile.ZipInfo) -> str:
        name = entry.filename.replace("\\", "/")
        if not entry.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 without setting the flag for it.
                name = name.encode("cp437").decode()
        parts = name.split("/")
        if ".." in parts or PureWindowsPath(name[:3]).anchor:
            raise InputError(
                f"{self.root} has an entry that points outside the archive: {name}. "
                "Get the data from a source that you trust."
            )
        if entry.flag_bits & 0x1:
            raise InputError(f"{self.root} needs a password. Unpack it and pass the folder.")
        return "/".join(part for part in parts if part != ".")

    def scan(self) -> Listing:
        listing = Listing({"": []})
        for path in track(self._entries, "Listing files", len(self._entries)):
            if not any(map(is_hidden, path.split("/"))):
                folder, _, name = path.rpartition("/")
                listing.files.setdefault(folder, []).extend([name] if name else [])
        return listing

    def size(self, path: str) -> int:
        if path not in self._entries:
            raise FileNotFoundError("not in the archive")
        return self._entries[path].file_size

    def read(self, path: str) -> bytes:
        size = self.size(path)
        check_file_size(size)
        try:
            with self._lock:
                if self._process != os.getpid():  # A forked loader would share our file position.
                    self._archive, self._process = zipfile.ZipFile(self.root), os.getpid()
                with self._archive.open(self._entries[path]) as file:
                    return file.read(size)  # Not to the end: an entry may lie about its size.
        except Exception as error:  # Each compression method has its own error type.
            raise OSError(f"damaged in the archive ({error})") from error

    def version(self, path: str) -> str:
        entry = self._entries.get(path)
        return f"{path} {entry.file_size} {entry.CRC}" if entry else f"{path} missing"

"""Folders and zips as the layouts see them: names by folder, and the bytes behind a name."""

import hashlib
import os
import re
import stat
import sys
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from edm_train.base.console import track
from edm_train.base.errors import InputError
from edm_train.base.text import EAST_ASIAN, decode_text
from edm_train.base.words import some
from edm_train.data.images.decode import is_image_name
from edm_train.data.spelling import plain, printable

MAX_FILE_BYTES = 1_000_000_000
"""A file is read into memory whole, so a larger one is refused. Set by hand."""
MAX_EXPANSION = 100
"""An archive that unpacks to more times its size is taken for a zip bomb. Set by hand."""
FREE_EXPANSION_BYTES = 250_000_000
"""Any archive may unpack to this much: small ones of plain drawings do compress a hundredfold."""
HIDDEN = re.compile(
    r"(^|/)(\.|~\$.*\.xls[xm]$|"  # Excel keeps such a file beside an open workbook.
    r"(__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|lost\+found|Thumbs\.db|desktop\.ini)(/|$))"
)
ZIP_CODE_PAGES = "cp437", "cp850", "cp852", "cp866", *EAST_ASIAN
# Bits of a zip entry's flags.
ENCRYPTED = 0x1
NAMED_IN_UTF8 = 0x800
# How Label Studio names a file that was uploaded to it, and one that it serves from elsewhere.
UPLOADED = re.compile(r".*\bupload/\d+/[0-9a-f]{8}-|^[0-9a-f]{8}-")
SERVED = re.compile(r".*/local-files/\?d=(.*)|\w+://([^?]*).*")


@dataclass
class Listing:
    """Paths use `/` and are relative to the tree's root, which is "".

    Hidden files and the operating system's own are left out.
    """

    files: dict[str, list[str]] = field(default_factory=dict)
    """The names of the files in each folder."""
    problems: list[str] = field(default_factory=list)

    def paths(self, suffixes: tuple[str, ...]) -> list[str]:
        paths = (join(folder, name) for folder, names in self.files.items() for name in names)
        return sorted(path for path in paths if path.lower().endswith(suffixes))


class InMemory(dict[str, bytes]):
    def read(self, path: str) -> bytes:
        return self[path]

    def version(self, path: str) -> str:
        return hashlib.sha256(self[path]).hexdigest()


@dataclass(frozen=True)
class Folder:
    root: Path

    def scan(self) -> Listing:
        listing = Listing()
        listing.files.update(track(self._walk("", (), listing.problems), "Listing folders", None))
        return listing

    def _walk(
        self, folder: str, above: tuple[Path, ...], problems: list[str]
    ) -> Iterator[tuple[str, list[str]]]:
        """Follows links, since data sets are often put together from them."""
        real = (self.root / folder).resolve()
        if any(parent.is_relative_to(real) for parent in above):
            problems.append(f"Left out {folder}, a link to a folder above itself.")
            return
        _, folders, files = next(os.walk(real, onerror=_cannot_list))
        files = [name for name in files if not HIDDEN.match(name)]
        # A broken link to a folder is listed as a file. One to an image fails when it is read.
        for name in files:
            if not is_image_name(name) and _is_broken_link(real / name):
                problems.append(f"Left out {join(folder, name)}, a link that leads nowhere.")
        yield folder, files
        for name in sorted(name for name in folders if not HIDDEN.match(name)):
            yield from self._walk(join(folder, name), (*above, real), problems)

    def _full(self, path: str) -> Path:
        if sys.getfilesystemencoding() == "ascii":  # The C locale could not spell other names.
            path = os.fsdecode(path.encode(errors="surrogateescape"))
        return self.root / path

    def has(self, path: str) -> bool:
        return os.path.isfile(self._full(path))  # noqa: PTH113 (pathlib raises for a long name)

    def read(self, path: str) -> bytes:
        status = self._full(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("not a regular file")
        _check_size(status.st_size)
        return self._full(path).read_bytes()

    def head(self, path: str, count: int) -> bytes:
        """Its first bytes, or none if it cannot be read."""
        with suppress(OSError):
            if self.has(path):
                with self._full(path).open("rb") as file:
                    return file.read(count)
        return b""

    def version(self, path: str) -> str:
        """Includes the inode's change time, which `cp -p` and `rsync` cannot set back."""
        full = self._full(path)
        try:
            status = full.stat()
        except OSError:
            return f"{path} missing"
        return f"{full} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Zip:
    """Read in place. Nothing is unpacked, so no entry can land anywhere."""

    def __init__(self, root: Path, encoding: str | None = None) -> None:
        self.root = root
        try:
            self._archive = zipfile.ZipFile(root)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(
                f"{root} is not a complete zip archive ({error}). A refused download often "
                "leaves a web page or half a file: fetch it again."
            ) from error
        entries = self._archive.infolist()
        if any(entry.flag_bits & ENCRYPTED for entry in entries):
            raise InputError(f"{root} needs a password. Unpack it and pass the folder.")
        check_expansion(root, sum(entry.file_size for entry in entries))
        # Without the flag, zipfile assumes cp437. Windows uses its own code page, and macOS UTF-8.
        names = (e.filename for e in entries if not e.flag_bits & NAMED_IN_UTF8)
        parts = sorted({part for name in names for part in name.split("/") if not part.isascii()})
        encoded = "/".join(parts).encode("cp437")
        text = decode_text(encoded, f"The list of files in {root}", encoding, ZIP_CODE_PAGES)
        decoded = dict(zip(parts, text.split("/"), strict=False))
        paths = [self._path(entry, decoded) for entry in entries]
        self._entries = dict(zip(paths, entries, strict=True))
        self._shadowed = [
            path
            for path, entry in zip(paths, entries, strict=True)
            if entry.CRC != self._entries[path].CRC
        ]

    def _path(self, entry: zipfile.ZipInfo, decoded: dict[str, str]) -> str:
        parts = entry.filename.split("/")
        name = "/".join(decoded.get(part, part) for part in parts).replace("\\", "/")
        if ".." in name.split("/") or PureWindowsPath(name[:3]).anchor:
            raise InputError(
                f"{self.root} has an entry that points outside the archive: {name}. "
                "Get the data from a source that you trust."
            )
        return "/".join(part for part in name.split("/") if part != ".")

    def scan(self) -> Listing:
        listing = Listing({"": []})
        for path in self._entries:
            if not HIDDEN.search(path):
                folder, _, name = path.rpartition("/")
                names = listing.files.setdefault(folder, [])
                if name:  # A folder's entry ends with a slash.
                    names.append(name)
        if self._shadowed:
            listing.problems.append(
                f"The zip holds different files of one name, and the last is read: "
                f"{some(self._shadowed)}."
            )
        return listing

    def has(self, path: str) -> bool:
        return path in self._entries

    def read(self, path: str) -> bytes:
        entry = self._entries.get(path)
        if not entry:
            raise FileNotFoundError("not in the archive")
        _check_size(entry.file_size)
        try:
            with self._archive.open(entry) as file:
                return file.read(entry.file_size)  # Not to the end: it may lie about its size.
        except Exception as error:  # Each compression method has its own error type.
            raise OSError(f"damaged in the archive ({error})") from error

    def head(self, path: str, count: int) -> bytes:
        with suppress(OSError):
            return self.read(path)[:count]
        return b""

    def version(self, path: str) -> str:
        entry = self._entries.get(path)
        return f"{path} {entry.file_size} {entry.CRC}" if entry else f"{path} missing"


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not os.path.exists(path)  # noqa: PTH110 (it never raises)


def _cannot_list(error: OSError) -> None:
    raise InputError(
        f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it elsewhere."
    ) from error


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"{size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for one file")


def check_expansion(archive: Path, expanded: int) -> None:
    size = archive.stat().st_size
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * size):
        raise InputError(
            f"{archive} would expand from {size:,} to {expanded:,} bytes, over the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and pass the folder."
        )


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class Finder:
    """Finds the image that a list or table means, though it was written on another machine.

    It looks in the folders whose paths end most like the written one, and nowhere else, so that
    a namesake cannot stand in for a missing image.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in paths:
            folders = folders_of(path)
            for start in range(len(folders) + 1):
                self._by_ending[folders[start:]].append(path)
        self._indexed = cache(self._index)

    def __call__(self, written: str, within: str = "") -> tuple[list[str], int]:
        """The paths that fit best, and how many of their innermost folders agree with it.

        `within` names a folder that they must lie under, if any of the folders searched does.
        """
        written = _as_path(written)
        name = written.rpartition("/")[2]
        folders = folders_of(written)
        # The longest run of its innermost folders that some image lies in.
        endings = (folders[start:] for start in range(len(folders)))
        ending = next((ending for ending in endings if ending in self._by_ending), ())
        # From the strictest way of comparing file names to the loosest.
        spellings: list[Callable[[str], str]] = [composed, _caseless, _stem]
        if name.isdecimal():
            spellings.append(_as_id)
        tries = [(ending, name, spelling) for spelling in spellings]
        if UPLOADED.match(written):
            tries.append(((), unquote(UPLOADED.sub("", written, 1)), _as_uploaded))
        for ending, name, spelling in tries:
            if paths := self._indexed(ending, within, spelling).get(spelling(name)):
                return narrowed(paths, lambda path: f"/{path}".endswith(f"/{written}")), len(ending)
        return [], 0

    def _index(
        self, ending: tuple[str, ...], within: str, spelling: Callable[[str], str]
    ) -> dict[str, list[str]]:
        index = defaultdict(list)
        folder = plain(within)
        for path in narrowed(self._by_ending[ending], lambda path: folder in folders_of(path)):
            index[spelling(path.rpartition("/")[2])].append(path)
        return index


def narrowed(paths: list[str], *preferences: Callable[[str], object]) -> list[str]:
    """Those that meet each preference in turn, unless none does."""
    for is_preferred in preferences:
        paths = list(filter(is_preferred, paths)) or paths
    return paths


def folders_of(path: str) -> tuple[str, ...]:
    return _plain_parts(_as_path(path).rpartition("/")[0])


def _as_path(written: str) -> str:
    served = SERVED.fullmatch(written)
    if served:
        written = unquote(served[1] or served[2] or "")
    return written.replace("\\", "/")


@lru_cache(maxsize=4096)
def _plain_parts(folder: str) -> tuple[str, ...]:
    return tuple(plain(part) for part in folder.split("/") if part not in ("", ".", ".."))


def composed(name: str) -> str:
    """macOS stores an accented letter as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", printable(name))


def _caseless(name: str) -> str:
    return composed(name).casefold()


def _stem(name: str) -> str:
    """For an id, or a copy that was converted to another format."""
    return _caseless(name.rpartition(".")[0] if is_image_name(name) else name)


def _as_id(name: str) -> str:
    """A spreadsheet saves 007 as 7."""
    return re.sub(r"^0+(?=\d+$)", "", _stem(name))


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", _caseless(name).replace(" ", "_"))

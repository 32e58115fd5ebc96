"""Checking where a command will write, before it does its work."""

from pathlib import Path
from tempfile import TemporaryFile

from edm_train.errors import InputError


def check_destination(folder: Path | None, *names: str) -> None:
    """Refuse a folder that cannot be made or written to, or that cannot take these files."""
    if folder is None:
        return
    try:
        nearest = next(p for p in (folder, *folder.parents) if p.exists() or p.is_symlink())
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Change --out.") from error
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"Cannot write {folder / name}, which is a folder. Change --out.")

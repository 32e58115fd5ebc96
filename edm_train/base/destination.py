"""Checking where a command will write, before it does its work."""

from pathlib import Path
from tempfile import TemporaryFile

from edm_train.base.errors import InputError

RUN_FILES = "config.json", "result.json", "metrics.jsonl", "referral.json"


def check_destination(folder: Path | None, *names: str) -> None:
    """Refuse a folder that cannot be made or written to, or that cannot take these files."""
    if folder is None:
        return
    try:
        nearest = next(p for p in (folder, *folder.parents) if p.exists() or p.is_symlink())
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Change `out`.") from error
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"Cannot write {folder / name}, which is a folder. Change `out`.")


def check_output(out: Path) -> None:
    """Refuse a file that cannot be written, or that is part of a run."""
    check_destination(out.parent, out.name)
    is_in_run = (out.parent / "best.safetensors").exists()
    is_run_file = is_in_run and (out.name in RUN_FILES or out.suffix in (".npz", ".parquet"))
    if out.exists() and (is_run_file or out.suffix == ".safetensors"):
        raise InputError(f"Writing {out} would destroy part of a run. Change `out`.")

"""`edm-train download`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.console import note, say, warn
from edm_train.data.benchmarks import DOWNLOADABLE
from edm_train.data.discover import open_catalog
from edm_train.data.download import download as download_mirror
from edm_train.data.spelling import counted, plain
from edm_train.errors import InputError, unknown


def download(
    name: str, /, out: Path | None = None, endpoint: str | None = None, json: bool = False
) -> None:
    """Fetch a benchmark from its Hugging Face mirror. Run again, it resumes.

    Args:
        name: pacs, office_home or domainnet.
        out: The folder to create. By default it is in the cache, where `--data NAME` finds it.
        endpoint: The hub's address. By default $HF_ENDPOINT, or https://huggingface.co.
        json: Print one JSON object instead.
    """
    benchmark = {plain(key): value for key, value in DOWNLOADABLE.items()}.get(plain(name))
    if benchmark is None or benchmark.mirror is None:
        raise unknown("benchmark", name, DOWNLOADABLE)
    folder = (out or benchmark.folder).expanduser().resolve()
    note(f"{benchmark.title} ({benchmark.mirror.size / 1e9:.1f} GB), {benchmark.home}")
    note(f"Terms: {benchmark.terms}")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        download_mirror(benchmark.mirror, folder, endpoint)
    elif not _holds(folder, benchmark.name):
        raise InputError(
            f"{folder} exists, but is not {benchmark.title}. Remove it, or name a new folder "
            "with --out."
        )
    catalog = open_catalog(folder)
    for problem in catalog.problems:
        warn(problem)
    if json:
        keys = {"folder": folder, "terms": benchmark.terms, "classes": catalog.classes}
        print_json(keys | {"domains": catalog.counts(), "problems": catalog.problems})
        return
    say(f"{benchmark.title} is in {folder}: {counted(len(catalog), 'image')}.")
    say(f"Use it with --data {shlex.quote(str(folder)) if out else benchmark.name}")


def _holds(folder: Path, name: str) -> bool:
    try:
        return open_catalog(folder).benchmark == name
    except InputError:
        return False


def main(argv: Sequence[str] | None = None) -> None:
    run(download, "edm-train download", argv)

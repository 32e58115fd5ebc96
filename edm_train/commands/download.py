"""`edm-train download`."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.console import note, say, warn
from edm_train.data import writers
from edm_train.data.benchmarks import DOWNLOADABLE
from edm_train.data.discover import download_folder, open_catalog
from edm_train.data.download import download as download_mirror
from edm_train.data.spelling import counted, plain
from edm_train.errors import InputError, unknown


def download(
    name: str, /, out: Path | None = None, endpoint: str | None = None, json: bool = False
) -> None:
    """Fetch a benchmark from its mirror. Run again, it resumes.

    Args:
        name: pacs, office_home, domainnet, or writers: MNIST with each writer as a domain.
        out: The folder to create. By default it is in the cache, where `--data NAME` finds it.
        endpoint: The hub's address. By default $HF_ENDPOINT, or https://huggingface.co. For
            writers, a copy of QMNIST's folder of files.
        json: Print one JSON object instead.
    """
    names = {plain(key): key for key in (*DOWNLOADABLE, writers.NAME)}
    if plain(name) not in names:
        raise unknown("benchmark", name, names.values())
    name = names[plain(name)]
    folder = (out or download_folder(name)).expanduser().resolve()
    fetch: Callable[[Path, str | None], None] = writers.download_writers
    title, home, terms, size = "The writers' data", writers.HOME, writers.TERMS, "10 MB"
    if (benchmark := DOWNLOADABLE.get(name)) and benchmark.mirror:
        title, home, terms = benchmark.title, benchmark.home, benchmark.terms
        fetch = partial(download_mirror, benchmark.mirror)
        size = f"{benchmark.mirror.size / 1e9:.1f} GB"
    note(f"{title} ({size}), {home}")
    note(f"Terms: {terms}")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        fetch(folder, endpoint)
    elif not _holds(folder, name):
        raise InputError(
            f"{folder} exists, but is not {title}. Remove it, or name a new folder with --out."
        )
    catalog = open_catalog(folder)
    for problem in catalog.problems:
        warn(problem)
    if json:
        keys = {"folder": folder, "terms": terms, "classes": catalog.classes}
        print_json(keys | {"domains": catalog.counts(), "problems": catalog.problems})
        return
    say(f"{title} is in {folder}: {counted(len(catalog), 'image')}.")
    say(f"Use it with --data {shlex.quote(str(folder)) if out else name}")


def _holds(folder: Path, name: str) -> bool:
    try:
        catalog = open_catalog(folder)
    except InputError:
        return False
    return writers.holds_writers(catalog) if name == writers.NAME else catalog.benchmark == name


def main(argv: Sequence[str] | None = None) -> None:
    run(download, "edm-train download", argv)

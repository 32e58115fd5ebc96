"""`edm-train download`."""

import shlex
from pathlib import Path

from edm_train.base.console import note, say, warn
from edm_train.base.errors import InputError, unknown
from edm_train.base.words import counted
from edm_train.cli.dispatch import print_json
from edm_train.data.benchmarks import BENCHMARKS, DOWNLOADABLE, download_folder
from edm_train.data.spelling import plain


def command(
    name: str, /, out: Path | None = None, endpoint: str | None = None, json: bool = False
) -> None:
    """Fetch a benchmark from its mirror. Run again, it keeps the files that had arrived.

    Args:
        name: pacs, office_home, domainnet, or writers: MNIST with each writer as a domain.
        out: The folder to create. By default it is in the cache, where `--data NAME` finds it.
        endpoint: The hub's address. By default $HF_ENDPOINT, or https://huggingface.co. For
            writers, a copy of QMNIST's folder of files.
        json: Print one JSON object instead.
    """
    from edm_train.data.download import WRITERS_TERMS, download
    from edm_train.data.layouts.discover import open_catalog

    name = next((known for known in DOWNLOADABLE if plain(known) == plain(name)), name)
    if name not in DOWNLOADABLE:
        raise unknown("benchmark", name, DOWNLOADABLE)
    folder = (out or download_folder(name)).expanduser().resolve()
    if benchmark := BENCHMARKS.get(name):
        title = benchmark.title
        terms = benchmark.terms
        about = f"({benchmark.mirror['size'] / 1e9:.1f} GB), {benchmark.home}"
    else:
        title = "The writers' data"
        terms = WRITERS_TERMS
        about = "(10 MB)"
    note(f"{title} {about}\nTerms: {terms}")
    is_new = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if is_new:
        download(name, folder, endpoint)
    taken = f"{folder} exists, but is not {title}. Remove it, or name a new folder as `out`."
    try:
        catalog = open_catalog(folder)
    except InputError as error:
        raise InputError(taken) from error
    if not (is_new or catalog.holds(name)):
        raise InputError(taken)
    for problem in catalog.problems:
        warn(problem)
    if json:
        print_json(
            {
                "folder": folder,
                "terms": terms,
                "classes": catalog.classes,
                "domains": catalog.counts(),
                "problems": catalog.problems,
            }
        )
        return
    say(f"{title} is in {folder}: {counted(len(catalog), 'image')}.")
    say(f"Use it with --data {shlex.quote(str(folder)) if out else name}")

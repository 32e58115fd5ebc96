"""From a path or a name to a Catalog, whatever the layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edm_train.data import writers
from edm_train.data.archive import Zip
from edm_train.data.assemble import Entry, Found, assemble
from edm_train.data.benchmarks import DOWNLOADABLE
from edm_train.data.catalog import Catalog
from edm_train.data.layouts import beside, lists, manifest
from edm_train.data.layouts.folders import nest, other_files, read_domain
from edm_train.data.layouts.source import Source
from edm_train.data.options import ReadOptions
from edm_train.data.spelling import plain, printable, some
from edm_train.data.trees import Folder, Listing
from edm_train.errors import InputError

NAMES = ("digits", *DOWNLOADABLE, writers.NAME)


def _read_parquet(source: Source) -> Found | None:
    if not source.paths((".parquet",)):
        return None
    from edm_train.data.layouts import parquet  # pyarrow is slow to import.

    return parquet.read(source)


READERS: tuple[Callable[[Source], Found | None], ...] = (
    manifest.read,
    beside.read,
    _read_parquet,
    lists.read_selection,
    lists.read,
    lambda source: source.by_folders,
)
"""Each accepts the data, or declines with None. The first that accepts is used."""
MOST_PASSED_OVER = 3
EXPECTED = (
    "Expected <domain>/<class>/<image> folders or a zip of them, a CSV, TSV or JSON Lines "
    "manifest with the columns path, label and domain, or parquet files."
)


def open_catalog(data: str | Path, options: ReadOptions | None = None) -> Catalog:
    """Open a folder, zip, manifest or parquet file, or one of NAMES."""
    if not str(data).strip():
        raise InputError(f"The data's path is empty. Pass a path, or one of {', '.join(NAMES)}.")
    path = Path(data).expanduser()
    name = next((name for name in NAMES if plain(name) == plain(str(data))), None)
    if not path.exists():
        if name is None:
            raise InputError(
                f"{data} does not exist. Pass the data's path, or one of {', '.join(NAMES)}."
            )
        return _open_named(name)
    # A checkpoint remembers the name, which must mean the same in every working folder.
    if data == name and (name == "digits" or download_folder(name).exists()):
        catalog = _open_named(name)
        problem = f"Used EDM's own {name}. For the one in this folder, pass ./{name}."
        return replace(catalog, problems=(problem, *catalog.problems))
    return _open_path(path, options or ReadOptions())


def open_images(paths: Sequence[Path], domain: str) -> Catalog:
    """Loose files and folders as one domain, labelled where a folder holds class folders."""
    found = Found("images", [])
    for path in paths:
        if path.is_dir():
            listing = Folder(path).scan()
            top = nest(listing, path.resolve().name)
            entries = read_domain(top, domain)
            if not entries:
                raise InputError(f"{path} holds no images (found {_contents(listing)}).")
            found.entries += [Entry(str(path / e.path), domain, e.label) for e in entries]
            found.problems += [*listing.problems, *other_files(top.walk())]
            if tables := listing.paths(beside.TABLES):
                found.problems.append(
                    f"Did not use the table {some(tables)}: a folder of images is labelled by its "
                    "subfolders. `fit` and `forecast` take a CSV of path and label as --labels."
                )
        elif path.exists():
            found.entries.append(Entry(str(path), domain))
        else:
            raise InputError(f"{path} does not exist. Check the path.")
    if not found.entries:
        raise InputError("No images were given. Name image files, or folders of them.")
    found.entries = list({entry.path: entry for entry in found.entries}.values())
    catalog = assemble(found, Folder(Path.cwd()), str(paths[0].resolve()))
    # Gaps in the labels are no fault here.
    problems = tuple(map(printable, found.problems))
    # `predict` may be given a whole data set's folder, whose own entry must stay.
    return replace(catalog, problems=problems, scope=(found.layout,))


def download_folder(name: str) -> Path:
    """Where `download` puts a data set, and where `--data NAME` looks."""
    return writers.default_folder() if name == writers.NAME else DOWNLOADABLE[name].folder


def _open_named(name: str) -> Catalog:
    if name == "digits":
        from edm_train.data.digits import digits_catalog

        return digits_catalog()
    if not (folder := download_folder(name)).exists():
        title = DOWNLOADABLE[name].title if name in DOWNLOADABLE else name
        raise InputError(
            f"{title} is not downloaded. Run `edm-train download {name}`, "
            "or pass the path of a copy that you have."
        )
    return replace(_open_path(folder, ReadOptions()), location=name)


def _open_path(path: Path, options: ReadOptions) -> Catalog:
    source = _source(path, options)
    location = source.tree.root / source.file
    found = next(found for read in READERS if (found := read(source)))
    passed_over = [*_passed_over(source)]
    if options.columns and not found.layout.startswith(("manifest", "parquet")) and passed_over:
        raise InputError(" ".join(passed_over))
    if options.columns and not source.paths(manifest.FILES + beside.TABLES):
        raise InputError(f"{location} holds no table with the column {options.columns[0]}.")
    if not found.entries and source.file:
        raise InputError(f"Found no images in {location}. {EXPECTED}")
    if not source.file and not any(entry.label for entry in found.entries):
        raise InputError(
            f"Found no labelled images in {location}, which holds {_contents(source.listing)}. "
            + (" ".join(passed_over) or EXPECTED)
        )
    found.problems[:0] = passed_over
    catalog = assemble(found, found.reader or source.tree, str(location))
    # Other columns give the same files in another order.
    is_usual = replace(options, folders_first=False) == ReadOptions()
    return catalog if is_usual else replace(catalog, scope=(repr(options),))


def _passed_over(source: Source) -> Iterator[str]:
    paths = [*source.passed_over]
    for path in paths[:MOST_PASSED_OVER]:
        reason = source.passed_over[path].replace(str(source.tree.root / path), "It", 1)
        yield f"Did not use the table {path}. {reason.replace('It, line', 'Its line')}"
    if others := paths[MOST_PASSED_OVER:]:
        yield f"Nor did it use {some(others)}."


def _source(path: Path, options: ReadOptions) -> Source:
    if path.is_dir():
        return Source(Folder(path.resolve()), options)
    # A link keeps its own name and folder: in the hub's cache, what it points to has neither.
    folder, suffix = path.parent.resolve(), path.suffix.lower()
    if suffix == ".zip":
        return Source(Zip(folder / path.name), options)
    if suffix in manifest.FILES:
        return Source(Folder(folder), options, path.name)
    remedy = "Save it as CSV" if suffix in beside.WORKBOOKS else "Unpack it if it is packed"
    raise InputError(f"Cannot read data from {path}. {EXPECTED} {remedy}.")


def _contents(listing: Listing) -> str:
    folders = [f"{folder}/" for folder in listing.files if folder]
    return printable(some(listing.paths(("",)) or folders, limit=3)) or "nothing"

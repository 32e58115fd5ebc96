"""From a path or a name to a Catalog, whatever the layout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edm_train.data.archive import Zip
from edm_train.data.assemble import Entry, Found, assemble
from edm_train.data.benchmarks import DOWNLOADABLE
from edm_train.data.catalog import Catalog
from edm_train.data.layouts.folders import nest, other_files, read_domain, read_folders
from edm_train.data.layouts.lists import USUAL_FOLDERS, find_lists, read_lists
from edm_train.data.layouts.manifest import is_manifest, read_manifest
from edm_train.data.spelling import plain, printable, some
from edm_train.data.trees import Folder, Listing, Reader, Tree
from edm_train.errors import InputError

NAMES = ("digits", *DOWNLOADABLE)
TABLES = (".csv", ".tsv")
EXPECTED = (
    "Expected <domain>/<class>/<image> folders or a zip of them, a CSV or TSV manifest with the "
    "columns path, label and domain, or parquet files."
)


def open_catalog(data: str | Path) -> Catalog:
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
    if data == name and (name == "digits" or DOWNLOADABLE[name].folder.exists()):
        catalog = _open_named(name)
        problem = f"Used EDM's own {name}. For the one in this folder, pass ./{name}."
        return replace(catalog, problems=(problem, *catalog.problems))
    return _open_path(path)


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
        elif path.exists():
            found.entries.append(Entry(str(path), domain))
        else:
            raise InputError(f"{path} does not exist. Check the path.")
    if not found.entries:
        raise InputError("No images were given. Name image files, or folders of them.")
    found.entries = list({entry.path: entry for entry in found.entries}.values())
    catalog = assemble(found, Folder(Path.cwd()), str(paths[0].resolve()))
    # Gaps in the labels are no fault here.
    return replace(catalog, problems=tuple(map(printable, found.problems)))


def _open_named(name: str) -> Catalog:
    if name == "digits":
        from edm_train.data.digits import digits_catalog

        return digits_catalog()
    benchmark = DOWNLOADABLE[name]
    if not benchmark.folder.exists():
        raise InputError(
            f"{benchmark.title} is not downloaded. Run `edm-train download {name}`, "
            "or pass the path of a copy that you have."
        )
    return replace(_open_path(benchmark.folder), location=name)


def _open_path(path: Path) -> Catalog:
    if path.is_dir():
        return _open_tree(Folder(path.resolve()))
    # A link keeps its own name and folder: in the hub's cache, what it points to has neither.
    path = path.parent.resolve() / path.name
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _open_tree(Zip(path))
    if suffix == ".parquet":
        return _open_parquet([path], path)
    if suffix in (*TABLES, ".txt", ".tab"):
        tree = Folder(path.parent)
        return _catalog(read_manifest(tree, path.name), tree, path)
    remedy = (
        "Save it as CSV" if suffix in (".xlsx", ".xls", ".ods") else "Unpack it if it is packed"
    )
    raise InputError(f"Cannot read data from {path}. {EXPECTED} {remedy}.")


def _open_tree(tree: Tree) -> Catalog:
    listing = tree.scan()
    found = _read_images(tree, listing)
    if len({entry.domain for entry in found.entries}) < 2:
        # The images say too little by themselves, so something beside them may describe them.
        manifests = [path for path in listing.paths(TABLES) if is_manifest(tree, path)]
        if len(manifests) > 1:
            raise InputError(f"{tree.root} has several manifests: {some(manifests)}. Pass one.")
        if manifests:
            return _catalog(read_manifest(tree, manifests[0]), tree, tree.root)
        if isinstance(tree, Folder) and (shards := listing.paths((".parquet",))):
            return _open_parquet([tree.root / shard for shard in shards], tree.root)
    if not found.entries and isinstance(tree, Folder) and _is_list_folder(tree.root, listing):
        above = Folder(tree.root.parent)
        return _catalog(_read_images(above, above.scan(), tree.root.name), above, tree.root)
    if not any(entry.label for entry in found.entries):
        raise InputError(
            f"Found no labelled images in {tree.root}, which holds {_contents(listing)}. {EXPECTED}"
        )
    return _catalog(found, tree, tree.root)


def _is_list_folder(folder: Path, listing: Listing) -> bool:
    """Such as Dassl's `splits_mini`, which selects among the images beside it."""
    return folder.name.startswith(USUAL_FOLDERS) and bool(listing.paths((".txt",)))


def _read_images(tree: Tree, listing: Listing, lists_within: str | None = None) -> Found:
    found = read_folders(nest(listing, tree.root.name.removesuffix(".zip")))
    if lists := find_lists(listing, found, lists_within):
        found = read_lists(tree, listing, lists, found)
        if lists_within:
            chosen = {file.domain for file in lists}
            found.entries = [e for e in found.entries if e.domain in chosen or "" in chosen]
    elif lists_within:
        raise InputError(
            f"No file in {tree.root / lists_within} is named like <domain>_train.txt. "
            f"To use all the images, pass {tree.root}."
        )
    found.problems += listing.problems
    return found


def _open_parquet(paths: list[Path], location: Path) -> Catalog:
    from edm_train.data.layouts.parquet import Shards  # pyarrow is slow to import.

    shards = Shards(paths)
    return _catalog(shards.found(), shards, location)


def _catalog(found: Found, reader: Reader, location: Path) -> Catalog:
    if not found.entries:
        raise InputError(f"Found no images in {location}. {EXPECTED}")
    return assemble(found, reader, str(location))


def _contents(listing: Listing) -> str:
    folders = [f"{folder}/" for folder in listing.files if folder]
    return printable(some(listing.paths(("",)) or folders, limit=3)) or "nothing"

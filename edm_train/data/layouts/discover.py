"""From a path, a name or some images to a Catalog, whatever the layout."""

import io
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from PIL import Image

from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.config.reading import FOLDER, ReadOptions
from edm_train.data.benchmarks import DOWNLOADABLE, download_folder, resembled
from edm_train.data.catalog import Catalog, Entry, Found, Reader, assemble
from edm_train.data.domains import class_gaps, departures
from edm_train.data.images.decode import FOREIGN_SUFFIXES
from edm_train.data.layouts import lists, manifest, parquet, workbook
from edm_train.data.layouts.folders import DataRoot, Node, nest, other_files, read_domain
from edm_train.data.layouts.trees import Folder, InMemory, Zip
from edm_train.data.patients import with_patients
from edm_train.data.spelling import plain, printable

ImageInput = str | os.PathLike[str] | Image.Image
NAMES = ("digits", *DOWNLOADABLE)
MOST_PASSED_OVER = 3
"""The most unused tables whose reasons are given. Any more are only named. Set by hand."""
EXPECTED = (
    "Expected <domain>/<class>/<image> folders or a zip of them, a CSV, Excel or JSON Lines "
    "manifest with the columns path, label and domain, or parquet files."
)


def open_catalog(data: str | Path, options: ReadOptions | None = None) -> Catalog:
    """Open a folder, zip, manifest or parquet file, or one of NAMES."""
    path = Path(data).expanduser()
    options = options or ReadOptions()
    name = next((name for name in NAMES if plain(name) == plain(str(data))), "")
    if not str(data).strip() or not (name or path.exists()):
        raise InputError(f"'{data}' does not exist. Pass a path, or one of {', '.join(NAMES)}.")
    is_available = name == "digits" or download_folder(name).exists()
    # A checkpoint remembers the name, which must mean the same in every working folder.
    if path.exists() and not (data == name and is_available):
        return _open_path(path, options)
    if not is_available:
        raise InputError(
            f"{name} is not downloaded. Run `edm-train download {name}`, "
            "or pass the path of a copy that you have."
        )
    if options.group_column:
        raise InputError(f"{name} has no groups. Leave out `group_column`.")
    if name == "digits":
        from edm_train.data.layouts.digits import digits_catalog

        catalog = digits_catalog()
    else:
        catalog = replace(_open_path(download_folder(name), ReadOptions()), location=name)
    if not path.exists():
        return catalog
    shadowed = f"Used EDM's own {name}. For the one in this folder, pass ./{name}."
    return replace(catalog, problems=(shadowed, *catalog.problems))


def _open_path(path: Path, options: ReadOptions) -> Catalog:
    source = _data_root(path, options)
    location = source.tree.root / source.file
    found = manifest.read(source) or parquet.read(source) or lists.read(source) or source.by_folders
    unused = _unused_tables(source)

    # Columns were named, but no table was read. Only a table that agrees with the folders, and so
    # adds nothing to them, is no reason to stop.
    if options.columns and not found.is_from_table:
        if unused:
            raise InputError(" ".join(unused))
        if not source.paths(manifest.TABLES):
            raise InputError(f"{location} holds no table with the column {options.columns[0]}.")
    is_usable = bool(found.entries) if source.file else any(entry.label for entry in found.entries)
    if not is_usable:
        raise InputError(
            f"Found no labelled images in {location}, which holds {_contents(source)}. "
            + (" ".join(unused) or EXPECTED)
        )

    if options.group_column == FOLDER:
        found.entries = [
            entry._replace(group=entry.group or Path(entry.path).parent.name)
            for entry in found.entries
        ]
    found.problems = unused + found.problems
    catalog = assemble(found, found.reader or source.tree, str(location), options.rules)
    catalog = with_patients(catalog, options)
    problems = [*catalog.problems, *class_gaps(catalog)]
    if benchmark := resembled(catalog.domains, catalog.classes):
        problems += departures(catalog, benchmark)
    # Other columns give the same files in another order, so they need their own cache entry.
    scope = () if options == ReadOptions() else (repr(options),)
    return replace(catalog, problems=tuple(problems), scope=scope)


def _unused_tables(source: DataRoot) -> list[str]:
    tables = list(source.passed_over)
    notes = [
        f"Did not use the table {table}. {source.passed_over[table]}"
        for table in tables[:MOST_PASSED_OVER]
    ]
    if others := tables[MOST_PASSED_OVER:]:
        notes.append(f"Nor did it use {some(others)}.")
    return notes


def _data_root(path: Path, options: ReadOptions) -> DataRoot:
    if path.is_dir():
        return DataRoot(Folder(path.resolve()), options)
    # A link keeps its own name and folder: in the hub's cache, what it points to has neither.
    folder = path.parent.resolve()
    suffix = path.suffix.lower()
    if suffix == ".zip":
        encoding = options.encoding if options.rules.decodes_zip_names else "cp437"
        return DataRoot(Zip(folder / path.name, encoding), options)
    if suffix in manifest.FILES:
        return DataRoot(Folder(folder), options, path.name)
    is_spreadsheet = suffix in workbook.OTHER_SUFFIXES
    remedy = workbook.SAVE_AGAIN if is_spreadsheet else "Unpack it if it is packed"
    raise InputError(f"Cannot read data from {path}. {EXPECTED} {remedy}.")


def _contents(source: DataRoot) -> str:
    names = source.paths(("",)) or [f"{folder}/" for folder in source.listing.files if folder]
    return printable(some(names, limit=3)) or "nothing"


class _Gathered(dict[str, tuple[Reader, str]]):
    """A Reader of images from several places."""

    def read(self, name: str) -> bytes:
        if name.lower().endswith(FOREIGN_SUFFIXES):  # By content, a RAW would give its thumbnail.
            raise OSError(f"{Path(name).suffix} files are not read. Convert it to PNG or TIFF")
        reader, path = self[name]
        return reader.read(path)

    def version(self, name: str) -> str:
        reader, path = self[name]
        return reader.version(path)


def open_images(
    images: ImageInput | Iterable[ImageInput],
    domain: str = "images",
    options: ReadOptions | None = None,
    every_file: bool = False,
    classes: Collection[str] = (),
) -> Catalog:
    """Files, folders, zips and PIL images as one domain, in the order given.

    Class folders give labels, and `classes` helps to tell them. With `every_file`, an image of a
    kind that cannot be read, such as RAW, gets a row that fails when it is read. Otherwise it is
    named among the problems.
    """
    options = options or ReadOptions()
    given = [images] if isinstance(images, str) or not isinstance(images, Iterable) else [*images]
    found = Found("images", [])
    files = _Gathered()
    location = ""
    for place, item in enumerate(given):
        if isinstance(item, Image.Image):
            name = f"image {place}"
            files[name] = InMemory({name: _encoded(item)}), name
            found.entries.append(Entry(name, domain, place=place))
            continue
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"Expected paths or PIL images, not {type(item).__name__}.")
        path = Path(item).expanduser()
        if not str(item) or not path.exists():
            raise InputError(f"'{item}' does not exist. Check the path.")
        location = location or str(path.resolve())
        if path.is_dir() or path.suffix.lower() == ".zip":
            source = _data_root(path, options)
            top = _images_in(source, every_file, found.problems)
            tree = source.tree
            entries = read_domain(top, domain, classes)
        else:
            tree = Folder(path.parent.resolve())
            entries = [Entry(path.name, domain)]
            path = path.parent
        for entry in entries:
            name = str(path / entry.path)
            if name not in files:
                files[name] = tree, entry.path
                found.entries.append(entry._replace(path=name, place=place))
    if not found.entries:
        raise InputError("No images were given. Name image files, or folders of them.")
    catalog = assemble(found, files, location, options.rules)
    # `predict` may be given a whole data set's folder. The scope keeps it from replacing the cache
    # entry that training uses.
    return replace(catalog, scope=("images",), is_loose=True)


def _images_in(source: DataRoot, every_file: bool, problems: list[str]) -> Node:
    top = nest(source, source.suffixes + (FOREIGN_SUFFIXES if every_file else ()))
    if not top.total:
        raise InputError(f"{source.tree.root} holds no images (found {_contents(source)}).")
    problems += [*source.listing.problems, *other_files(top.walk())]
    if tables := source.paths(manifest.TABLES):
        problems.append(
            f"Did not use the table {some(tables)}: a folder of images is labelled by its "
            "subfolders. A table of path and label can be given as `labels`."
        )
    return top


def _encoded(image: Image.Image) -> bytes:
    """Without loss, and with its EXIF rotation, so that it is read as its file would be."""
    file = io.BytesIO()
    file_format = "TIFF" if image.mode in ("I", "F", "CMYK", "YCbCr", "LAB") else "PNG"
    try:
        image.save(file, file_format, exif=image.getexif(), compress_level=1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use a PIL image of mode {image.mode}: {error}.") from error
    return file.getvalue()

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
from edm_train.data.layouts import lists, manifest, parquet
from edm_train.data.layouts.folders import Node, Source, nest, other_files, read_domain
from edm_train.data.layouts.trees import Folder, InMemory, Zip
from edm_train.data.spelling import plain, printable

Images = str | os.PathLike[str] | Image.Image
NAMES = ("digits", *DOWNLOADABLE)
MOST_PASSED_OVER = 3
EXPECTED = (
    "Expected <domain>/<class>/<image> folders or a zip of them, a CSV, TSV or JSON Lines "
    "manifest with the columns path, label and domain, or parquet files."
)


def open_catalog(data: str | Path, options: ReadOptions | None = None) -> Catalog:
    """Open a folder, zip, manifest or parquet file, or one of NAMES."""
    path, options = Path(data).expanduser(), options or ReadOptions()
    name = next((name for name in NAMES if plain(name) == plain(str(data))), "")
    if not str(data).strip() or not (name or path.exists()):
        raise InputError(f"'{data}' does not exist. Pass a path, or one of {', '.join(NAMES)}.")
    is_ours = name == "digits" or download_folder(name).exists()
    # A checkpoint remembers the name, which must mean the same in every working folder.
    if path.exists() and not (data == name and is_ours):
        return _open_path(path, options)
    if not is_ours:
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
    source = _source(path, options)
    location = source.tree.root / source.file
    found = manifest.read(source) or parquet.read(source) or lists.read(source) or source.by_folders
    unused = [f"Did not use the table {table}. {why}" for table, why in source.passed_over.items()]
    if others := list(source.passed_over)[MOST_PASSED_OVER:]:
        unused[MOST_PASSED_OVER:] = [f"Nor did it use {some(others)}."]
    is_tabled = found.layout.startswith(("manifest", "parquet"))
    if options.columns and not is_tabled and (unused or not source.paths(manifest.TABLES)):
        no_table = f"{location} holds no table with the column {options.columns[0]}."
        raise InputError(" ".join(unused) or no_table)
    if not (found.entries if source.file else any(entry.label for entry in found.entries)):
        raise InputError(
            f"Found no labelled images in {location}, which holds {_contents(source)}. "
            + (" ".join(unused) or EXPECTED)
        )
    if options.group_column == FOLDER:
        found.entries = [
            e._replace(group=e.group or Path(e.path).parent.name) for e in found.entries
        ]
    found.problems[:0] = unused
    catalog = assemble(found, found.reader or source.tree, str(location), options.rules)
    benchmark = resembled(catalog.domains, catalog.classes)
    gaps = *class_gaps(catalog), *(departures(catalog, benchmark) if benchmark else ())
    # Other columns give the same files in another order.
    scope = () if options == ReadOptions() else (repr(options),)
    return replace(catalog, problems=(*catalog.problems, *gaps), scope=scope)


def _source(path: Path, options: ReadOptions) -> Source:
    if path.is_dir():
        return Source(Folder(path.resolve()), options)
    # A link keeps its own name and folder: in the hub's cache, what it points to has neither.
    folder, suffix = path.parent.resolve(), path.suffix.lower()
    if suffix == ".zip":
        encoding = options.encoding if options.rules.decodes_zip_names else "cp437"
        return Source(Zip(folder / path.name, encoding), options)
    if suffix in manifest.FILES:
        return Source(Folder(folder), options, path.name)
    remedy = "Save it as CSV" if suffix in manifest.WORKBOOKS else "Unpack it if it is packed"
    raise InputError(f"Cannot read data from {path}. {EXPECTED} {remedy}.")


def _contents(source: Source) -> str:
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
    images: Images | Iterable[Images],
    domain: str = "images",
    options: ReadOptions | None = None,
    every_file: bool = False,
    classes: Collection[str] = (),
) -> Catalog:
    """Files, folders, zips and PIL images as one domain, in the order given.

    Class folders give labels, and `classes` helps to tell them. With `every_file`, an image of a
    kind that cannot be read, such as DICOM, gets a row that fails when it is read. Otherwise it is
    named among the problems.
    """
    options = options or ReadOptions()
    given = [images] if isinstance(images, str) or not isinstance(images, Iterable) else [*images]
    found, files, location = Found("images", []), _Gathered(), ""
    for place, item in enumerate(given):
        if isinstance(item, Image.Image):
            name = f"image {place}"
            files[name] = InMemory({name: _encoded(item)}), name
            found.entries.append(Entry(name, domain, place=place))
            continue
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"Expected paths or PIL images, not {type(item).__name__}.")
        if not str(item) or not (path := Path(item).expanduser()).exists():
            raise InputError(f"'{item}' does not exist. Check the path.")
        location = location or str(path.resolve())
        if path.is_dir() or path.suffix.lower() == ".zip":
            source = _source(path, options)
            top = _images_in(source, every_file, found.problems)
            tree, entries = source.tree, read_domain(top, domain, classes)
        else:
            tree, entries = Folder(path.parent.resolve()), [Entry(path.name, domain)]
            path = path.parent
        for entry in entries:
            if (name := str(path / entry.path)) not in files:
                files[name] = tree, entry.path
                found.entries.append(entry._replace(path=name, place=place))
    if not found.entries:
        raise InputError("No images were given. Name image files, or folders of them.")
    # `predict` may be given a whole data set's folder, whose own cache entry must stay.
    return replace(assemble(found, files, location, options.rules), scope=(found.layout,))


def _images_in(source: Source, every_file: bool, problems: list[str]) -> Node:
    top = nest(source, source.suffixes + (FOREIGN_SUFFIXES if every_file else ()))
    if not top.total:
        raise InputError(f"{source.tree.root} holds no images (found {_contents(source)}).")
    problems += [*source.listing.problems, *other_files(top.walk())]
    if tables := source.paths(manifest.TABLES):
        problems.append(
            f"Did not use the table {some(tables)}: a folder of images is labelled by its "
            "subfolders. A CSV file of path and label can be given as `labels`."
        )
    return top


def _encoded(image: Image.Image) -> bytes:
    """Without loss, and with its EXIF rotation, so that it is read as its file would be."""
    file = io.BytesIO()
    is_deep_or_print = image.mode in ("I", "F", "CMYK", "YCbCr", "LAB")
    try:
        image.save(
            file, "TIFF" if is_deep_or_print else "PNG", exif=image.getexif(), compress_level=1
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use a PIL image of mode {image.mode}: {error}.") from error
    return file.getvalue()

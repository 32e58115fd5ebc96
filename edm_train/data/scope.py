"""The images that a run covers: its data, any separate target folders, and any sample of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edm_train.base.cache import digest
from edm_train.base.errors import InputError, warn
from edm_train.base.randomness import stream
from edm_train.base.words import some
from edm_train.config.formats import Rules
from edm_train.config.reading import FOLDER, ReadOptions
from edm_train.config.settings import Config
from edm_train.data.catalog import NO_LABEL, UNLABELLED, Catalog
from edm_train.data.layouts.discover import open_images
from edm_train.data.layouts.folders import NOT_CLASSES
from edm_train.data.partition import groups_of, shuffled
from edm_train.data.patients import with_patients
from edm_train.data.spelling import is_pattern, plain, split_named, unsigned


@dataclass(frozen=True)
class ChosenFiles:
    """Some rows of several catalogs' files, as if those were laid end to end."""

    catalogs: Sequence[Catalog]
    rows: np.ndarray

    def read(self, row: int) -> bytes:
        row = int(self.rows[row])
        for catalog in self.catalogs:
            if row < len(catalog):
                return catalog.files.read(row)
            row -= len(catalog)
        raise IndexError(row)

    def stamp(self) -> str:
        return digest(self.rows, *(catalog.files.stamp() for catalog in self.catalogs))


def in_scope(
    catalog: Catalog,
    config: Config,
    rules: Rules = Rules(),  # noqa: B008
) -> tuple[Catalog, dict[str, str]]:
    """The run's images, and the domain that each located target folder has become."""
    options = replace(config.read_options, rules=rules)
    names: dict[str, str] = {}
    for target in config.target:
        if target not in (*names, *catalog.domains) and Path(target).is_absolute():
            if not is_folder(Path(target)):
                warn(f"The target folder {target} is gone, and is left out.")
                continue
            catalog = with_folder(catalog, Path(target), options)
            names[target] = catalog.domains[-1]
    if config.max_images:
        catalog = sampled(catalog, config.max_images, config.sample_seed)
    return catalog, names


def is_folder(path: Path) -> bool:
    """A zip serves as one."""
    return path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip")


def located(catalog: Catalog, target: str) -> str:
    """The absolute path of a target that is a separate folder, and else its name or pattern."""
    folder = Path(target).expanduser()
    names_domain = catalog.has_domain(target.split(",")[0]) or target in catalog.domains
    if is_pattern(target) and not folder.is_dir() and not folder.is_absolute():
        return target
    if names_domain or not (is_folder(folder) or folder.is_absolute() or len(folder.parts) > 1):
        return target
    folder = folder.resolve()
    if not is_folder(folder):
        raise InputError(
            f"The target {target} is neither a folder nor one of the data's domains: "
            f"{some(catalog.domains)}."
        )
    # Added a second time, a folder of the data would be trained on and then scored as unseen.
    if folder.is_relative_to(catalog.location) and catalog.has_domain(folder.name):
        return catalog.domains[catalog.find_domain(folder.name)]
    if folder.is_relative_to(catalog.location) or Path(catalog.location).is_relative_to(folder):
        raise InputError(
            f"The target {folder} overlaps the data, {catalog.location}. Name one of its domains "
            f"({some(catalog.domains)}), or a folder elsewhere."
        )
    return str(folder)


def open_folder(
    folder: Path, classes: Sequence[str], domains: Sequence[str], options: ReadOptions
) -> Catalog:
    """A folder's images as one more domain, labelled by any folders named after `classes`."""
    name = folder.name if folder.is_dir() else folder.stem
    while plain(name) in map(plain, domains):
        name += " (new)"
    folder_classes = classes if options.rules.labels_target_folders else ()
    added = respelled(open_images([folder], name, options, classes=folder_classes), classes)
    if added.classes and not set(added.classes) & set(classes):
        problem = f"No folder in {folder} is named after a class, so it counts as unlabelled."
        none = np.full(len(added), UNLABELLED)
        added = replace(added, classes=(), label=none, problems=(*added.problems, problem))
    if options.group_column == FOLDER:
        added = replace(added, group=_folder_groups(added, folder))
    return with_patients(added, options)


def _folder_groups(catalog: Catalog, top: Path) -> np.ndarray:
    """Each image's folder, unless that is the whole domain, a class, a split or the like."""
    others = {*map(plain, (top.name, top.stem, *catalog.classes)), *NOT_CLASSES}

    def is_group(name: str) -> bool:
        return not (plain(name) in others or NO_LABEL.fullmatch(plain(name)) or split_named(name))

    folders = (Path(name).parent.name for name in catalog.names)
    return np.array([name if is_group(name) else "" for name in folders])


def respelled(catalog: Catalog, classes: Sequence[str]) -> Catalog:
    """With the names of `classes` in place of other spellings of them."""
    spelling = {plain(name): name for name in classes if name not in catalog.classes}
    names = (n if n in classes else spelling.get(plain(n), n) for n in catalog.classes)
    return replace(catalog, classes=tuple(names))


def with_folder(catalog: Catalog, folder: Path, options: ReadOptions) -> Catalog:
    """The catalog with a folder's images as its last domain."""
    return extended(catalog, open_folder(folder, catalog.classes, catalog.domains, options))


def extended(catalog: Catalog, added: Catalog) -> Catalog:
    """The catalog, followed by the domains of another."""
    classes = tuple(sorted({*catalog.classes, *added.classes}))

    def renumbered(part: Catalog) -> np.ndarray:
        # UNLABELLED, being −1, selects the last entry.
        return np.array([*map(classes.index, part.classes), UNLABELLED])[part.label]

    return replace(
        catalog,
        classes=classes,
        domains=(*catalog.domains, *added.domains),
        names=[*catalog.names, *added.names],
        domain=np.append(catalog.domain, added.domain + len(catalog.domains)),
        label=np.append(renumbered(catalog), renumbered(added)),
        files=ChosenFiles([catalog, added], np.arange(len(catalog) + len(added))),
        split=None if catalog.split is None else np.append(catalog.split, [""] * len(added)),
        group=np.append(groups_of(catalog), groups_of(added)),
        problems=(*catalog.problems, *added.problems),
        scope=(*catalog.scope, added.location),
    )


def sampled(catalog: Catalog, count: int, seed: int) -> Catalog:
    """At most `count` random images of each domain. A larger sample contains a smaller one."""
    kept = []
    for index, name in enumerate(catalog.domains):
        rows = np.flatnonzero(catalog.domain == index)
        order = shuffled(len(rows), stream(seed, "sample", unsigned(name)))
        kept.append(np.sort(rows[order[:count]]))
    rows = np.concatenate(kept)
    if len(rows) == len(catalog):
        return catalog
    caveat = (
        f"Every figure rests on a sample of at most {count:,} images a domain (`max_images`): "
        f"{len(rows):,} of {len(catalog):,}."
    )
    return replace(only(catalog, rows), problems=(caveat, *catalog.problems))


def only(catalog: Catalog, rows: np.ndarray) -> Catalog:
    """A catalog of these rows, with the same numbers for its domains and classes."""
    return replace(
        catalog,
        names=[catalog.names[row] for row in rows],
        domain=catalog.domain[rows],
        label=catalog.label[rows],
        files=ChosenFiles([catalog], rows),
        split=None if catalog.split is None else catalog.split[rows],
        group=None if catalog.group is None else catalog.group[rows],
        scope=(*catalog.scope, digest(rows)),
    )

"""Which classes each source keeps in the open setting, and which the target has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError, unknown
from edm_train.config.schema import read_table
from edm_train.data.benchmarks import OFFICE_HOME, PACS
from edm_train.data.catalog import Catalog
from edm_train.data.spelling import plain


@dataclass(frozen=True)
class ClassSplit:
    """Class names. Any class that a domain's lists leave out is dropped from that domain."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    sources: tuple[tuple[str, ...], ...]
    """The classes of each source, in the order of the sources."""
    known: tuple[str, ...]
    """Target classes that some source has."""
    unknown: tuple[str, ...]
    """Target classes that no source has."""


def _numbered(order: Sequence[str], *lists: Iterable[int]) -> ClassSplit:
    *sources, known, unknown = (tuple(order[number] for number in numbers) for numbers in lists)
    return ClassSplit(tuple(sources), known, unknown)


# Class numbers and splits of Shu et al. 2021 (DAML). Office-Home's order is not alphabetical.
CLASS_ORDER = {
    "pacs": PACS.classes,
    "office_home": OFFICE_HOME.classes,
    "digits": tuple("0123456789"),
}
CLASS_SPLITS = {
    "pacs": _numbered(CLASS_ORDER["pacs"], [0, 1, 3], [0, 2, 4], [1, 2, 5], range(6), [6]),
    "office_home": _numbered(
        CLASS_ORDER["office_home"],
        [*range(15), *range(21, 32)],
        [*range(9), *range(15, 21), *range(32, 43)],
        [*range(3), *range(9, 21), *range(43, 54)],
        [0, 3, 4, 9, 10, 15, 16, 21, 22, 23, 32, 33, 34, 43, 44, 45],
        range(54, 65),
    ),
    # Ours, in the same pattern: classes in three, two, one and none of the sources.
    "digits": _numbered(
        CLASS_ORDER["digits"],
        [0, 1, 2, 3, 5],
        [0, 1, 2, 4, 6],
        [0, 1, 3, 4, 7],
        range(8),
        [8, 9],
    ),
}


def class_split_for(
    catalog: Catalog, sources: Sequence[str], file: str | None, benchmark: str | None
) -> ClassSplit:
    """The split in `file`, or else the benchmark's, in the catalog's spelling of each class."""
    built_in = "digits" if catalog.location == "digits" else benchmark
    if file:
        split = _read(Path(file), catalog, sources)
    elif built_in in CLASS_SPLITS:
        split = CLASS_SPLITS[built_in]
    else:
        raise InputError(
            "Only PACS, Office-Home and digits have a built-in open-set split. Give `class_split`, "
            "a file with the lists 'sources' (the classes of each), 'known' and 'unknown'."
        )
    if len(split.sources) != len(sources):
        raise InputError(
            f"The class split is for {len(split.sources)} sources, but there are {len(sources)}: "
            f"{', '.join(sources)}. Change `target`, or give another `class_split`."
        )
    kept = [_as_spelled(names, catalog) for names in split.sources]
    known = _as_spelled(split.known, catalog)
    unseen = _as_spelled(split.unknown, catalog)
    trained = set().union(*kept)
    if wrong := (set(known) - trained) | (set(unseen) & trained):
        raise InputError(
            f"The class split misplaces {', '.join(sorted(wrong))}: a known class must be in some "
            "source, and an unknown one in none."
        )
    if not (known and unseen and all(kept)):
        raise InputError("Every list in a class split needs at least one class.")
    return ClassSplit(tuple(kept), known, unseen)


def _read(path: Path, catalog: Catalog, sources: Sequence[str]) -> ClassSplit:
    table = read_table(path)
    named = table.get("sources")
    if isinstance(named, dict):
        by_domain = {catalog.domains[catalog.find_domain(name)]: named[name] for name in named}
        if missing := [name for name in sources if name not in by_domain]:
            raise InputError(f"{path} lists no classes for the source {missing[0]}. Add them.")
        table["sources"] = [by_domain[name] for name in sources]
    try:
        return TypeAdapter(ClassSplit).validate_python(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}, at {'.'.join(map(str, first['loc']))}: {first['msg'].lower()}. A class "
            "split has 'sources', 'known' and 'unknown', with class names in quotes."
        ) from error


def _as_spelled(names: Iterable[str], catalog: Catalog) -> tuple[str, ...]:
    spelling = {plain(name): name for name in catalog.classes}
    found = [name if name in catalog.classes else spelling.get(plain(name), name) for name in names]
    if missing := [name for name in found if name not in catalog.classes]:
        raise unknown("class", missing[0], catalog.classes)
    return tuple(found)

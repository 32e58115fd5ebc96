"""List files such as `photo_train_kfold.txt`, whose lines hold an image's path and a number.

The lists decide which images belong to a domain, and to which split. Class names come from the
images' folders, so it does not matter whether the numbers start at 0 or 1, or how they are ordered.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from edm_train.console import track
from edm_train.data.assemble import Entry, Found
from edm_train.data.decode import is_image_name
from edm_train.data.layouts.folders import NOT_CLASSES
from edm_train.data.layouts.locate import Locator
from edm_train.data.layouts.source import Source
from edm_train.data.spelling import SPLITS, counted, plain, some, split_named
from edm_train.data.trees import Folder, Listing, Tree, text_of
from edm_train.errors import InputError

LIST_NAME = re.compile(rf"(.*?)(?:(?:^|[_-])({'|'.join(SPLITS)}))?(?:_kfold)?\.txt", re.I | re.S)
LINE = re.compile(r'"?(.*?[^\s",;])"?[\s,;]+"?(-?\d{1,9})(?:\.0)?"?[\s,;]*')
MAX_LINE = 1000
USUAL_FOLDERS = ("splits", "image_list")
# PACS's test list repeats train and crossval, so an image keeps the first of these that lists it.
PRECEDENCE = ("train", "val", "test", "")


class ListFile(NamedTuple):
    path: str
    domain: str
    """Empty for a list of all domains, such as `train.txt`."""
    split: str


class Line(NamedTuple):
    entry: Entry
    number: int


def read(source: Source) -> Found | None:
    """Accepts images with lists beside them."""
    lists = find_lists(source.listing, source.by_folders, None)
    if not lists or not source.by_folders.entries:
        return None
    encoding = source.options.encoding
    return read_lists(source.tree, source.listing, lists, source.by_folders, encoding)


def read_selection(source: Source) -> Found | None:
    """Accepts a folder such as Dassl's `splits_mini`, whose lists select the images beside it."""
    folder = source.tree.root
    is_named_so = isinstance(source.tree, Folder) and folder.name.startswith(USUAL_FOLDERS)
    if not is_named_so or source.by_folders.entries or not source.paths((".txt",)):
        return None
    above = Source(Folder(folder.parent), source.options)
    if not (lists := find_lists(above.listing, above.by_folders, folder.name)):
        raise InputError(
            f"No file in {folder} is named like <domain>_train.txt. "
            f"To use all the images, pass {folder.parent}."
        )
    found = read_lists(above.tree, above.listing, lists, above.by_folders, source.options.encoding)
    chosen = {file.domain for file in lists}
    entries = [entry for entry in found.entries if entry.domain in chosen or "" in chosen]
    return Found(found.layout, entries, found.problems, reader=above.tree)


def find_lists(listing: Listing, by_folders: Found, within: str | None) -> list[ListFile]:
    """The lists named after a domain or a split, from one folder if several have them."""
    names = {plain(name): name for folder in listing.files for name in folder.split("/")}
    domains = {plain(domain): domain for domain in {entry.domain for entry in by_folders.entries}}
    places: dict[str, list[ListFile]] = defaultdict(list)
    for path in listing.paths((".txt",)):
        folder, _, name = path.rpartition("/")
        match = LIST_NAME.fullmatch(name)
        assert match, "every name that ends in .txt matches"
        stem, split = match[1], split_named(match[2] or "") or ""
        above, _, folder_name = folder.rpartition("/")
        if plain(stem or folder_name) in domains:
            place = above if plain(folder_name) == plain(stem or folder_name) else folder
            places[place].append(ListFile(path, domains[plain(stem or folder_name)], split))
        elif len(domains) < 2 and (split or folder_name in USUAL_FOLDERS or plain(stem) in names):
            places[folder].append(ListFile(path, names.get(plain(stem), stem), split))
        elif split and not stem:
            places[folder].append(ListFile(path, "", split))
    if within is not None:
        return places[within]

    def rank(place: str) -> tuple[bool, int]:
        return place.rpartition("/")[2] in USUAL_FOLDERS, len(places[place])

    return places[max(places, key=rank)] if places else []


def read_lists(
    tree: Tree,
    listing: Listing,
    lists: list[ListFile],
    by_folders: Found,
    encoding: str | None = None,
) -> Found:
    """`by_folders`, with each domain that has lists taken from them instead."""
    problems: list[str] = []
    locate = Locator(listing)
    in_folders = {entry.path: entry for entry in by_folders.entries}
    has_domain_folders = by_folders.has_domains
    lines: dict[str, Line] = {}
    missing: dict[str, None] = {}
    for file in sorted(lists, key=lambda file: PRECEDENCE.index(file.split)):
        repeated = []
        for listed, number in _parse(tree, file.path, encoding):
            path = locate(listed, file.domain)
            if path is None:
                missing[listed] = None
            elif path in lines:
                if (lines[path].entry.split, file.split) == ("train", "val"):
                    repeated.append(path)
            else:
                seen = in_folders.get(path) or Entry(path, "")
                domain = file.domain or seen.domain
                label = seen.label if has_domain_folders else _folder_name(path, domain)
                if domain:
                    lines[path] = Line(Entry(seen.path, domain, label, file.split), number)
        if repeated:
            problems.append(f"{file.path} repeats training images, kept there: {some(repeated)}.")
    if missing:
        problems.append(
            f"Left out {counted(len(missing), 'listed image')} not found: {some(missing)}."
        )
    if not lines:
        return Found(by_folders.layout, by_folders.entries, by_folders.problems + problems)

    entries = _labelled(list(lines.values()), problems)
    listed_domains = {entry.domain for entry in entries}
    unlisted = []
    for entry in by_folders.entries:
        if entry.path not in lines:
            is_listless = has_domain_folders and entry.domain not in listed_domains
            entries.append(entry) if is_listless else unlisted.append(entry.path)
    if unlisted:
        problems.append(f"Left out {counted(len(unlisted), 'image')} in no list: {some(unlisted)}.")
    layout = f"{by_folders.layout}, with lists such as {lists[0].path}"
    return Found(
        layout, entries, (by_folders if has_domain_folders else listing).problems + problems
    )


def _parse(tree: Tree, path: str, encoding: str | None) -> Iterator[tuple[str, int]]:
    """Nothing, for a text file that only has a list's name."""
    name = str(tree.root / path)
    lines = text_of(tree, path, encoding).split("\n")
    malformed, is_list = None, False
    for index, line in enumerate(track(map(str.strip, lines), f"Reading {path}", len(lines)), 1):
        match = LINE.fullmatch(line) if len(line) < MAX_LINE else None
        if match and is_image_name(match[1]):
            is_list = True
            yield match[1], int(match[2])
        elif line and not line.startswith("#") and (is_list or is_image_name(line)):
            malformed = malformed or f"{name}, line {index}, reads {line[:200]!r}"
    if is_list and malformed:
        raise InputError(f"{malformed}. Each line needs an image's path, a space and a number.")


def _folder_name(path: str, domain: str) -> str:
    name = path.rpartition("/")[0].rpartition("/")[2]
    return "" if plain(name) in {plain(domain), *NOT_CLASSES} else name


def _labelled(lines: list[Line], problems: list[str]) -> list[Entry]:
    """Entries whose classes are their folders' names if they have any, and else their numbers."""
    if not any(line.entry.label for line in lines):
        _refuse_mixed_bases(lines)
        return [entry._replace(label="" if n < 0 else str(n)) for entry, n in lines]
    numbers: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for entry, number in lines:
        numbers[entry.domain, entry.label][number] += 1
    usual = {cell: counts.most_common(1)[0][0] for cell, counts in numbers.items()}
    odd = [e.path for e, number in lines if e.label and number != usual[e.domain, e.label]]
    if 4 * len(odd) > len(lines):
        raise InputError(
            f"The lists and the folders disagree on the class of {counted(len(odd), 'image')}, "
            f"such as {odd[0]}. Correct the lists, or give the labels in a manifest."
        )
    if odd:
        problems.append(
            f"The lists number {counted(len(odd), 'image')} unlike the rest of the class folder, "
            f"whose name is used: {some(odd)}."
        )
    if loose := [entry.path for entry, number in lines if not entry.label and number >= 0]:
        problems.append(
            f"Read {counted(len(loose), 'listed image')} in no class folder as unlabelled: "
            f"{some(loose)}. To label them, use class folders or a manifest."
        )
    return [line.entry for line in lines]


def _refuse_mixed_bases(lines: list[Line]) -> None:
    numbers = defaultdict(set)
    for entry, number in lines:
        numbers[entry.domain].add(number)
    for (low, own), (high, other) in permutations(numbers.items(), 2):
        if min(own) == 0 and {number + 1 for number in own} == other:
            raise InputError(
                f"The lists number classes from 0 in {low} and from 1 in {high}, and there are "
                "no class folders to go by. Number them alike."
            )

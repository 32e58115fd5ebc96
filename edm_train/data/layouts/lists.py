"""List files such as `photo_train_kfold.txt`, whose lines hold an image's path and a number.

The lists decide which images belong to a domain, and to which split. Class names come from the
images' folders, so it does not matter whether the numbers start at 0 or 1, or how they are ordered.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from edm_train.base.errors import InputError
from edm_train.base.words import counted, some
from edm_train.data.catalog import Entry, Found
from edm_train.data.images.decode import is_image_name
from edm_train.data.layouts.folders import NOT_CLASSES, Source
from edm_train.data.layouts.trees import Folder, folders_of
from edm_train.data.spelling import SPLITS, plain, split_named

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


def read(source: Source) -> Found | None:
    """Accepts images with lists beside them, or a folder of lists such as `splits_mini`."""
    if source.by_folders.entries:
        places = _find_lists(source)
        usual = [place for place in places if place.rpartition("/")[2] in USUAL_FOLDERS]
        lists = max((places[place] for place in usual or places), key=len, default=None)
        return _read_lists(source, lists) if lists else None
    folder = source.tree.root
    if not (folder.is_dir() and folder.name.startswith(USUAL_FOLDERS) and source.paths((".txt",))):
        return None
    above = Source(Folder(folder.parent), source.options)
    if not (lists := _find_lists(above).get(folder.name)):
        raise InputError(
            f"No file in {folder} is named like <domain>_train.txt. "
            f"To use all the images, pass {folder.parent}."
        )
    found, chosen = _read_lists(above, lists), {file.domain for file in lists}
    entries = [entry for entry in found.entries if entry.domain in chosen or "" in chosen]
    return Found(found.layout, entries, found.problems, reader=above.tree)


def _find_lists(source: Source) -> dict[str, list[ListFile]]:
    """The lists that are named after a domain or a split, by the folder that holds them."""
    names = {plain(name): name for folder in source.listing.files for name in folder.split("/")}
    domains = {plain(name): name for name in {e.domain for e in source.by_folders.entries}}
    places = defaultdict(list)
    for path in source.paths((".txt",)):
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
    return places


def _read_lists(source: Source, lists: list[ListFile]) -> Found:
    """What the folders say, with each domain that has lists taken from those instead."""
    by_folders, has_domains = source.by_folders, source.by_folders.has_domains
    lines: dict[str, tuple[Entry, int]] = {}
    missing, problems = set(), []
    for file in sorted(lists, key=lambda file: PRECEDENCE.index(file.split)):
        repeated = []
        for listed, number in _parse(source, file.path):
            if not (path := _located(source, listed, file.domain)):
                missing.add(listed)
            elif path not in lines:
                seen = source.folder_entries.get(path, Entry(path, ""))
                if domain := file.domain or seen.domain:
                    label = seen.label if has_domains else _folder_name(path, domain)
                    lines[path] = Entry(path, domain, label, file.split), number
            elif (lines[path][0].split, file.split) == ("train", "val"):
                repeated.append(path)
        if repeated:
            problems.append(f"{file.path} repeats training images, kept there: {some(repeated)}.")
    if missing:
        count = counted(len(missing), "listed image")
        problems.append(f"Left out {count} not found: {some(sorted(missing))}.")
    if not lines:
        return Found(by_folders.layout, by_folders.entries, by_folders.problems + problems)

    entries = _labelled(list(lines.values()), problems)
    listed_domains = {entry.domain for entry in entries}
    others = [entry for entry in by_folders.entries if entry.path not in lines]
    entries += [entry for entry in others if has_domains and entry.domain not in listed_domains]
    if unlisted := [e.path for e in others if not has_domains or e.domain in listed_domains]:
        problems.append(f"Left out {counted(len(unlisted), 'image')} in no list: {some(unlisted)}.")
    problems[:0] = (by_folders if has_domains else source.listing).problems
    return Found(f"{by_folders.layout}, with lists such as {lists[0].path}", entries, problems)


def _located(source: Source, listed: str, domain: str) -> str | None:
    paths, shared = source.find(listed, within=domain)
    return paths[0] if len(paths) == 1 and (shared or not folders_of(listed)) else None


def _parse(source: Source, path: str) -> Iterator[tuple[str, int]]:
    """Nothing, for a text file that only has a list's name."""
    malformed, is_list = None, False
    for index, line in enumerate(map(str.strip, source.text(path).split("\n")), 1):
        match = LINE.fullmatch(line) if len(line) < MAX_LINE else None
        if match and is_image_name(match[1]):
            is_list = True
            yield match[1], int(match[2])
        elif line and not line.startswith("#") and (is_list or is_image_name(line)):
            malformed = malformed or f"{path}, line {index}, reads {line[:200]!r}"
    if is_list and malformed:
        raise InputError(f"{malformed}. Each line needs an image's path, a space and a number.")


def _folder_name(path: str, domain: str) -> str:
    name = path.rpartition("/")[0].rpartition("/")[2]
    return "" if plain(name) in {plain(domain), *NOT_CLASSES} else name


def _labelled(lines: list[tuple[Entry, int]], problems: list[str]) -> list[Entry]:
    """Entries whose classes are their folders' names if they have any, and else their numbers."""
    if not any(entry.label for entry, _ in lines):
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
    return [entry for entry, _ in lines]


def _refuse_mixed_bases(lines: list[tuple[Entry, int]]) -> None:
    numbers = defaultdict(set)
    for entry, number in lines:
        numbers[entry.domain].add(number)
    for (low, own), (high, other) in permutations(numbers.items(), 2):
        if min(own) == 0 and {number + 1 for number in own} == other:
            raise InputError(
                f"The lists number classes from 0 in {low} and from 1 in {high}, and there are "
                "no class folders to go by. Number them alike."
            )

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
from edm_train.data.layouts.folders import NOT_CLASSES, DataRoot
from edm_train.data.layouts.trees import Folder, folders_of
from edm_train.data.spelling import SPLITS, plain, split_named

LIST_NAME = re.compile(rf"(.*?)(?:(?:^|[_-])({'|'.join(SPLITS)}))?(?:_kfold)?\.txt", re.I | re.S)
LINE = re.compile(r'"?(.*?[^\s",;])"?[\s,;]+"?(-?\d{1,9})(?:\.0)?"?[\s,;]*')
MAX_LINE = 1000
"""Longer lines are not matched against LINE, which would be slow on them. Set by hand."""
MOST_MISNUMBERED = 1 / 4
"""If the lists and folders disagree on more of the images, neither is trusted. Set by hand."""
USUAL_FOLDERS = ("splits", "image_list")
# PACS's test list repeats train and crossval, so an image keeps the first of these that lists it.
PRECEDENCE = ("train", "val", "test", "")


class ListFile(NamedTuple):
    path: str
    domain: str
    """Empty for a list of all domains, such as `train.txt`."""
    split: str


def read(source: DataRoot) -> Found | None:
    """Accepts images with lists beside them, or a folder of lists such as `splits_mini`."""
    if source.by_folders.entries:
        places = _find_lists(source)
        usual = [place for place in places if place.rpartition("/")[2] in USUAL_FOLDERS]
        lists = max((places[place] for place in usual or places), key=len, default=None)
        return _read_lists(source, lists) if lists else None
    folder = source.tree.root
    is_list_folder = folder.is_dir() and folder.name.startswith(USUAL_FOLDERS)
    if not (is_list_folder and source.paths((".txt",))):
        return None
    above = DataRoot(Folder(folder.parent), source.options)
    lists = _find_lists(above).get(folder.name)
    if not lists:
        raise InputError(
            f"No file in {folder} is named like <domain>_train.txt. "
            f"To use all the images, pass {folder.parent}."
        )
    found = _read_lists(above, lists)
    chosen = {file.domain for file in lists}
    entries = [entry for entry in found.entries if entry.domain in chosen or "" in chosen]
    return Found(found.layout, entries, found.problems, reader=above.tree)


def _find_lists(source: DataRoot) -> dict[str, list[ListFile]]:
    """The lists that are named after a domain or a split, by the folder that holds them."""
    names = {plain(name): name for folder in source.listing.files for name in folder.split("/")}
    domains = {plain(name): name for name in {e.domain for e in source.by_folders.entries}}
    places = defaultdict(list)
    for path in source.paths((".txt",)):
        folder, _, name = path.rpartition("/")
        match = LIST_NAME.fullmatch(name)
        assert match, "every name that ends in .txt matches"
        stem = match[1]
        split = split_named(match[2] or "") or ""
        above, _, folder_name = folder.rpartition("/")
        domain_key = plain(stem or folder_name)  # As in photo_train.txt, or photo/train.txt.
        if domain_key in domains:
            # Lists that lie each in its domain's folder belong together.
            place = above if plain(folder_name) == domain_key else folder
            places[place].append(ListFile(path, domains[domain_key], split))
        elif len(domains) < 2 and (split or folder_name in USUAL_FOLDERS or plain(stem) in names):
            # The folders show no domains, so the lists' names give them.
            places[folder].append(ListFile(path, names.get(plain(stem), stem), split))
        elif split and not stem:
            places[folder].append(ListFile(path, "", split))
    return places


def _read_lists(source: DataRoot, lists: list[ListFile]) -> Found:
    """What the folders say, with each domain that has lists taken from those instead."""
    by_folders = source.by_folders
    has_domains = by_folders.has_domains
    lines: dict[str, tuple[Entry, int]] = {}  # By path: the image, and its class number.
    missing = set()
    problems = []
    for file in sorted(lists, key=lambda file: PRECEDENCE.index(file.split)):
        repeated = []
        claimed = []
        for listed, number in _parse(source, file.path):
            path = _located(source, listed, file.domain)
            if not path:
                missing.add(listed)
            elif path not in lines:
                in_folders = source.folder_entries.get(path, Entry(path, ""))
                if domain := file.domain or in_folders.domain:
                    label = in_folders.label if has_domains else _folder_name(path, domain)
                    lines[path] = Entry(path, domain, label, file.split), number
            elif file.domain not in ("", lines[path][0].domain):
                claimed.append(path)
            elif (lines[path][0].split, file.split) == ("train", "val"):
                repeated.append(path)
        if claimed:
            problems.append(f"{file.path} repeats images of another domain: {some(claimed)}.")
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
    unlisted = []
    for entry in others:
        if has_domains and entry.domain not in listed_domains:
            entries.append(entry)
        else:
            unlisted.append(entry.path)
    if unlisted:
        problems.append(f"Left out {counted(len(unlisted), 'image')} in no list: {some(unlisted)}.")
    folder_problems = by_folders.problems if has_domains else source.listing.problems
    layout = f"{by_folders.layout}, with lists such as {lists[0].path}"
    return Found(layout, entries, folder_problems + problems)


def _located(source: DataRoot, listed: str, domain: str) -> str | None:
    """The one image that a listed path means. If it names folders, the innermost must agree."""
    paths, shared_folders = source.find(listed, within=domain)
    folders_agree = shared_folders > 0 or not folders_of(listed)
    return paths[0] if len(paths) == 1 and folders_agree else None


def _parse(source: DataRoot, path: str) -> Iterator[tuple[str, int]]:
    """Each line's path and number. A text file that is only named like a list gives none."""
    malformed = None
    is_list = False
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
    misnumbered = [e.path for e, number in lines if e.label and number != usual[e.domain, e.label]]
    if len(misnumbered) > MOST_MISNUMBERED * len(lines):
        raise InputError(
            "The lists and the folders disagree on the class of "
            f"{counted(len(misnumbered), 'image')}, such as {misnumbered[0]}. "
            "Correct the lists, or give the labels in a manifest."
        )
    if misnumbered:
        problems.append(
            f"The lists number {counted(len(misnumbered), 'image')} unlike the rest of the class "
            f"folder, whose name is used: {some(misnumbered)}."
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
    for low, high in permutations(numbers, 2):
        if min(numbers[low]) == 0 and {number + 1 for number in numbers[low]} == numbers[high]:
            raise InputError(
                f"The lists number classes from 0 in {low} and from 1 in {high}, and there are "
                "no class folders to go by. Number them alike."
            )

"""Domains, splits and classes, from the way in which image folders are nested."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from edm_train.base.errors import InputError
from edm_train.base.text import decode_text
from edm_train.base.words import counted, some
from edm_train.config.reading import ReadOptions
from edm_train.data.benchmarks import resembled
from edm_train.data.catalog import Entry, Found
from edm_train.data.images import dicom
from edm_train.data.images.decode import COMMON_SUFFIXES, FOREIGN_SUFFIXES, SUFFIXES
from edm_train.data.layouts.trees import Finder, Folder, Listing, Zip, join
from edm_train.data.spelling import plain, split_named

NOT_CLASSES = {"images", "imgs", "unlabelled", "unlabeled"}
"""Names of folders that only hold images, and say nothing of their class."""
CONTAINERS = (
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".npy", ".npz", ".h5", ".hdf5"),
    *(".mp4", ".mov", ".avi", ".mkv", ".webm", ".mpg"),
)
"""Of files that may hold pictures, which are not read from them."""


@dataclass
class DataRoot:
    """A folder or zip, and what its folders say. Lists and tables are checked against that."""

    tree: Folder | Zip
    options: ReadOptions
    file: str = ""
    """The one file in `tree` that the user named, if any."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """Why each table that lies beside the images was not used."""

    @cached_property
    def listing(self) -> Listing:
        return self.tree.scan()

    @property
    def suffixes(self) -> tuple[str, ...]:
        if self.options.rules.reads_dicom:
            return SUFFIXES + dicom.SUFFIXES
        return SUFFIXES if self.options.rules.lists_every_image_type else COMMON_SUFFIXES

    @cached_property
    def unnamed_dicom(self) -> set[str]:
        """The DICOM files that only their content shows to be so."""
        paths = self.listing.paths(("",)) if self.options.rules.reads_dicom else []
        return {
            path
            for path in filter(dicom.lacks_suffix, paths)
            if dicom.has_signature(self.tree.head(path, dicom.HEAD_BYTES))
        }

    @cached_property
    def images(self) -> list[str]:
        return sorted([*self.listing.paths(self.suffixes), *self.unnamed_dicom])

    @cached_property
    def find(self) -> Finder:
        return Finder(self.images)

    @cached_property
    def by_folders(self) -> Found:
        found = read_folders(nest(self, self.suffixes))
        found.problems += self.listing.problems
        return found

    @cached_property
    def folder_entries(self) -> dict[str, Entry]:
        """Those of `by_folders`, or none where the folders make no sense without a table."""
        try:
            return {entry.path: entry for entry in self.by_folders.entries}
        except InputError:
            return {}

    def paths(self, suffixes: tuple[str, ...]) -> list[str]:
        if self.file:
            return [self.file] if self.file.lower().endswith(suffixes) else []
        return self.listing.paths(suffixes)

    def read(self, path: str) -> bytes:
        try:
            return self.tree.read(path)
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"Cannot read {self.tree.root / path}: {reason}.") from error

    def text(self, path: str) -> str:
        return decode_text(self.read(path), str(self.tree.root / path), self.options.encoding)


@dataclass(eq=False)
class Node:
    """A folder."""

    name: str
    path: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    subfolders: list["Node"] = field(default_factory=list)

    @cached_property
    def total(self) -> int:
        return len(self.images) + sum(folder.total for folder in self.subfolders)

    @cached_property
    def children(self) -> list["Node"]:
        """The subfolders that lead to images."""
        return [folder for folder in self.subfolders if folder.total]

    @cached_property
    def is_flat(self) -> bool:
        """Whether it holds its images itself, as a class does, give or take a stray subfolder."""
        return 2 * len(self.images) > self.total or not self.children

    @cached_property
    def is_deep(self) -> bool:
        """Whether its subfolders are divided again, as domains are into classes."""
        flat = sum(child.is_flat for child in self.children)
        return not self.is_flat and 2 * flat <= len(self.children)

    def walk(self) -> Iterator["Node"]:
        yield self
        for folder in self.subfolders:
            yield from folder.walk()


def nest(source: DataRoot, suffixes: tuple[str, ...]) -> Node:
    """The tree of folders, from its top. Files with these suffixes are its images."""
    nodes = {"": Node(source.tree.root.resolve().name.removesuffix(".zip"), "")}

    def node_at(path: str) -> Node:
        if path not in nodes:
            parent, _, folder_name = path.rpartition("/")
            nodes[path] = Node(folder_name, path)
            node_at(parent).subfolders.append(nodes[path])
        return nodes[path]

    for path, names in sorted(source.listing.files.items()):
        node = node_at(path)
        for name in sorted(names):
            if name.lower().endswith(suffixes) or join(path, name) in source.unnamed_dicom:
                node.images.append(name)
            else:
                node.others.append(name)
    return nodes[""]


def read_folders(top: Node) -> Found:
    root = _root(top)
    is_one_domain = all(child.is_flat for child in root.children)
    domains = [("", root)] if is_one_domain else _domain_folders(root)
    found = Found(f"folders under {root.path}" if root.path else "folders", [])
    if is_one_domain:
        found.problems.append(
            f"Read {root.name} as a single domain. For several, pass the folder above it."
        )
    class_folders = []
    for domain_split, domain in domains:
        for split, label, folder in _class_folders(domain, domain_split):
            found.entries += _entries(folder, domain.name, label, split)
            class_folders.append(folder)
    found.problems += _oddities(top, root, class_folders)
    return found


def read_domain(top: Node, domain: str, classes: Collection[str]) -> list[Entry]:
    """Every image under `top`, labelled if it lies in a class folder.

    A folder that is divided again, as by patient, is a class only if it is one of `classes`.
    """
    known = set(map(plain, classes))
    entries: list[Entry] = []
    for _, label, folder in _class_folders(top, ""):
        if folder.is_flat or plain(label) in known:
            entries += _entries(folder, domain, label)
    taken = {entry.path for entry in entries}
    return entries + [entry for entry in _entries(top, domain, "") if entry.path not in taken]


def other_files(folders: Iterable[Node]) -> Iterator[str]:
    if others := sorted(join(node.path, name) for node in folders for name in node.others):
        yield f"Left out {counted(len(others), 'file')} of no known image type: {some(others)}."


def _entries(folder: Node, domain: str, label: str, split: str = "") -> Iterator[Entry]:
    """Every image under a class's folder. If `split` is not given, a subfolder may name it."""
    for node in folder.walk():
        named_split = None if node is folder else split_named(node.name)
        for name in node.images:
            yield Entry(join(node.path, name), domain, label, split or named_split or "")


def _splits(node: Node) -> list[tuple[str, Node]]:
    """Subfolders that are splits. One `train` among other names is a class, as in DomainNet."""
    named = [(split_named(child.name), child) for child in node.children]
    splits = [(split, child) for split, child in named if split]
    if 2 * len(splits) <= len(node.children):
        return []
    is_lone_class = len(splits) == 1 and splits[0][1].is_flat
    return [] if is_lone_class else splits


def _class_folders(domain: Node, split: str) -> Iterator[tuple[str, str, Node]]:
    """A domain's (split, class, folder). The class is "" for unlabelled images."""
    children = domain.children
    if domain.is_flat:
        yield split, "", domain
    elif splits := _splits(domain):
        for child_split, child in splits:
            yield from _class_folders(child, child_split)
    elif len(children) == 1 and plain(children[0].name) in {plain(domain.name), *NOT_CLASSES}:
        yield from _class_folders(children[0], split)
    else:
        for child in children:
            label = "" if plain(child.name) in NOT_CLASSES else child.name
            yield split, label, child


def _domain_folders(root: Node) -> list[tuple[str, Node]]:
    """Each domain's folder, with the split that it lies in if splits come above domains."""
    splits = _splits(root)
    if any(child.is_deep for _, child in splits):
        return [(split, domain) for split, child in splits for domain in child.children]
    return [("", child) for child in root.children]


def _has_domains(node: Node) -> bool:
    """Whether two of its subfolders have a class in common."""
    pairs = {
        (plain(domain.name), plain(label))
        for split, domain in _domain_folders(node)
        for _, label, _ in _class_folders(domain, split)
        if label and not split_named(domain.name)
    }
    return len({label for _, label in pairs}) < len(pairs)


def _data_sets(node: Node) -> list[Node]:
    """The outermost folders that hold domains. A folder of several benchmarks is not one."""
    inner = [found for child in node.children for found in _data_sets(child)]
    holds_benchmark = any(resembled([child.name for child in one.children]) for one in inner)
    if _has_domains(node) and (_splits(node) or not holds_benchmark):
        return [node]
    return inner


def _root(top: Node) -> Node:
    """The folder that holds the domains, inside any wrappers."""
    data_sets = _data_sets(top)
    if len(data_sets) > 1:
        raise InputError(
            f"{top.name} holds several data sets: {some([node.path for node in data_sets])}. "
            "Pass one of them."
        )
    if data_sets:
        return data_sets[0]
    root = top
    while len(root.children) == 1 and not root.is_flat and root.children[0].is_deep:
        root = root.children[0]
    return root


def _oddities(top: Node, root: Node, class_folders: list[Node]) -> Iterator[str]:
    used = {node for folder in class_folders for node in folder.walk()}
    for node in top.walk():
        if node.images and node not in used:
            paths = [join(node.path, name) for name in node.images]
            yield f"Left out {counted(len(paths), 'image')} in no class folder: {some(paths)}."
    named_as_empty: set[Node] = set()
    for node in root.walk():
        for folder in node.subfolders if node.total else ():
            if not folder.total and not any(name.endswith(".txt") for name in folder.others):
                named_as_empty.update(folder.walk())
                yield f"Left out the folder {folder.path}, which holds no images."
    yield from other_files(used)
    unread = [
        join(node.path, name)
        for node in top.walk()
        if node not in used and node not in named_as_empty
        for name in node.others
        if name.lower().endswith((*FOREIGN_SUFFIXES, *CONTAINERS))
    ]
    if unread:
        yield f"Left out {counted(len(unread), 'file')} that may hold images: {some(unread)}."
    nested = [folder.path for folder in class_folders if folder.children and not _splits(folder)]
    if nested:
        yield f"Read the subfolders of {some(nested)} as part of them, not as classes."

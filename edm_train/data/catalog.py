"""What a data set holds, with one class map and one order whatever its layout on disk."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from edm_train.base.console import track
from edm_train.base.errors import InputError, unknown
from edm_train.config.formats import Rules
from edm_train.data.benchmarks import WRITERS, resembled
from edm_train.data.spelling import plain, printable, unsigned

UNLABELLED = -1
NO_LABEL = re.compile(
    r"[\W_]*(no(label|class)(s|es)?|to(be)?label(l?ed)?|unsorted|unassigned"
    r"|(un|not)(labell?ed|annotated|classified|categori[sz]ed|tagged))(images|data)?\W*"
)
"""What labelling tools and people call the images that still lack a label."""


class Reader(Protocol):
    def read(self, path: str) -> bytes:
        """Raises OSError if it cannot."""

    def version(self, path: str) -> str:
        """Changes whenever the file does."""


class ImageFiles(Protocol):
    """The encoded images of a catalog, by row. Safe to use from several threads."""

    def read(self, row: int) -> bytes:
        """The encoded file. Raises OSError if it cannot be read."""

    def stamp(self) -> str:
        """A digest that changes whenever a file or the row order does, without reading images."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """One row per image, sorted by domain, class and file name in every layout."""

    location: str
    """An absolute path or a built-in name, from which `open_catalog` finds this data again."""
    layout: str
    """The layout that was detected, in words for people. No code depends on them."""
    classes: tuple[str, ...]
    """Every class of any domain, sorted by name."""
    domains: tuple[str, ...]
    names: Sequence[str]
    """Per row: the image's name, for messages."""
    domain: np.ndarray
    """Per row: an index into `domains`."""
    label: np.ndarray
    """Per row: an index into `classes`, or UNLABELLED."""
    files: ImageFiles
    split: np.ndarray | None = None
    """Per row: "train", "val", "test" or "", where the data brings its own split."""
    split_is_binding: bool = False
    """True for a manifest's column. A benchmark's lists apply only when asked for."""
    group: np.ndarray | None = None
    """Per row: the patient, slide or video that `group_column` gives, or "" for none."""
    benchmark: str | None = None
    """A key of BENCHMARKS, when domains and classes are that benchmark's."""
    problems: tuple[str, ...] = ()
    """What looked wrong while listing, but does not prevent training."""
    scope: tuple[str, ...] = ()
    """What was added to or sampled from the data at `location`, so that caches keep them apart."""
    is_loose: bool = False
    """True for images that were given as they are, with no domains: the domain's name is ours."""

    def __len__(self) -> int:
        return len(self.domain)

    def counts(self) -> dict[str, int]:
        """Images per domain."""
        counts = np.bincount(self.domain, minlength=len(self.domains))
        return dict(zip(self.domains, counts.tolist(), strict=True))

    def holds(self, name: str) -> bool:
        """Whether it is the data set that `download` calls so, wherever it lies."""
        if name != WRITERS:
            return self.benchmark == name
        are_writers = all(re.fullmatch(r"w\d{4}", domain) for domain in self.domains)
        return are_writers and set(self.classes) <= set("0123456789")

    def has_domain(self, name: str) -> bool:
        try:
            self.find_domain(name)
        except InputError:
            return False
        return True

    def find_domain(self, name: str) -> int:
        """The index of a domain, in any spelling. A benchmark's also go by their initials."""
        if name in self.domains:
            return self.domains.index(name)
        benchmark = resembled(self.domains)
        matches = [
            index
            for index, domain in enumerate(self.domains)
            if plain(name) == plain(domain) or (benchmark and benchmark.is_spelling(name, domain))
        ]
        if len(matches) != 1:
            raise unknown("domain", name, self.domains)
        return matches[0]


class Entry(NamedTuple):
    """An image as its layout describes it, with "" for whatever that does not say."""

    path: str
    domain: str
    label: str = ""
    split: str = ""
    group: str = ""
    place: int = 0
    """Sorts before all else, so that images given one by one keep their order."""


@dataclass
class Found:
    """What a layout's reader found, before `assemble` makes a Catalog of it."""

    layout: str
    entries: list[Entry]
    problems: list[str] = field(default_factory=list)
    split_is_binding: bool = False
    reader: Reader | None = None
    """Holds the images, if they are not files under the folder that was opened."""
    is_from_table: bool = False
    """True if a manifest or a parquet file gave the entries, and not folders or lists."""

    @property
    def has_domains(self) -> bool:
        return len({entry.domain for entry in self.entries}) > 1


@dataclass(frozen=True)
class NamedFiles:
    """ImageFiles for any Reader."""

    reader: Reader
    paths: Sequence[str]

    def read(self, row: int) -> bytes:
        return self.reader.read(self.paths[row])

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for path in track(self.paths, "Looking for changed files", len(self.paths)):
            digest.update(self.reader.version(path).encode(errors="surrogatepass") + b"\0")
        return digest.hexdigest()


def assemble(found: Found, reader: Reader, location: str, rules: Rules = Rules()) -> Catalog:  # noqa: B008
    """Merge the spellings of each name, number the names, and sort the images."""
    key = plain if rules.keeps_signs_in_names else unsigned
    problems = list(found.problems)
    pairs = {(entry.domain, entry.label) for entry in found.entries}
    labelled = [(domain, label) for domain, label in pairs if label]
    if rules.knows_unlabelled_folders:
        labelled = [pair for pair in labelled if not NO_LABEL.fullmatch(plain(pair[1]))]

    # From each spelling to the name that it stands for, and then to that name's number.
    domain_of = _unify("domain", [domain for domain, _ in pairs], key, (), problems)
    kept_apart = _distinct_classes(labelled, key)
    class_of = _unify("class", [label for _, label in labelled], key, kept_apart, problems)
    benchmark = _respell_benchmark(domain_of, class_of)
    domains = tuple(sorted(set(domain_of.values()), key=key))
    classes = tuple(sorted(set(class_of.values())))
    domain_numbers = {spelling: domains.index(name) for spelling, name in domain_of.items()}
    class_numbers = {spelling: classes.index(name) for spelling, name in class_of.items()}

    def order(entry: Entry) -> tuple[int, int, int, str, str]:
        label = class_numbers.get(entry.label, UNLABELLED)
        file_name = entry.path.rpartition("/")[2]
        return entry.place, domain_numbers[entry.domain], label, file_name, entry.path

    entries = sorted(found.entries, key=order)
    paths = tuple(entry.path for entry in entries)
    splits = [entry.split for entry in entries]
    groups = [entry.group for entry in entries]
    return Catalog(
        location=location,
        layout=printable(found.layout),
        classes=classes,
        domains=domains,
        names=list(map(printable, paths)),
        domain=np.array([domain_numbers[entry.domain] for entry in entries]),
        label=np.array([class_numbers.get(entry.label, UNLABELLED) for entry in entries]),
        files=NamedFiles(reader, paths),
        split=np.array(splits) if any(splits) else None,
        split_is_binding=found.split_is_binding and any(splits),
        group=np.array(list(map(printable, groups))) if any(groups) else None,
        benchmark=benchmark,
        problems=tuple(map(printable, problems)),
    )


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name))


def _distinct_classes(labelled: list[tuple[str, str]], key: Callable[[str], str]) -> set[str]:
    """The keys whose spellings are different classes, and not slips of the pen.

    That is so if two domains each have several of the spellings. For a single letter, such as `a`
    and `A`, one domain is enough.
    """
    spellings = {(key(domain), _tidy(label)) for domain, label in labelled}
    spelling_counts = Counter((domain, key(label)) for domain, label in spellings)
    domains_with_several = Counter(
        label for (_, label), count in spelling_counts.items() if count > 1
    )
    return {
        label
        for label, domains in domains_with_several.items()
        if domains > 1 or re.fullmatch(r"[^\W\d_]", label)
    }


def _unify(
    kind: str, names: list[str], key: Callable[[str], str], apart: Collection[str], notes: list[str]
) -> dict[str, str]:
    """Map each spelling of a name to its commonest one, unless its key is in `apart`."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in map(_tidy, sorted(names)):
        spellings[key(name)][name] += 1
    chosen = {}
    for shared_key, counts in spellings.items():
        if shared_key in apart:
            notes.append(f"Kept {' and '.join(counts)} apart, since they occur side by side.")
            continue
        chosen[shared_key] = max(counts, key=counts.__getitem__)
        if len(counts) > 1:
            notes.append(f"Read {' and '.join(counts)} as one {kind}, {chosen[shared_key]}.")
    return {name: chosen.get(key(_tidy(name)), _tidy(name)) for name in set(names)}


def _respell_benchmark(domain_of: dict[str, str], class_of: dict[str, str]) -> str | None:
    """If the data is exactly a benchmark, give it its names, so that all copies of it agree."""
    domains = set(domain_of.values())
    benchmark = resembled(domains)
    if not benchmark:
        return None
    published_domains = {name: benchmark.domain_named(name) or "" for name in domains}
    published_classes = {plain(name): name for name in benchmark.classes}
    has_its_domains = sorted(published_domains.values()) == sorted(benchmark.domains)
    has_its_classes = sorted(map(plain, set(class_of.values()))) == sorted(published_classes)
    if not (has_its_domains and has_its_classes):
        return None
    domain_of |= {spelling: published_domains[name] for spelling, name in domain_of.items()}
    class_of |= {spelling: published_classes[plain(name)] for spelling, name in class_of.items()}
    return benchmark.name

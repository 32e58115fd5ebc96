"""From what a layout's reader found to a Catalog: one class map and one order for them all."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edm_train.console import track
from edm_train.data.benchmarks import Benchmark, with_domains
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.gaps import class_gaps, departures
from edm_train.data.spelling import plain, printable
from edm_train.data.trees import Reader


class Entry(NamedTuple):
    path: str
    domain: str
    label: str = ""
    split: str = ""


@dataclass
class Found:
    layout: str
    entries: list[Entry]
    problems: list[str] = field(default_factory=list)
    split_is_binding: bool = False
    reader: Reader | None = None
    """Holds the images, if they are not files under the folder that was opened."""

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


def assemble(found: Found, reader: Reader, location: str) -> Catalog:
    problems = list(found.problems)
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in found.entries:
        groups[entry.domain, entry.label].append(entry)
    domain_names = _unify("domain", [domain for domain, _ in groups], set(), problems)
    labelled = [(domain, label) for domain, label in groups if label]
    class_names = _unify("class", [label for _, label in labelled], _distinct(labelled), problems)

    benchmark = _resembled(set(domain_names.values()), set(class_names.values()))
    is_benchmark = benchmark is not None and _adopt_names(benchmark, domain_names, class_names)
    domains = tuple(sorted(set(domain_names.values()), key=plain))
    classes = tuple(sorted(set(class_names.values())))

    domain_index = {name: index for index, name in enumerate(domains)}
    class_index = {name: index for index, name in enumerate(classes)}
    cells: dict[tuple[int, int], list[Entry]] = defaultdict(list)
    for (domain, label), group in groups.items():
        index = class_index[class_names[label]] if label else UNLABELLED
        cells[domain_index[domain_names[domain]], index] += group
    order = sorted(cells)
    entries = [entry for cell in order for entry in sorted(cells[cell], key=_file_name)]
    indices = np.repeat(np.array(order).T, [len(cells[cell]) for cell in order], axis=1)

    paths, splits = [entry.path for entry in entries], [entry.split for entry in entries]
    catalog = Catalog(
        location=location,
        layout=printable(found.layout),
        classes=classes,
        domains=domains,
        names=list(map(printable, paths)),
        domain=indices[0],
        label=indices[1],
        files=NamedFiles(reader, paths),
        split=np.array(splits) if any(splits) else None,
        split_is_binding=found.split_is_binding and any(splits),
        benchmark=benchmark.name if benchmark and is_benchmark else None,
    )
    problems += [*class_gaps(catalog), *(departures(catalog, benchmark) if benchmark else ())]
    return replace(catalog, problems=tuple(map(printable, problems)))


def _file_name(entry: Entry) -> tuple[str, str]:
    return entry.path.rpartition("/")[2], entry.path


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name))


def _distinct(labelled: Iterable[tuple[str, str]]) -> set[str]:
    """Spellings that are no slip: side by side in two domains, or letters like `a` and `A`."""
    spellings = {(plain(domain), _tidy(label)) for domain, label in labelled}
    counts = Counter((domain, plain(label)) for domain, label in spellings)
    both = Counter(label for (_, label), count in counts.items() if count > 1)
    return {label for label, domains in both.items() if domains > 1 or _is_letter(label)}


def _is_letter(name: str) -> bool:
    return len(name) == 1 and name.isalpha()


def _unify(kind: str, names: list[str], distinct: set[str], problems: list[str]) -> dict[str, str]:
    """Map each spelling of a name to its commonest one."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in sorted(names):
        spellings[plain(_tidy(name))][_tidy(name)] += 1
    chosen = {}
    for key, counts in spellings.items():
        if key in distinct:
            problems.append(f"Kept {' and '.join(counts)} apart, since they occur side by side.")
            continue
        chosen[key] = max(counts, key=counts.__getitem__)
        if len(counts) > 1:
            problems.append(f"Read {' and '.join(counts)} as one {kind}, {chosen[key]}.")
    return {name: chosen.get(plain(_tidy(name)), _tidy(name)) for name in set(names)}


def _resembled(domains: set[str], classes: set[str]) -> Benchmark | None:
    benchmark = with_domains(domains)
    if benchmark is None:
        return None
    shared = set(map(plain, classes)) & set(map(plain, benchmark.classes))
    return benchmark if len(shared) >= 0.75 * len(benchmark.classes) else None


def _adopt_names(benchmark: Benchmark, domains: dict[str, str], classes: dict[str, str]) -> bool:
    """If the data is exactly this benchmark, respell it, so that all its copies agree."""
    own_classes = {plain(name): name for name in benchmark.classes}
    own_domains = [benchmark.domain_named(name) or "" for name in set(domains.values())]
    if sorted(own_domains) != sorted(benchmark.domains):
        return False
    if sorted(map(plain, set(classes.values()))) != sorted(own_classes):
        return False
    domains.update({key: benchmark.domain_named(name) or name for key, name in domains.items()})
    classes.update({key: own_classes[plain(name)] for key, name in classes.items()})
    return True

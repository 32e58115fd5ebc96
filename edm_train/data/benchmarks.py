"""The field's benchmarks, whose published facts are in benchmarks.toml."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edm_train.base.files import cache_folder
from edm_train.data.spelling import plain

WRITERS = "writers"
"""MNIST's training digits, with each writer of 100 or more as a domain."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    counts: Mapping[str, int]
    classes: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of domains, beyond case and separators."""
    home: str = ""
    terms: str = ""
    mirror: Mapping[str, Any] = field(default_factory=dict)

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.counts)

    def domain_named(self, name: str) -> str | None:
        spellings = {plain(domain): domain for domain in self.domains} | dict(self.aliases)
        return spellings.get(plain(name))

    def is_spelling(self, name: str, domain: str) -> bool:
        """Whether `name` is another name of `domain`, or its initial."""
        own = self.domain_named(domain)
        return own is not None and (self.domain_named(name) == own or plain(name) == plain(own[0]))


BENCHMARKS = {
    name: Benchmark(name, **facts | {"classes": tuple(facts["classes"].split())})
    for name, facts in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
}
DOWNLOADABLE = (*(name for name in BENCHMARKS if BENCHMARKS[name].mirror), WRITERS)
PACS, OFFICE_HOME = BENCHMARKS["pacs"], BENCHMARKS["office_home"]


def download_folder(name: str) -> Path:
    """Where `download` puts a data set, and where its name finds it."""
    return cache_folder() / "datasets" / name


def resembled(domains: Collection[str], classes: Collection[str] | None = None) -> Benchmark | None:
    """The benchmark that has most of these domains, hardly any others, and mostly these classes."""
    for benchmark in BENCHMARKS.values():
        found = {benchmark.domain_named(domain) for domain in domains} - {None}
        if len(found) >= 0.75 * max(len(benchmark.domains), len(domains)):
            own = set(map(plain, benchmark.classes))
            shared = own if classes is None else own & set(map(plain, classes))
            return benchmark if len(shared) >= 0.75 * len(own) else None
    return None

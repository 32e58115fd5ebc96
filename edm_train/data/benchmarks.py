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
LEAST_SHARED = 0.75
"""Data resembles a benchmark if it has this share of its domains and classes. Set by hand."""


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
        published = self.domain_named(domain)
        if published is None:
            return False
        return self.domain_named(name) == published or plain(name) == plain(published[0])


def _read_benchmarks() -> dict[str, Benchmark]:
    benchmarks = {}
    for name, facts in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        classes = tuple(facts.pop("classes").split())
        benchmarks[name] = Benchmark(name, classes=classes, **facts)
    return benchmarks


BENCHMARKS = _read_benchmarks()
DOWNLOADABLE = (*(name for name in BENCHMARKS if BENCHMARKS[name].mirror), WRITERS)
PACS = BENCHMARKS["pacs"]
OFFICE_HOME = BENCHMARKS["office_home"]


def download_folder(name: str) -> Path:
    """Where `download` puts a data set, and where its name finds it."""
    return cache_folder() / "datasets" / name


def resembled(domains: Collection[str], classes: Collection[str] | None = None) -> Benchmark | None:
    """The benchmark that has most of these domains, hardly any others, and mostly these classes."""
    for benchmark in BENCHMARKS.values():
        found = {benchmark.domain_named(domain) for domain in domains} - {None}
        if len(found) >= LEAST_SHARED * max(len(benchmark.domains), len(domains)):
            published = set(map(plain, benchmark.classes))
            shared = published if classes is None else published & set(map(plain, classes))
            return benchmark if len(shared) >= LEAST_SHARED * len(published) else None
    return None

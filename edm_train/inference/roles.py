"""What each domain of some data is to a run, and so which of its images may be scored."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edm_train.console import note, warn
from edm_train.data.catalog import Catalog
from edm_train.data.partition import Part, fingerprint
from edm_train.data.run_data import target_part
from edm_train.data.spelling import counted, some
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.runs.checkpoint import Description

SOURCE, TARGET, NEW, CHANGED = "source", "target", "new", "changed source"
MOST_RENAMES_TRIED = 400
"""Each try splits a domain, so data that shares few names with a run of many sources gets none."""


@dataclass(frozen=True)
class Domain:
    role: str
    name_in_run: str | None
    part: Part
    """The images to score."""
    changed: bool = False


def assign_roles(run: Description, store: ImageStore) -> dict[str, Domain]:
    """By the name that each domain has now. What differs from the run's own data is reported."""
    domains, trained_on = {}, []
    names = _names_in_run(run, store)
    for name in store.catalog.domains:
        old = names.get(name)
        if old in run.task.sources and (split := _original_split(run, store, name, old)):
            domains[name] = Domain(SOURCE, old, split[1])
            trained_on.append(split[0].rows)
            continue
        part = _whole(run, store, name)
        if old is None:
            domains[name] = Domain(NEW, None, part)
        elif old in run.task.sources:
            domains[name] = Domain(CHANGED, old, part, changed=True)
        else:
            changed = fingerprint([part], store.digests) != run.fingerprints.get(old)
            domains[name] = Domain(TARGET, old, part, changed)
    _report_changes(domains)
    absent = [old for old in run.task.sources if old not in names.values()]
    new = [name for name, domain in domains.items() if domain.role == NEW]
    if absent and new and trained_on:
        warn(
            f"The data lacks the source {some(absent)}. If that was renamed to {some(new)} and has "
            "changed too, the score there includes training images."
        )
    if trained_on:
        _report_training_images(domains, store, np.concatenate(trained_on))
    return domains


def _names_in_run(run: Description, store: ImageStore) -> dict[str, str]:
    """Each domain's name in the run: the same, another spelling, or that of an identical source."""
    catalog, known = store.catalog, (*run.task.sources, *run.task.targets)
    names = {name: name for name in known if name in catalog.domains}
    for old in known:
        with suppress(InputError):
            names.setdefault(catalog.domains[catalog.find_domain(old)], old)
    absent = [old for old in run.task.sources if old not in names.values()]
    unnamed = [name for name in catalog.domains if name not in names]
    if len(absent) * len(unnamed) <= MOST_RENAMES_TRIED:
        for old, name in product(absent, unnamed):
            if name not in names and _original_split(run, store, name, old):
                names[name] = old
    return names


def _original_split(run: Description, store: ImageStore, name: str, old: str) -> list[Part] | None:
    """The training and validation images of the source `old`, if the domain `name` is it."""
    catalog = _renamed(store.catalog, name, old)
    split = [part.without(store.unreadable) for part in run.task.source_parts(catalog, old)]
    return split if fingerprint(split, store.digests) == run.fingerprints[old] else None


def _renamed(catalog: Catalog, name: str, new: str) -> Catalog:
    return replace(catalog, domains=tuple(new if d == name else d for d in catalog.domains))


def _whole(run: Description, store: ImageStore, name: str) -> Part:
    try:
        return target_part(run.task, store, name)
    except InputError as error:  # One empty domain should not cost the others their scores.
        warn(str(error))
        return run.task.test_part(store.catalog, name).take(np.arange(0))


def _report_changes(domains: dict[str, Domain]) -> None:
    renamed = [
        f"{name} is the {domain.role} {domain.name_in_run}"
        for name, domain in domains.items()
        if domain.name_in_run not in (None, name)
    ]
    if renamed:
        note(f"Under another name, {some(renamed)}.")
    consequences = {
        CHANGED: "A changed source is scored whole, with any training images.",
        TARGET: "A changed target's score may differ from the run's result.",
    }
    for role, consequence in consequences.items():
        if changed := [name for name, d in domains.items() if d.changed and d.role == role]:
            verb = "has" if len(changed) == 1 else "have"
            warn(f"{some(changed)} {verb} changed since training. {consequence}")


def _report_training_images(
    domains: dict[str, Domain], store: ImageStore, training_rows: np.ndarray
) -> None:
    seen = set(map(bytes, store.digests[training_rows]))
    copies = [
        f"{name} has {counted(count, 'image')}"
        for name, domain in domains.items()
        if domain.role in (NEW, TARGET)
        and (count := sum(bytes(digest) in seen for digest in store.digests[domain.part.rows]))
    ]
    if copies:
        warn(f"{some(copies)} that the run trained on, which may flatter the score.")

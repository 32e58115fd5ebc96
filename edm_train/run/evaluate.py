"""`evaluate`: a model's accuracy per domain and class, on images that it was not trained on."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edm_train.base.console import progress
from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.config.reading import NO_DOMAIN
from edm_train.data.catalog import Catalog
from edm_train.data.image_table import SOURCE_USES, ImageTable
from edm_train.data.images.decode import PixelRange
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.layouts.table import MissingColumnsError
from edm_train.data.opening import open_store
from edm_train.data.partition import Part, fingerprint, stacked
from edm_train.data.scope import open_folder
from edm_train.data.spelling import plain
from edm_train.data.uses import as_targets, independent_sets, uses_of
from edm_train.networks.extraction import Images
from edm_train.run.logits import answers, with_pixel_range
from edm_train.run.scores import (
    CHANGED,
    NEW,
    SOURCE,
    TARGET,
    DomainScores,
    Score,
    allowing_for_sets,
    left_out_of_mean,
    mean_over_domains,
    score,
)
from edm_train.run.show import Scores
from edm_train.run.trained import TrainedRun, open_run

log = logging.getLogger(__name__)

MEANS = {
    "val_accuracy": (SOURCE, "accuracy"),
    "target_accuracy": (TARGET, "accuracy"),
    "target_balanced_accuracy": (TARGET, "balanced_accuracy"),
    "h_score": (TARGET, "h_score"),
    "h_score_oracle": (TARGET, "h_score_oracle"),
    "auroc": (TARGET, "auroc"),
    "unknown_accuracy": (TARGET, "unknown_accuracy"),
}
"""Each mean in `DomainScores`: the domains that it is over, and the value of their `Score`."""


@dataclass(frozen=True)
class ScoredDomain:
    role: str
    name_in_run: str | None
    part: Part
    """The images to score."""
    copies: int
    changed: bool


def evaluate(
    ckpt: TrainedRun | str | Path,
    data: str | Path | None = None,
    device: str = "auto",
    pixel_range: PixelRange | None = None,
) -> Scores:
    """Score every domain of the run's data, or of `data`, which may be one folder of classes."""
    model = with_pixel_range(open_run(ckpt, device), pixel_range)
    store = open_store(_catalog(model, data), model.config, model.preprocessing, True)
    domains = _domains(model, model.image_table(data), store)
    return Scores.of(_summary(model, domains, _score_each(model, domains, store)), model.caveats)


def _score_each(
    model: TrainedRun, domains: dict[str, ScoredDomain], store: ImageStore
) -> dict[str, Score]:
    scores = {name: Score(0, 0, copies=domain.copies) for name, domain in domains.items()}
    parts = {name: domain.part for name, domain in domains.items() if len(domain.part)}
    if not parts:
        return scores
    images = Images.of(store, stacked([*parts.values()])[0])
    rejection = model.selection.rejection
    with progress("Evaluating", len(images)) as advance:
        all_logits = answers(
            model.extractor, images, model.selection.close_call, rejection.rejects, advance=advance
        )
    ends = np.cumsum([*map(len, parts.values())])
    for (name, part), logits in zip(parts.items(), np.split(all_logits, ends[:-1]), strict=True):
        found = score(logits, part, model.classes, rejection)
        sets = independent_sets(store, part.rows, model.task.near_copies)
        found = allowing_for_sets(found, part, sets)
        scores[name] = replace(found, copies=domains[name].copies)
    return scores


def _summary(
    model: TrainedRun, domains: dict[str, ScoredDomain], scores: dict[str, Score]
) -> DomainScores:
    means = {}
    partial = {}
    for key, (role, value) in MEANS.items():
        among = {name: scores[name] for name in domains if domains[name].role == role}
        present = {domains[name].name_in_run for name in among}
        expected = model.sources if role == SOURCE else model.targets
        absent = {name: Score(0, 0) for name in expected if name not in present}
        means[key] = mean_over_domains(among.values(), value)
        gaps = left_out_of_mean(among | absent, value)
        if means[key] is not None and gaps:
            partial[key] = gaps
    return DomainScores(
        **means,
        threshold=model.selection.threshold,
        margin_threshold=model.selection.margin_threshold,
        roles={name: domain.role for name, domain in domains.items()},
        domains=scores,
        partial=partial,
        changed=[name for name, domain in domains.items() if domain.changed],
        finished=model.finished,
        max_images=model.config.max_images,
        target_labels=len(model.task.target_labels),
    )


def _catalog(model: TrainedRun, data: str | Path | None) -> Catalog:
    if data:
        folder = Path(data).expanduser().resolve()
        if _is_folder_of_classes(folder, model):
            return open_folder(folder, model.classes, model.sources, model.config.read_options)
    try:
        catalog = model.open_catalog(data)
    except MissingColumnsError:  # One site's table has no need to name its domain.
        config = model.config.replace(domain_column=NO_DOMAIN)
        catalog = replace(model, config=config).open_catalog(data)
    if not set(model.classes) & set(catalog.classes):
        raise InputError(
            f"{catalog.location} has none of the model's classes, such as {model.classes[0]}. "
            "Give data with those class names, or use `edm-train predict`."
        )
    return catalog


def _is_folder_of_classes(folder: Path, model: TrainedRun) -> bool:
    """Whether it is one domain, with a subfolder for each class and none for a source."""
    if not folder.is_dir():
        return False
    inside = {plain(entry.name) for entry in folder.iterdir() if entry.is_dir()}
    has_class = any(plain(name) in inside for name in model.classes)
    has_source = any(plain(name) in inside for name in model.sources)
    return has_class and not has_source


def _domains(model: TrainedRun, table: ImageTable, store: ImageStore) -> dict[str, ScoredDomain]:
    """What each domain is to the run. Only its table decides which images may be scored."""
    task = model.task
    catalog = store.catalog
    digests = hex_digests(store)
    names = _names_in_run(model, table, catalog, digests)
    sources = [name for name in catalog.domains if names.get(name) in task.sources]
    others = [name for name in catalog.domains if name not in sources]
    domains = {}

    for name, target in zip(others, as_targets(table, task, store, others), strict=True):
        in_run = names.get(name)
        found = fingerprint([target.whole], store.digests)
        changed = in_run is not None and found != model.fingerprints[in_run]
        role = TARGET if in_run else NEW
        domains[name] = ScoredDomain(role, in_run, target.test, len(target.copies), changed)

    rows = np.flatnonzero(np.isin(catalog.domains, sources)[catalog.domain])
    uses = np.full(len(catalog), "", "U5")
    uses[rows] = uses_of(table, store, rows)
    for name in sources:
        in_run = names[name]
        renamed = tuple(in_run if domain == name else domain for domain in catalog.domains)
        whole = task.source_part(replace(catalog, domains=renamed), in_run)
        whole = whole.without(store.unreadable)
        before = table.take(table.domain == in_run)
        domains[name] = _source(whole, before, digests[whole.rows], uses[whole.rows])
    return {name: domains[name] for name in catalog.domains}


def _source(whole: Part, before: ImageTable, digests: np.ndarray, uses: np.ndarray) -> ScoredDomain:
    """A source is scored on its validation images, and if it has changed, on its new ones too."""
    # Each image is its digest joined to its class, so that a new label counts as a change too.
    now = set(np.char.add(digests, np.array(before.classes)[whole.labels]))
    then = np.char.add(before.require("digest"), before.class_names())
    has_lost_none = set(then[before.has_use(*SOURCE_USES)]) <= now
    has_gained_none = now <= set(then)
    validated = before.require("digest")[before.use == "val"]
    is_scored = np.isin(digests, validated) & (uses == "val")
    if has_lost_none and has_gained_none:
        return ScoredDomain(SOURCE, whole.domain, whole.take(is_scored), copies=0, changed=False)
    is_scored |= uses == "test"
    copies = int((~is_scored).sum())
    return ScoredDomain(CHANGED, whole.domain, whole.take(is_scored), copies, changed=True)


def _names_in_run(
    model: TrainedRun, table: ImageTable, catalog: Catalog, digests: np.ndarray
) -> dict[str, str]:
    """Each domain's name in the run, known by its spelling or else by most of its images."""
    known = model.sources + model.targets
    names = {name: name for name in known if name in catalog.domains}
    for old in filter(catalog.has_domain, known):
        names.setdefault(catalog.domains[catalog.find_domain(old)], old)
    for old in [old for old in known if old not in names.values()]:
        was_in_old = np.isin(digests, table.require("digest")[table.domain == old])
        for index in np.unique(catalog.domain[was_in_old]):
            if was_in_old[catalog.domain == index].mean() > 1 / 2 and old not in names.values():
                names.setdefault(catalog.domains[index], old)
    if renamed := [f"{name} is the run's {old}" for name, old in names.items() if name != old]:
        log.info(f"Under another name, {some(renamed)}.")
    return names

"""`evaluate`: a model's accuracy per domain and class, on images that it was not trained on."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from edm_train.base.console import progress
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.errors import InputError
from edm_train.base.words import counted, some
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
from edm_train.data.uses import as_targets, uses_of
from edm_train.networks.extraction import Images
from edm_train.run.logits import answers, with_pixel_range
from edm_train.run.scores import (
    Score,
    classes_never_right,
    describe,
    exact_interval,
    left_out_of_mean,
    mean_over_domains,
    pooled_confusion,
    score,
)
from edm_train.run.trained import TrainedRun, open_run

log = logging.getLogger(__name__)

TARGET, NEW, CHANGED, SOURCE = ROLES = "target", "new", "changed source", "source"
MEANS = {
    "val_accuracy": (SOURCE, "accuracy"),
    "target_accuracy": (TARGET, "accuracy"),
    "target_balanced_accuracy": (TARGET, "balanced_accuracy"),
    "h_score": (TARGET, "h_score"),
    "h_score_oracle": (TARGET, "h_score_oracle"),
    "auroc": (TARGET, "auroc"),
    "unknown_accuracy": (TARGET, "unknown_accuracy"),
}
"""Each mean in `Scores`: the domains that it is over, and the value of their `Score`."""
MOST_ROWS = 12
MOST_DOMAIN_COLUMNS = 4
MOST_MISTAKES = 3


@dataclass(frozen=True, repr=False)
class Scores(Result):
    """Over several domains, each figure is their unweighted mean."""

    val_accuracy: float | None
    target_accuracy: float | None
    target_balanced_accuracy: float | None
    h_score: float | None
    h_score_oracle: float | None
    auroc: float | None
    unknown_accuracy: float | None
    threshold: float | None
    margin_threshold: float | None
    roles: dict[str, str]
    """A source is scored on its validation images, and a changed one on its new images too."""
    domains: dict[str, Score]
    partial: dict[str, list[str]]
    """For each mean that lacks some of the run's sources or targets: their names."""
    changed: list[str]
    """The sources and targets whose images or labels differ from the run's."""
    finished: bool
    """False if the run stopped early or is still going."""
    max_images: int | None
    """Set if the run's data is a sample of at most this many images a domain."""
    target_labels: int
    """How many target images were labelled and trained on. The scores leave them out."""
    caveats: tuple[str, ...]

    def __str__(self) -> str:
        absent = [d for d in self.partial.get("target_accuracy", []) if d not in self.domains]
        lines = [
            *self.caveats,
            *describe(self._of(TARGET) | dict.fromkeys(absent, Score(0, 0)), self.threshold),
            *describe(self._of(NEW), self.threshold, "New domain"),
            *describe(self._of(CHANGED), self.threshold, "Changed source"),
            *self._validation(),
            *self._mistakes(),
        ]
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        """A row for each domain, with the 95% interval of its accuracy."""
        rows = [
            (name, role, s.scored_images, s.accuracy, *interval, s.balanced_accuracy)
            for role in ROLES
            for name, s in self._of(role).items()
            for interval in [s.accuracy_interval or (None, None)]
        ]
        shares = "accuracy", "low", "high", "balanced"
        frame = pd.DataFrame(rows, columns=["domain", "role", "images", *shares])
        frame = frame.astype(dict.fromkeys(shares, float))
        return with_formats(frame, dict.fromkeys(shares, PERCENT))

    def tables(self) -> dict[str, pd.DataFrame]:
        """By title: the domains and the classes, or the weakest of many."""
        domains, title = self.table(), "Domains"
        if len(domains) > MOST_ROWS:
            lowest = domains.sort_values("accuracy").groupby("role").head(MOST_ROWS // 2)
            title = f"The lowest of each role, of {len(domains):,} domains; `json` gives all"
            domains = with_formats(lowest, domains.attrs["formats"])
        return {title: domains} | (self._classes() if self._labelled_roles() else {})

    def _of(self, role: str) -> dict[str, Score]:
        return {name: own for name, own in self.domains.items() if self.roles[name] == role}

    def _labelled_roles(self) -> list[str]:
        """Classes are judged on the first of these."""
        return [role for role in ROLES if any(own.confusion for own in self._of(role).values())]

    def _validation(self) -> Iterator[str]:
        if self.val_accuracy is not None:
            gaps = self.partial.get("val_accuracy")
            covers = f" (partial, without {some(gaps)})" if gaps else ""
            yield f"Source validation accuracy: {self.val_accuracy:.1%}{covers}"
        if never := classes_never_right(self._of(SOURCE).values()):
            named = [f"{name} ({counted(count, 'image')})" for name, count in never.items()]
            yield f"Never right on source validation: {some(named)}"

    def _mistakes(self) -> Iterator[str]:
        for role in self._labelled_roles()[:1]:
            rows = pooled_confusion(self._of(role).values())
            wrong = Counter({(a, b): n for a in rows for b, n in rows[a].items() if a != b})
            if wrong:
                yield f"Commonest mistakes on {role} images:"
            for (name, other), count in wrong.most_common(MOST_MISTAKES):
                yield f"  {name} taken for {other}: {count:,} of {rows[name].total():,}"

    def _classes(self) -> dict[str, pd.DataFrame]:
        """A column for each of a few domains, or for each role of many."""
        roles, title = self._labelled_roles(), "Classes"
        groups = {name: [own] for role in roles for name, own in self._of(role).items()}
        if len(groups) > MOST_DOMAIN_COLUMNS:
            groups = {f"all {role}": [*self._of(role).values()] for role in roles}
        columns = [pooled_confusion(scores) for scores in groups.values()]
        names = sorted(set().union(*columns))
        if len(names) > MOST_ROWS:
            title = f"The weakest of {len(names):,} classes on {roles[0]} images; `json` gives all"
            rows = pooled_confusion(self._of(roles[0]).values())
            # By the upper end of the interval, so that one missed image is not the worst class.
            names = sorted(rows, key=lambda n: exact_interval(rows[n][n], rows[n].total())[1])
        cells = [[n, *(_recall(n, c.get(n)) for c in columns)] for n in names[:MOST_ROWS]]
        return {title: pd.DataFrame(cells, columns=["class", *groups])}


def _recall(name: str, answers: Counter[str] | None) -> str:
    return f"{answers[name] / answers.total():.1%} of {answers.total():,}" if answers else "–"


@dataclass(frozen=True)
class Domain:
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
    scores = {name: Score(0, 0, copies=domain.copies) for name, domain in domains.items()}
    if parts := {name: domain.part for name, domain in domains.items() if len(domain.part)}:
        rows, _ = stacked([*parts.values()])
        with progress("Evaluating", len(rows)) as advance:
            images, selection = Images.of(store, rows), model.selection
            rejects = selection.rejection.rejects
            logits = answers(
                model.extractor, images, selection.close_call, rejects, advance=advance
            )
        ends = np.cumsum([*map(len, parts.values())])
        for (name, part), own in zip(parts.items(), np.split(logits, ends[:-1]), strict=True):
            found = score(own, part, model.classes, model.selection.rejection)
            scores[name] = replace(found, copies=domains[name].copies)

    means, partial = {}, {}
    for key, (role, value) in MEANS.items():
        among = {name: scores[name] for name in domains if domains[name].role == role}
        present = {domains[name].name_in_run for name in among}
        expected = model.sources if role == SOURCE else model.targets
        absent = {name: Score(0, 0) for name in expected if name not in present}
        means[key] = mean_over_domains(among.values(), value)
        if means[key] is not None and (gaps := left_out_of_mean(among | absent, value)):
            partial[key] = gaps
    changed = [name for name, domain in domains.items() if domain.changed]
    caveats = [f"Changed since training: {some(changed)}."] if changed else []
    return Scores(
        **means,
        threshold=model.threshold,
        margin_threshold=model.selection.margin_threshold,
        roles={name: domain.role for name, domain in domains.items()},
        domains=scores,
        partial=partial,
        changed=changed,
        finished=model.finished,
        max_images=model.config.max_images,
        target_labels=len(model.task.target_labels),
        caveats=(*model.caveats, *caveats),
    )


def _catalog(model: TrainedRun, data: str | Path | None) -> Catalog:
    if data and (folder := Path(data).expanduser().resolve()).is_dir():
        inside = {plain(entry.name) for entry in folder.iterdir() if entry.is_dir()}
        if inside & {*map(plain, model.classes)} and not inside & {*map(plain, model.sources)}:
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


def _domains(model: TrainedRun, table: ImageTable, store: ImageStore) -> dict[str, Domain]:
    """What each domain is to the run. Only its table decides which images may be scored."""
    task, catalog, digests = model.task, store.catalog, hex_digests(store)
    names = _names_in_run(model, table, catalog, digests)
    sources = [name for name in catalog.domains if names.get(name) in task.sources]
    others = [name for name in catalog.domains if name not in sources]
    domains = {}

    for name, target in zip(others, as_targets(table, task, store, others), strict=True):
        in_run = names.get(name)
        found = fingerprint([target.whole], store.digests)
        changed = in_run is not None and found != model.fingerprints[in_run]
        role = TARGET if in_run else NEW
        domains[name] = Domain(role, in_run, target.test, len(target.copies), changed)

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


def _source(whole: Part, before: ImageTable, digests: np.ndarray, uses: np.ndarray) -> Domain:
    """A source is scored on its validation images, and if it has changed, on its new ones too."""
    now = set(np.char.add(digests, np.array(before.classes)[whole.labels]))
    then = np.char.add(before.require("digest"), before.class_names())
    is_unchanged = set(then[before.has_use(*SOURCE_USES)]) <= now <= set(then)
    validated = before.require("digest")[before.use == "val"]
    is_scored = np.isin(digests, validated) & (uses == "val")
    if is_unchanged:
        return Domain(SOURCE, whole.domain, whole.take(is_scored), copies=0, changed=False)
    is_scored |= uses == "test"
    copies = int((~is_scored).sum())
    return Domain(CHANGED, whole.domain, whole.take(is_scored), copies, changed=True)


def _names_in_run(
    model: TrainedRun, table: ImageTable, catalog: Catalog, digests: np.ndarray
) -> dict[str, str]:
    """Each domain's name in the run, known by its spelling or else by most of its images."""
    known = model.sources + model.targets
    names = {name: name for name in known if name in catalog.domains}
    for old in filter(catalog.has_domain, known):
        names.setdefault(catalog.domains[catalog.find_domain(old)], old)
    for old in [old for old in known if old not in names.values()]:
        is_its = np.isin(digests, table.require("digest")[table.domain == old])
        for index in np.unique(catalog.domain[is_its]):
            if is_its[catalog.domain == index].mean() > 1 / 2 and old not in names.values():
                names.setdefault(catalog.domains[index], old)
    if renamed := [f"{name} is the run's {old}" for name, old in names.items() if name != old]:
        log.info(f"Under another name, {some(renamed)}.")
    return names

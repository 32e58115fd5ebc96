"""`evaluate`: a checkpoint's accuracy per domain and class."""

from dataclasses import dataclass
from pathlib import Path

from edm_train.console import warn
from edm_train.data.partition import Part, fingerprint
from edm_train.data.run_data import open_store, source_parts, target_part
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.inference.logits import part_logits
from edm_train.inference.scores import Score, mean_over_domains, score
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint

SOURCE, TARGET, NEW, CHANGED = "source", "target", "new", "changed source"


@dataclass(frozen=True)
class Scores:
    val_accuracy: float | None
    target_accuracy: float | None
    h_score: float | None
    h_score_oracle: float | None
    auroc: float | None
    threshold: float | None
    roles: dict[str, str]
    """A source is scored on its validation images, and any other domain whole."""
    domains: dict[str, Score]


def evaluate(ckpt: str | Path, data: str | Path | None = None, device: str = "auto") -> Scores:
    """Score every domain of the run's data, or of `data`."""
    checkpoint = load_checkpoint(ckpt, device)
    catalog, task = checkpoint.open_catalog(data), checkpoint.task
    if not set(task.classes) & set(catalog.classes):
        raise InputError(
            f"{catalog.location} has none of the checkpoint's classes, such as {task.classes[0]}. "
            "Give data with those class names, or use `edm-train predict`."
        )
    store = open_store(catalog, checkpoint.config, checkpoint.preprocessing, skip_unreadable=True)
    chosen = [_part_to_score(checkpoint, store, domain) for domain in catalog.domains]
    parts = [part for part, _ in chosen]
    threshold = checkpoint.selection.threshold
    scores = {
        part.domain: score(logits, part, task.classes, threshold)
        for part, logits in zip(parts, part_logits(checkpoint.network, store, parts), strict=True)
    }
    roles = {part.domain: role for part, role in chosen}

    def mean(role: str, name: str) -> float | None:
        return mean_over_domains((scores[d] for d in scores if roles[d] == role), name)

    on_targets = (mean(TARGET, name) for name in ("accuracy", "h_score", "h_score_oracle", "auroc"))
    accuracy, h_score, oracle, auroc = on_targets
    return Scores(
        mean(SOURCE, "accuracy"), accuracy, h_score, oracle, auroc, threshold, roles, scores
    )


def _part_to_score(checkpoint: Checkpoint, store: ImageStore, domain: str) -> tuple[Part, str]:
    task = checkpoint.task
    if domain not in task.sources:
        return target_part(task, store, domain), TARGET if domain in task.targets else NEW
    train, val = source_parts(task, store, domain)
    if fingerprint([train, val], store.digests) == checkpoint.fingerprints[domain]:
        return val, SOURCE
    warn(f"{domain} has changed since training. It is scored whole, with any training images.")
    return target_part(task, store, domain), CHANGED

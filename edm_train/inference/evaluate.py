"""`evaluate`: a checkpoint's accuracy per domain and class."""

from dataclasses import dataclass, field
from pathlib import Path

from edm_train.data.run_data import open_store
from edm_train.errors import InputError
from edm_train.inference.logits import part_logits
from edm_train.inference.roles import CHANGED as CHANGED
from edm_train.inference.roles import NEW as NEW
from edm_train.inference.roles import SOURCE as SOURCE
from edm_train.inference.roles import TARGET as TARGET
from edm_train.inference.roles import assign_roles
from edm_train.inference.scores import Score, left_out_of_mean, mean_over_domains, score
from edm_train.runs.checkpoint import load_checkpoint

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


@dataclass(frozen=True)
class Scores:
    """Over several domains, each figure is their unweighted mean."""

    val_accuracy: float | None
    target_accuracy: float | None
    h_score: float | None
    h_score_oracle: float | None
    auroc: float | None
    threshold: float | None
    roles: dict[str, str]
    """A source is scored on its validation images, and any other domain whole."""
    domains: dict[str, Score]
    target_balanced_accuracy: float | None = None
    unknown_accuracy: float | None = None
    partial: dict[str, list[str]] = field(default_factory=dict)
    """For each mean that lacks some of the run's sources or targets: their names."""
    changed: list[str] = field(default_factory=list)
    """The sources and targets whose images or labels differ from the run's."""
    finished: bool = True
    """False if the run stopped early or is still going."""
    max_images: int | None = None
    """Set if the figures rest on a sample of at most this many images a domain."""
    target_labels: int = 0
    """How many target images were labelled and trained on. The scores leave them out."""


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
    domains, threshold = assign_roles(checkpoint, store), checkpoint.selection.threshold
    parts = {name: domain.part for name, domain in domains.items() if len(domain.part)}
    logits = part_logits(checkpoint.network, store, list(parts.values()))
    scores = dict.fromkeys(domains, Score(0, 0))
    for (name, part), values in zip(parts.items(), logits, strict=True):
        scores[name] = score(values, part, task.classes, threshold)

    means, partial = {}, {}
    for key, (role, value) in MEANS.items():
        found = {name: scores[name] for name in domains if domains[name].role == role}
        present = {domains[name].name_in_run for name in found}
        expected = task.sources if role == SOURCE else task.targets
        absent = {name: Score(0, 0) for name in expected if name not in present}
        means[key] = mean_over_domains(found.values(), value)
        if means[key] is not None and (gaps := left_out_of_mean(found | absent, value)):
            partial[key] = gaps
    return Scores(
        **means,
        threshold=threshold,
        roles={name: domain.role for name, domain in domains.items()},
        domains=scores,
        partial=partial,
        changed=[name for name, domain in domains.items() if domain.changed],
        finished=checkpoint.finished,
        max_images=checkpoint.config.max_images,
        target_labels=len(task.target_labels),
    )

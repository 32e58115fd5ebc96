"""`edm-train evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.commands.summary import percent, print_targets
from edm_train.console import print_table, say
from edm_train.inference.evaluate import NEW, SOURCE, TARGET, evaluate


def command(ckpt: Path, data: str | None = None, device: str = "auto", json: bool = False) -> None:
    """Accuracy per domain and class: sources on their validation images, other domains whole.

    Args:
        ckpt: A run folder or a checkpoint file.
        data: Where the run's data has moved, or other data with the same class names.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print the scores as JSON.
    """
    scores = evaluate(ckpt, data, device)
    if json:
        print_json(scores)
        return
    domains = scores.domains.values()
    by_class = [score.class_accuracy or {} for score in domains]
    rows = [
        ["role", *(f"{role} (val)" if role == SOURCE else role for role in scores.roles.values())],
        ["images scored", *(f"{score.scored_images:,}" for score in domains)],
        ["accuracy", *(percent(score.accuracy) for score in domains)],
    ]
    for name in sorted(set().union(*by_class)):
        rows.append([f"  {name}", *(percent(accuracies.get(name)) for accuracies in by_class)])
    print_table(["", *scores.domains], rows)
    if scores.val_accuracy is not None:
        say(f"Source validation accuracy: {percent(scores.val_accuracy)}")
    unseen = {d: s for d, s in scores.domains.items() if scores.roles[d] in (TARGET, NEW)}
    print_targets(unseen, scores.threshold)


def main(argv: Sequence[str]) -> None:
    run(command, "edm-train evaluate", argv)

"""After training: the result, and what about it should worry the user."""

from edm_train.config import Config
from edm_train.console import warn
from edm_train.data.run_data import RunData
from edm_train.data.spelling import some
from edm_train.inference.logits import part_logits
from edm_train.inference.scores import chance_level, is_near_chance, mean_over_domains, score
from edm_train.runs.result import Result
from edm_train.training.loop import Loop

SELECTION_RULES = {
    "none": "best source validation accuracy",
    "ema": "best source validation accuracy of the moving average",
    "swad": "SWAD's average over a valley of source validation loss",
}


def result_of(loop: Loop, data: RunData, hardware: str) -> Result:
    """Score the selected weights. Only a trial has looked at its targets before."""
    config, task, selector = loop.config, data.task, loop.selector
    selection = selector.best.selection
    assert selection is not None
    selector.network.load_state_dict(selector.best.weights)
    _warn_of_weaknesses(config, data, selection.val_accuracy, selection.never_right)
    logits = part_logits(selector.network, data.store, data.test, "Scoring the target")
    scores = {
        part.domain: score(values, part, task.classes, selection.threshold)
        for part, values in zip(data.test, logits, strict=True)
    }
    crops_from = "originals" if data.store.packed_copies is None else "cache"
    rule = SELECTION_RULES[config.average]
    return Result(
        val_accuracy=selection.val_accuracy,
        target_accuracy=mean_over_domains(scores.values(), "accuracy"),
        h_score=mean_over_domains(scores.values(), "h_score"),
        h_score_oracle=mean_over_domains(scores.values(), "h_score_oracle"),
        auroc=mean_over_domains(scores.values(), "auroc"),
        unknown_accuracy=mean_over_domains(scores.values(), "unknown_accuracy"),
        threshold=selection.threshold,
        target_scores=scores,
        classes=task.classes,
        sources=task.sources,
        targets=task.targets,
        selected_step=selection.step,
        selection=rule.replace("accuracy", "balanced accuracy") if config.balance else rule,
        split=task.split,
        crops_from=crops_from if config.basic_augment else None,
        precision="bfloat16" if loop.learner.method.context.bfloat16 else "float32",
        skipped_images=len(data.store.unreadable),
        data_fingerprint=data.copy_fingerprint(),
        weights_fingerprint=loop.folder.read_config()["weights_fingerprint"],
        step_ms=1e3 * loop.step_seconds / (config.steps - loop.first_step),
        hardware=hardware,
        config=config.model_dump(mode="json"),
        compiled=loop.learner.compiled,
        target_labels=len(task.target_labels),
    )


def _warn_of_weaknesses(
    config: Config, data: RunData, accuracy: float, never_right: dict[str, int]
) -> None:
    classes, labels = data.task.classes, [part.labels for part in data.sources.val]
    chance = chance_level(labels, len(classes))
    if is_near_chance(accuracy, chance):
        warn(
            f"Source validation accuracy, {accuracy:.1%}, is near chance: always naming one class "
            f"scores {chance:.1%}. Check the labels, --lr, --steps, --weights and the method's "
            "settings."
        )
    if never_right:
        named = [f"{name} (0 of {count:,})" for name, count in never_right.items()]
        remedy = "Add images of them" + ("." if config.balance else ", or try --balance.")
        warn(f"On source validation, the model never gets these right: {some(named)}. {remedy}")

"""For one target: the ranking, made without its labels, and then paired runs that follow it."""

from pathlib import Path
from typing import Any

from edm_theory.api import from_checkpoint, radius
from edm_train import Config, fit

SEEDS = 3
MODELS: dict[str, dict[str, Any]] = {
    "frozen": {"backbone": "resnet18.tv_in1k", "frozen": True, "image_size": 64, "max_images": 300},
    "fine-tuned": {"preset": "small", "steps": 50, "eval_every": 50, "max_images": 300},
}
VIEWS = 2


def follow(data: str, target: str, model: str, runs: Path) -> dict[str, Any]:
    base = Config(data=data, target=(target,), **MODELS[model])
    folder = runs / Path(data).name / target / model

    def accuracies(config: Config) -> list[float | None]:
        return [
            fit(config.replace(seed=seed), folder / f"{config.augment}-{seed}").target_accuracy
            for seed in range(SEEDS)
        ]

    without = accuracies(base)
    ranked = radius(from_checkpoint(folder / "none-0"), curves=["all"])
    followed = None
    if ranked.recommended:
        changed = base.replace(augment=ranked.recommended, target_informed=True)
        followed = accuracies(changed.replace(views=VIEWS) if base.frozen else changed)
    return {
        "data": Path(data).name,
        "target": target,
        "model": model,
        "r": ranked.curves["control"].r[-1],
        "falls": {each.name: each.share for each in ranked.ranking},
        "recommended": ranked.recommended,
        "without": without,
        "followed": followed,
    }

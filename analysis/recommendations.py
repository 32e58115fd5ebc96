"""`python -m analysis.recommendations`: what is gained by following `radius --curves all`."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from edm_theory.api import from_checkpoint, radius
from edm_train import Config, fit
from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_json
from edm_train.base.tables import Table, TableCell, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.layouts.discover import open_catalog
from edm_train.studies.results.means import gain_entry, mean_entry, mean_over_seeds

FORMAT_VERSION = 1
SEEDS = 3  # Set by hand, as are the two models' settings.
MODELS: dict[str, dict[str, Any]] = {
    "frozen": {"backbone": "resnet18.tv_in1k", "frozen": True, "image_size": 64, "max_images": 300},
    "fine-tuned": {"preset": "small", "steps": 50, "eval_every": 50, "max_images": 300},
}
VIEWS = 2  # Augmented views of each image, for the frozen model. Set by hand.


def follow(data: str, target: str, model: str, runs: Path) -> dict[str, Any]:
    base = Config(data=data, target=(target,), **MODELS[model])
    folder = runs / Path(data).name / target / model

    def accuracies(config: Config) -> list[float | None]:
        # A seed alone need not change a solved head, so these are trials, which also draw a split.
        return [
            fit(config, folder / f"{config.augment}-{seed}", trial=seed).target_accuracy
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


def command(
    data: str | None = None,
    target: tuple[str, ...] = (),
    model: Literal["frozen", "fine-tuned"] = "frozen",
    runs: Path = Path("runs/recommendations"),
    out: Path = Path("runs/recommendations"),
) -> None:
    """Tabulate the gain from following the recommendation, from the records in OUT/records.

    Args:
        data: First make the records of this data set.
        target: Only of these targets.
        model: A head on a frozen ResNet-18, or a fine-tuned one.
        runs: Where to train.
        out: Where the records are and the table goes.
    """
    if data:
        for name in target or open_catalog(data).domains:
            record = {"format_version": FORMAT_VERSION} | follow(data, name, model, runs)
            write_json(out / "records" / f"{model}-{record['data']}-{name}.json", record)
    records = [read_json(path, FORMAT_VERSION) for path in sorted(out.glob("records/*.json"))]
    if not records:
        raise InputError(f"{out} has no records. Give --data to make them.")
    table = Table(
        "Accuracy without and with the recommended augmentation (not blind: it saw the target)",
        ["Model", "Data", "Target", "r", "Best", "Fall", "Without", "With", "Gain"],
        [row(record) for record in records],
        [
            f"Percent, over {SEEDS} seeds; paired gains, with 95% intervals. ResNet-18 at 64 px: "
            f"frozen, with {VIEWS} augmented views, or fine-tuned for 50 steps; 300 images a "
            "domain. r is the energy radius, and the fall is the best family's share of it. A "
            "dash means that nothing was recommended."
        ],
    )
    write_tables([table], out / "gains")
    print_tables([table])


def row(record: dict[str, Any]) -> list[TableCell | str]:
    # The falls are listed best first.
    best = record["recommended"] or next(iter(record["falls"]))
    fall = record["falls"][best]
    without = record["without"]
    followed = record["followed"]
    cells: list[TableCell | str] = [record["model"], record["data"], record["target"]]
    cells += [f"{record['r']:.2f}", best, "–" if fall is None else f"{fall:.0%}"]
    cells += [mean_entry(mean_over_seeds(without))]
    if not followed:
        return [*cells, "–", "–"]
    gains = np.subtract(followed, without).tolist()
    return [*cells, mean_entry(mean_over_seeds(followed)), gain_entry(mean_over_seeds(gains))]


if __name__ == "__main__":
    run(command, "python -m analysis.recommendations")

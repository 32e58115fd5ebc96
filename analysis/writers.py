"""`python -m analysis.writers`: on real writers, do more domains lower the error, and r?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import PAPER_FIGS
from analysis.paper.drawing import shared_legend
from edm_theory.api import bound, from_checkpoint, radius
from edm_theory.common.results import record
from edm_theory.common.theme import caption, count_axis, panels, save, theme
from edm_theory.radius.figures import plot_curves
from edm_theory.radius.results import Curve
from edm_theory.radius.wording import title
from edm_train import Config, fit
from edm_train.base.devices import describe, resolve_device
from edm_train.base.files import read_json, write_json
from edm_train.base.randomness import stream
from edm_train.base.tables import Table, TableCell, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.catalog import Catalog
from edm_train.data.domains import at_random
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.scope import only
from edm_train.studies.results.means import gain_entry, mean_entry, mean_over_seeds

FORMAT_VERSION = 1
SYNTHETIC = ("edm", "affine")
"""The augmentations, each of which makes synthetic domains."""
AUGMENTS = ("none", *SYNTHETIC)

# These four were set by hand.
IMAGES_PER_BATCH = 32
MOST_WRITERS_PER_BATCH = 16
TARGETS_PER_RADIUS = 8
RADIUS_OPTIONS: dict[str, Any] = {
    "space": "features",
    "estimator": "energy",
    "repeats": 2,
    "max_synthetic": 0,
}


@dataclass(frozen=True)
class WritersPlan:
    counts: tuple[int, ...] = (2, 4, 8, 16, 32, 64, 200)
    seeds: int = 5
    images: int = 200
    """Training images in all, however many writers share them. Two writers have no more."""
    held_out: int = 100
    steps: int = 200
    image_size: int = 16
    reference_steps: int = 1_500
    """Of the model on the most writers, which is certified and in whose features r is measured."""


def study(data: str, runs: Path, plan: WritersPlan) -> dict[str, Any]:
    catalog = open_catalog(data)
    common: dict[str, Any] = {"data": data, "preset": "demo", "flip": 0.0}
    reference = Config(
        **common,
        holdout_domains=plan.held_out,
        max_sources=max(plan.counts),
        val_fraction=0.5,  # r is measured on the images that it did not train on.
        domains_per_batch=8,
        batch_size=8,
        steps=plan.reference_steps,
    )
    result = fit(reference, runs / "reference", catalog)
    subject = from_checkpoint(runs / "reference")
    cells = []
    for seed in range(plan.seeds):
        for count in plan.counts:
            sources = at_random(result.sources, count, seed, "study")
            sample = fixed_budget(catalog, sources, result.targets, plan.images, seed)
            writers_per_batch = min(count, MOST_WRITERS_PER_BATCH)
            r = mean_radius(runs / "reference", sources, seed)
            for augment in AUGMENTS:
                config = Config(
                    **common,
                    target=tuple(result.targets),
                    augment=augment,
                    seed=seed,
                    basic_augment=False,
                    image_size=plan.image_size,
                    steps=plan.steps,
                    eval_every=plan.steps,
                    domains_per_batch=writers_per_batch,
                    batch_size=IMAGES_PER_BATCH // writers_per_batch,
                )
                accuracy = fit(config, runs / f"{count}-{augment}-{seed}", sample).target_accuracy
                assert accuracy is not None
                cell = {"n": count, "augment": augment, "seed": seed}
                cells.append(cell | {"error": 1 - accuracy, "r": r})
    bounds = bound(subject, max_synthetic=0, repeats=2)
    terms = ("n", "empirical", "environment", "task", "total")
    return {
        "plan": plan,
        "hardware": describe(resolve_device("auto")),
        "cells": cells,
        "real": record(radius(subject, real=True, estimator="energy", repeats=plan.held_out)),
        "new_domain": bounds.new_domain,
        "theorem": {"target": bounds.target} | {t: getattr(bounds.as_printed, t) for t in terms},
    }


def fixed_budget(
    catalog: Catalog, sources: Sequence[str], targets: Sequence[str], images: int, seed: int
) -> Catalog:
    """The targets, and the sources with `images` training images shared evenly among them.

    Each source also gives one validation image, which `fit` needs but nothing is selected on.
    """
    split = np.full(len(catalog), "", dtype="<U5")
    for name, share in zip(sources, np.array_split(np.arange(images), len(sources)), strict=True):
        rows = np.flatnonzero(catalog.domain == catalog.find_domain(name))
        val, *train = stream(seed, "budget", name).permutation(rows)[: len(share) + 1]
        split[val] = "val"
        split[train] = "train"
    is_target = np.isin(catalog.domain, [*map(catalog.find_domain, targets)])
    kept = np.flatnonzero(is_target | (split != ""))
    chosen = only(replace(catalog, split=split, split_is_binding=True), kept)
    used, domain = np.unique(chosen.domain, return_inverse=True)
    return replace(chosen, domains=tuple(catalog.domains[i] for i in used), domain=domain)


def mean_radius(reference: Path, sources: Sequence[str], seed: int) -> float:
    """The energy radius from these sources in one model's features, averaged over some targets."""
    subject = from_checkpoint(reference, sources=sources)
    targets = at_random(subject.targets, TARGETS_PER_RADIUS, seed, "study targets")
    found = [radius(subject, target=target, seed=seed, **RADIUS_OPTIONS) for target in targets]
    return float(np.mean([each.start for each in found]))


def command(
    data: str | None = None, runs: Path = Path("runs/writers"), out: Path = PAPER_FIGS / "writers"
) -> None:
    """Draw the error on unseen writers, and r, against the number of writers trained on.

    Args:
        data: First run the study on this data, such as writers, and write OUT/record.json.
        runs: Where to train.
        out: Where the record is and the output goes.
    """
    if data:
        found = study(data, runs, WritersPlan())
        write_json(out / "record.json", {"format_version": FORMAT_VERSION} | found)
    record = read_json(out / "record.json", FORMAT_VERSION)
    cells = pd.DataFrame(record["cells"])
    error = cells.pivot_table("error", "seed", ["augment", "n"])
    r = cells.pivot_table("r", "seed", ["augment", "n"])
    tables = [error_table(error, record), guarantee_table(record)]
    write_tables(tables, out / "writers")
    draw(error, r, record["plan"], out / "writers.png")
    print_tables(tables)


def worth(error: float, real: pd.Series) -> str:
    """How many real writers give that error, read off the measured curve against log N."""
    if error < real.min():
        return f"over {real.index.max()}"
    # `interp` needs an x that never falls, so it gets the lowest error so far, negated.
    log_writers = np.interp(-error, -real.cummin(), np.log(real.index))
    return f"{np.exp(log_writers):.0f}"


def error_table(error: pd.DataFrame, record: dict[str, Any]) -> Table:
    plan = record["plan"]
    rows = []
    for n in plan["counts"]:
        row: list[TableCell | str] = [str(n), mean_entry(mean_over_seeds(error["none", n]))]
        for augment in SYNTHETIC:
            change = mean_over_seeds(error[augment, n] - error["none", n])
            is_clear = change is not None and (change.high or 0) < 0
            writers = worth(error[augment, n].mean(), error["none"].mean())
            row += [gain_entry(change), writers if is_clear else "no clear gain"]
        rows.append(row)
    columns = []
    for augment in SYNTHETIC:
        columns += [f"Change with {title(augment)}", f"{title(augment)} is worth"]
    note = (
        f"Percent, over {plan['seeds']} seeds; changes are paired, with 95% intervals. The tiny "
        f"network at {plan['image_size']} px, {plan['steps']} steps on {plan['images']} images, "
        f"with no other augmentation, on {record['hardware']}. Worth is the number of real writers "
        "with the same error, where the gain is clear."
    )
    heading = f"Error on {plan['held_out']} unseen writers"
    return Table(heading, ["Writers", "Error", *columns], rows, [note])


def guarantee_table(record: dict[str, Any]) -> Table:
    found = record["new_domain"]
    theorem = record["theorem"]
    rows = [
        [f"Measured error on {found['domains']} held-out writers", f"{found['measured']:.1%}"],
        ["A new writer's expected error, at most (certified)", f"{found['bound']:.1%}"],
        ["Nine new writers in ten, at most (certified)", f"{found['tail_bound']:.1%}"],
        [f"Theorem 1 as printed, for {theorem['target']} (proxy)", f"{theorem['total']:.2f}"],
    ]
    heading = f"One model, trained on half the images of {theorem['n']} writers"
    return Table(heading, ["", "Value"], rows, [record["real"]["verdict"]])


@theme()
def draw(error: pd.DataFrame, r: pd.DataFrame, plan: dict[str, Any], path: Path) -> None:
    figure, row = panels(2)
    for values, augments, axes in (100 * error, AUGMENTS, row[0]), (r, ["none"], row[1]):
        curves = {augment: Curve.over(values[augment].to_numpy()) for augment in augments}
        plot_curves(axes, plan["counts"], curves)
        count_axis(axes, plan["counts"], "N: real writers")
    row[0].set(title="Error on unseen writers", ylabel="Error, %", ylim=(0, None))
    row[1].set(title="Distance to unseen writers", ylabel="r (energy distance)")
    shared_legend(figure)
    line = f"{plan['images']} training images at every N. Bands: 95% over {plan['seeds']} seeds."
    caption(figure, [f"{line} r: in one model, from the real writers alone."])
    save(figure, path)


if __name__ == "__main__":
    run(command, "python -m analysis.writers")

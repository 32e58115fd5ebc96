"""`python -m analysis.monitoring`: how often `monitor` raises an alarm, with drift and without."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

from analysis import PAPER_FIGS
from analysis.measurements import read_measurements, write_measurements
from edm_theory.site.monitor.estimate import compare
from edm_train.base.console import track
from edm_train.base.display import PERCENT, with_formats
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.images.store import read_image
from edm_train.data.layouts.discover import open_catalog
from edm_train.run import baseline
from edm_train.run.baseline import Measures
from edm_train.run.logits import read_images
from edm_train.run.model import Model
from edm_train.run.referral import Referral
from edm_train.training.trainer import fit

BATCH = 100
STRANGERS = BATCH // 5
"""How many images of a mixed batch come from other domains."""
FEWEST_IN_REFERENCE = 100
"""Images too few to give a batch and this many more are not studied."""
REFERRED_SHARE = 0.3
STEADY_TRIALS = 200
DRIFTED_TRIALS = 50
UNCHANGED = "unchanged"
MIXED = "a fifth from elsewhere"
CAST = np.array([1.05, 1, 0.95])
CHANGES = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(min(image.size) / 100)),
    "colour cast": lambda image: Image.fromarray(np.rint(CAST * image).clip(0, 255).astype("u1")),
}
NOTES = [
    f"Each trial draws a batch of {BATCH} from the images named, and the rest are the reference. "
    f"There are {STEADY_TRIALS} unchanged batches and {DRIFTED_TRIALS} of each other kind, from "
    "seed 0. The model is the frozen preset, with a threshold that refers "
    f"{REFERRED_SHARE:.0%}, so that all five tests run.",
    "The blur is Gaussian, with a deviation of 1% of the shorter side. The cast raises red by 5% "
    "and lowers blue by 5%. For these two, only the tests of colour and sharpness are counted, so "
    "the true figures are at least as high.",
]


def alarms(data: Path, target: str) -> Iterator[dict[str, Any]]:
    """With the target as the reference, as after `certify`, and with several sources, as before."""
    with tempfile.TemporaryDirectory() as folder:
        model = fit(data, folder, target=target, preset="frozen")
    catalog = open_catalog(data)
    rng = np.random.default_rng(0)
    batches = read_images(model, catalog, {}, "Measuring")
    measures = baseline.joined([baseline.measure(model, images) for images in batches])
    is_target = catalog.domain == catalog.find_domain(target)
    pools = {target: is_target}
    if len(model.sources) > 1:
        pools[" + ".join(model.sources)] = ~is_target
    for name, in_pool in pools.items():
        if in_pool.sum() < BATCH + FEWEST_IN_REFERENCE:
            continue
        pictures = [read_image(catalog, row) for row in np.flatnonzero(in_pool).tolist()]
        raised = trials(model, name, measures[in_pool], pictures, measures[~in_pool], rng)
        for kind, outcomes in raised.items():
            yield {"images": name, "batch": kind, "trials": len(outcomes), "alarms": sum(outcomes)}


def trials(
    model: Model,
    name: str,
    pool: Measures,
    pictures: list[Image.Image],
    elsewhere: Measures,
    rng: np.random.Generator,
) -> dict[str, list[bool]]:
    """The alarms, by kind of batch. Each trial splits `pool`, which measures `pictures`, anew."""
    versions = {UNCHANGED: pool, MIXED: pool}
    for kind, change in CHANGES.items():
        views = np.stack([model.preprocessing.view(change(picture)) for picture in pictures])
        looks = baseline.looks(views)
        versions[kind] = replace(pool, colour=looks[:, :6], sharpness=looks[:, 6])
    threshold = np.quantile(pool.confidence, REFERRED_SHARE)
    referral = Referral(threshold, accuracy=0, accepted_share=0, site=name, date="")

    raised: dict[str, list[bool]] = {kind: [] for kind in versions}
    kinds = [UNCHANGED] * STEADY_TRIALS + [MIXED, *CHANGES] * DRIFTED_TRIALS
    for kind in track(kinds, name, len(kinds)):
        drawn, rest = np.split(rng.permutation(len(pool)), [BATCH])
        batch = versions[kind][drawn]
        if kind == MIXED:
            strangers = elsewhere[rng.choice(len(elsewhere), STRANGERS, replace=False)]
            batch = baseline.joined([batch[STRANGERS:], strangers])
        tests = compare(pool[rest[: baseline.KEPT_IMAGES]], batch, model.classes, referral)
        if kind in CHANGES:
            # The changed pictures did not go through the network, so only these two were measured.
            raised[kind].append(tests["colour"].moved or tests["sharpness"].moved)
        else:
            raised[kind].append(any(test.moved for test in tests.values()))
    return raised


def table(cells: pd.DataFrame) -> Table:
    rates = cells.assign(rate=cells["alarms"] / cells["trials"])
    frame = rates.pivot_table("rate", ["data", "images"], "batch", sort=False)
    formats = dict.fromkeys(frame.columns, PERCENT)
    frame = with_formats(frame.rename_axis(columns=None).reset_index(), formats)
    return Table.of("Batches on which monitor reports drift", frame, NOTES)


def command(data: tuple[Path, ...] = (), out: Path = PAPER_FIGS / "monitoring") -> None:
    """Tabulate the false alarms and the power of `edm-theory monitor`.

    Args:
        data: First run the study on these data sets, whose domains are sites.
        out: Where the records are and the output goes.
    """
    for path in data:
        cells = [cell for site in open_catalog(path).domains for cell in alarms(path, site)]
        write_measurements(out, path.stem, pd.DataFrame(cells))
    tables = [table(read_measurements(out))]
    write_tables(tables, out / "alarms")
    print_tables(tables)


if __name__ == "__main__":
    run(command, "python -m analysis.monitoring")

"""How often `monitor` raises an alarm, on batches that have drifted and on ones that have not."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

from edm_theory.site.monitor import compare
from edm_train.base.console import print_frame, track
from edm_train.base.display import PERCENT, with_formats
from edm_train.base.tables import Table, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.images.store import read_image
from edm_train.data.layouts.discover import open_catalog
from edm_train.run import baseline as reference
from edm_train.run.logits import read_images
from edm_train.run.referral import Referral
from edm_train.training.trainer import fit

BATCH, STRANGERS, FEWEST_IN_REFERENCE = 100, 20, 100
REFERRED_SHARE = 0.3
STEADY_TRIALS, DRIFTED_TRIALS = 200, 50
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
    catalog, rng = open_catalog(data), np.random.default_rng(0)
    batches = read_images(model, catalog, {}, "Measuring")
    measures = reference.joined([reference.measure(model, images) for images in batches])
    is_target = catalog.domain == catalog.find_domain(target)
    pools = {target: is_target} | (
        {" + ".join(model.sources): ~is_target} if model.sources[1:] else {}
    )
    for name, is_own in pools.items():
        if is_own.sum() < BATCH + FEWEST_IN_REFERENCE:
            continue
        own, others = measures[is_own], measures[~is_own]
        kinds = {"unchanged": own, "a fifth from elsewhere": own}
        pictures = [read_image(catalog, row) for row in np.flatnonzero(is_own).tolist()]
        for kind, change in CHANGES.items():
            seen = reference.looks(
                np.stack([model.preprocessing.view(change(p)) for p in pictures])
            )
            kinds[kind] = replace(own, colour=seen[:, :6], sharpness=seen[:, 6])
        referral = Referral(np.quantile(own.confidence, REFERRED_SHARE), 0, 0, name, "")
        found: dict[str, list[bool]] = {kind: [] for kind in kinds}
        trials = ["unchanged"] * STEADY_TRIALS + [*kinds][1:] * DRIFTED_TRIALS
        for kind in track(trials, name, len(trials)):
            drawn, rest = np.split(rng.permutation(len(own)), [BATCH])
            batch = kinds[kind][drawn]
            if kind == "a fifth from elsewhere":
                strangers = others[rng.choice(len(others), STRANGERS, replace=False)]
                batch = reference.joined([batch[STRANGERS:], strangers])
            checks = compare(own[rest[: reference.KEPT_IMAGES]], batch, model.classes, referral)
            counted = ("colour", "sharpness") if kind in CHANGES else checks
            found[kind].append(any(checks[aspect].moved for aspect in counted))
        yield {"data": data.stem, "images": name} | {k: np.mean(v) for k, v in found.items()}


def command(data: list[Path], /, out: Path = Path("paper_figs/monitoring")) -> None:
    """Measure the false alarms and the power of `edm-theory monitor`.

    Args:
        data: Data sets whose domains are sites.
        out: The folder for the table.
    """
    rows = [row for own in data for site in open_catalog(own).domains for row in alarms(own, site)]
    frame = pd.DataFrame(rows)
    print_frame(frame := with_formats(frame, dict.fromkeys(frame.columns[2:], PERCENT)))
    write_tables([Table.of("Batches on which monitor reports drift", frame, NOTES)], out / "alarms")


if __name__ == "__main__":
    run(command, "python -m analysis.monitoring")

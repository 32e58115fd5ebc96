"""`python -m analysis.open_set`: which score finds unknown classes best, on the frozen preset?"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import PAPER_FIGS
from analysis.measurements import read_measurements, write_measurements
from edm_train import Config
from edm_train.base.display import PERCENT, with_formats
from edm_train.base.files import write_json
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.networks.extraction import Images
from edm_train.run import scores
from edm_train.run.logits import outputs
from edm_train.run.model import Model
from edm_train.training.trainer import fit

SCORES = ["accuracy", "H-score", "oracle", "AUROC"]
NEIGHBOURS = 10  # Set by hand.
IMAGES = 600  # From each domain. Set by hand.
NOTES = [
    f"Means over the targets, with split seed 0 and at most {IMAGES} images a domain. Each "
    "threshold rejects 5% of source validation. "
    f"Neighbours is the mean cosine to the {NEIGHBOURS} nearest training images, after centring.",
    "PACS has the split of Table 2, on which the margin was chosen. Of Office-31's classes in "
    "alphabetical order, one source has 1–15, the other 6–20, and 21–31 are unknown.",
]


def compared(model: Model) -> Iterator[dict[str, Any]]:
    """A row for each way to score how familiar an image is."""
    data = model.load_data()
    (part,) = data.test
    train, val, test = (
        outputs(model.extractor, Images.of(data.store, stacked(parts)[0]))
        for parts in (data.sources.training_parts, data.sources.val, data.test)
    )

    train_features, _ = train
    test_features, test_logits = test

    def directions(features: np.ndarray) -> np.ndarray:
        centred = features - train_features.mean(axis=0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    def nearness(features: np.ndarray) -> np.ndarray:
        cosines = directions(features) @ directions(train_features).T
        return np.sort(cosines)[:, -NEIGHBOURS:].mean(axis=1)

    measures = {
        "confidence": lambda features, logits: scores.confidence(logits),
        "neighbours": lambda features, logits: nearness(features),
        "margin": lambda features, logits: scores.margin(logits),
    }
    for name, measure in measures.items():
        threshold = float(np.quantile(measure(*val), scores.REJECTED_VALIDATION_SHARE))
        rule = scores.Rejection(threshold, partial(measure, test_features))
        score = scores.score(test_logits, part, model.classes, rule)
        yield {
            "score": name,
            "accuracy": score.accuracy,
            "H-score": score.h_score,
            "oracle": score.h_score_oracle,
            "AUROC": score.auroc,
        }


def study(data: str, class_split: Path | None, runs: Path) -> list[dict[str, Any]]:
    rows = []
    for target in open_catalog(data).domains:
        config = Config(
            data=data, target=(target,), preset="frozen", setting="open", max_images=IMAGES
        )
        model = fit(config, runs / target, class_split=class_split)
        rows += [{"target": target} | row for row in compared(model)]
    return rows


def write_office_split(office31: str, path: Path) -> Path:
    names = open_catalog(office31).classes
    lists = {"sources": [names[:15], names[5:20]], "known": names[:20], "unknown": names[20:]}
    write_json(path, lists)
    return path


def command(
    pacs: str | None = None, office31: str | None = None, /, out: Path = PAPER_FIGS / "open_set"
) -> None:
    """Compare the largest softmax probability, nearest neighbours and the margin.

    Without data, it redraws the table from its records.

    Args:
        pacs: Where PACS is.
        office31: Where Office-31 is.
        out: Where the records are, and the table goes.
    """
    for title, data in ("PACS", pacs), ("Office-31", office31):
        if not data:
            continue
        with tempfile.TemporaryDirectory() as folder:
            split = (
                None if title == "PACS" else write_office_split(data, Path(folder, "split.json"))
            )
            measured = pd.DataFrame(study(data, split, Path(folder)))
        write_measurements(out, title, measured.round(4))
    rows = read_measurements(out)
    frame = rows.groupby(["data", "score"], sort=False)[SCORES].mean().reset_index()
    frame = with_formats(frame, dict.fromkeys(SCORES, PERCENT))
    tables = [Table.of("Finding unknown classes", frame, NOTES)]
    write_tables(tables, out / "scores")
    print_tables(tables)


if __name__ == "__main__":
    run(command, "python -m analysis.open_set")

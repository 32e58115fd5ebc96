"""`python -m analysis.open_set`: which score finds unknown classes best, on the frozen preset?"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edm_train import Config
from edm_train.base.console import print_frame
from edm_train.base.display import PERCENT, with_formats
from edm_train.base.files import write_json
from edm_train.base.tables import Table, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.networks.extraction import Images
from edm_train.run import scores
from edm_train.run.logits import outputs
from edm_train.run.model import Model
from edm_train.training.trainer import fit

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


def command(pacs: str, office31: str, /, out: Path = Path("paper_figs/open_set")) -> None:
    """Compare the largest softmax probability, nearest neighbours and the margin.

    Args:
        pacs: Where PACS is.
        office31: Where Office-31 is.
        out: The folder for the table.
    """
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        names = open_catalog(office31).classes
        lists = {"sources": [names[:15], names[5:20]], "known": names[:20], "unknown": names[20:]}
        split = Path(folder, "split.json")
        write_json(split, lists)
        for title, data, classes in ("PACS", pacs, None), ("Office-31", office31, split):
            for target in open_catalog(data).domains:
                config = Config(
                    data=data, target=(target,), preset="frozen", setting="open", max_images=IMAGES
                )
                model = fit(config, Path(folder, target), class_split=classes)
                rows += ({"data": title} | row for row in compared(model))
    frame = pd.DataFrame(rows).groupby(["data", "score"], sort=False).mean().reset_index()
    frame = with_formats(frame, dict.fromkeys(frame.columns[2:], PERCENT))
    print_frame(frame)
    write_tables([Table.of("Finding unknown classes", frame, NOTES)], out / "scores")


if __name__ == "__main__":
    run(command, "python -m analysis.open_set")

"""`python -m analysis.certifying`: the labels that a promise of 90% takes at each real site."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import PAPER_FIGS
from analysis.measurements import read_measurements, write_measurements
from edm_theory.api import from_checkpoint, label
from edm_theory.maths.betting import LearnThenTest
from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.certificate.estimate import is_worth_going_on
from edm_theory.site.sample.drawing import draw
from edm_theory.site.sample.estimate import THIS_MODEL_DELTA, referral_confidence
from edm_theory.site.sample.order import sets_of
from edm_theory.site.sample.planning import OutOfReach
from edm_theory.site.sample.sets import is_repeat
from edm_theory.site.sample.stored import Plan
from edm_theory.site.sheet import path_of
from edm_train import InputWarning, fit
from edm_train.base.display import with_formats
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.layouts.discover import open_catalog
from edm_train.features.subject import Subject
from edm_train.run.model import Model

ACCURACY = 0.9
ROUND = 20
ROUNDS = 2
SAMPLE_SEEDS = 10
MOST_LABELS = 400
"""Without a stated accuracy the test has no end, so the labeller gives up here."""
AFTERWARDS = "Afterwards"
FIRST = "First"
ADVISED = "Lower, as advised"
NOTE = (
    f"Each site's model (--preset auto) is taught {ROUNDS} rounds of {ROUND} labels, and "
    f"then checked on {SAMPLE_SEEDS} samples for each seed of that teaching. The data set's labels "
    f"play the labeller, who stops at a promise, at the sample's end, at {MOST_LABELS} labels, "
    "or when a check with a plan says that going on is hopeless. "
    f"{AFTERWARDS}: only certify is given --accuracy. {FIRST}: label is given it too. "
    f"{ADVISED}: after a refusal, the accuracy that it suggests. Labels "
    "and the shares accepted and right are medians over the checks that end in a promise. Right is "
    "of the accepted images that may be checked, which is the reserved third."
)


def taught(first: Model, seed: int, folder: Path) -> Subject:
    subject = from_checkpoint(first)
    for number in range(1, ROUNDS + 1):
        rows = subject.rows(subject.pick_target()).tolist()
        classes = {path_of(subject, row): subject.classes[subject.label[row]] for row in rows}
        picked = label(subject, ROUND, purpose="training", seed=seed)
        file = folder / f"round{number}.csv"
        folder.mkdir(parents=True, exist_ok=True)
        picked.assign(label=picked["path"].map(classes)).to_csv(file, index=False)
        model = fit(from_run=subject.origin.folder, labels=[file], out=folder / f"round{number}")
        subject = from_checkpoint(model)
    return subject


def trial(subject: Subject, seed: int) -> Iterator[dict[str, Any]]:
    """One check in each way."""
    target = subject.pick_target()
    rows = subject.rows(target)
    confidence = referral_confidence(subject, subject.logits_of(rows))
    order = np.array(draw(subject, target, seed).order)

    # As in `certify`: right only if in every precision, and at the least favourable confidence.
    by_precision = subject.logits_by_precision(rows[order]).values()
    confidences = np.array([referral_confidence(subject, logits) for logits in by_precision])
    is_right = np.zeros(len(rows), bool)
    answers = np.array([logits.argmax(axis=1) for logits in by_precision])
    is_right[order] = (answers == subject.label[rows[order]]).all(axis=0)
    counted_at = np.zeros(len(rows))
    counted_at[order] = np.where(is_right[order], confidences.min(axis=0), confidences.max(axis=0))

    def cell(
        way: str, labels: int, threshold: float | None, asked: float = ACCURACY
    ) -> dict[str, Any]:
        accepted = right = None
        if threshold is not None:
            accepted = round(float(np.mean(confidence >= threshold)), 4)
            right = round(float(is_right[order][confidence[order] >= threshold].mean()), 4)
        return {
            "images": len(order),
            "way": way,
            "asked": asked,
            "labels": labels,
            "accepted": accepted,
            "right": right,
        }

    repeats = order[is_repeat(sets_of(subject, target, rows[order]))]
    but_for_repeats = counted_at.copy()
    but_for_repeats[repeats[is_right[repeats]]] = -1
    yield cell(AFTERWARDS, *searched(confidence, but_for_repeats, is_right, order[:MOST_LABELS]))

    try:
        plan = draw(subject, target, seed, ACCURACY).plan
        way = FIRST
    except OutOfReach as refusal:
        yield cell(FIRST, 0, None)
        if refusal.safer_accuracy is None:
            return
        plan = draw(subject, target, seed, refusal.safer_accuracy).plan
        way = ADVISED
    assert plan
    yield cell(way, *tested(plan, is_right[plan.pool]), plan.accuracy)


def tested(plan: Plan, is_right: np.ndarray) -> tuple[int, float | None]:
    """The labels of a plan's pool until its test passes or is hopeless, and any threshold then."""
    test = SequentialTest(plan.accuracy, plan.horizon)
    counted = 0
    mistakes = 0
    for place, right in enumerate(is_right.tolist()):
        counted += not right or place not in plan.uncounted
        mistakes += not right
        if counted and mistakes <= test.allowed[counted - 1]:
            return place + 1, plan.threshold
        if not is_worth_going_on(test, plan.accuracy, counted, mistakes):
            break
    return place + 1, None


def searched(
    confidence: np.ndarray, counted_at: np.ndarray, is_right: np.ndarray, order: np.ndarray
) -> tuple[int, float | None]:
    """The labels until Learn then Test first passes, and its threshold then."""
    test = LearnThenTest(confidence, THIS_MODEL_DELTA)
    for count in range(1, len(order) + 1):
        labelled = order[:count]
        passed = test.widest(test.counts(counted_at[labelled], is_right[labelled]), ACCURACY)
        if passed is not None:
            return count, float(test.thresholds[passed])
    return len(order), None


def study(data: Path, runs: Path, teaching_seeds: int, one_precision: bool) -> pd.DataFrame:
    cells = []
    for target in open_catalog(data).domains:
        folder = runs / data.stem / target
        first = fit(data, target=target, out=folder)
        for teaching_seed in range(teaching_seeds):
            subject = taught(first, teaching_seed, folder.with_name(f"{target}-{teaching_seed}"))
            if one_precision and subject.origin.passes:
                subject.origin.passes.is_rounded = False
            precisions = " and ".join(map(str, subject.logits_by_precision(np.arange(1))))
            for seed in range(SAMPLE_SEEDS):
                where = {"target": target, "teaching_seed": teaching_seed, "seed": seed}
                where["precisions"] = "one" if one_precision else precisions
                cells += [where | cell for cell in trial(subject, seed)]
    return pd.DataFrame(cells)


def table(cells: pd.DataFrame) -> Table:
    rows = []
    for (data, target, way), group in cells.groupby(["data", "target", "way"], sort=False):
        promised = group.dropna(subset="accepted")
        failed = group[group["accepted"].isna() & (group["labels"] > 0)]
        medians = promised[["labels", "accepted", "right"]].astype(float).median()
        rows.append(
            {
                "Data": data,
                "Site": target,
                "Images to check": group["images"].median(),
                "Accuracy stated": way,
                "Asked, %": 100 * group["asked"].median(),
                "Checks": len(group),
                "Promised, %": 100 * len(promised) / len(group),
                "Refused at once, %": 100 * np.mean(group["labels"] == 0),
                "Labels": medians["labels"],
                "Labels if it fails": failed["labels"].median(),
                "Accepted, %": 100 * medians["accepted"],
                "Right, %": 100 * medians["right"],
            }
        )
    frame = pd.DataFrame(rows)
    frame = with_formats(frame, dict.fromkeys(frame.select_dtypes("number"), "{:.0f}"))
    notes = [NOTE]
    if in_one := cells.query("precisions == 'one'")["data"].unique().tolist():
        notes.append(
            f"Checked in one precision only: {', '.join(in_one)}. In both bfloat16 and float32, "
            "images at the very threshold cost a few more labels."
        )
    return Table.of(f"Labels until {ACCURACY:.0%} is certified", frame, notes)


def command(
    data: tuple[Path, ...] = (),
    runs: Path = Path("runs/certifying"),
    out: Path = PAPER_FIGS / "certifying",
    teaching_seeds: int = 3,
    one_precision: bool = False,
) -> None:
    """Tabulate the labels that a promise takes, with the accuracy stated first or afterwards.

    Args:
        data: First run the study on these data sets, with each domain as the target in turn.
        runs: Where to train.
        out: Where the records are and the output goes.
        teaching_seeds: How many times to teach each site's model.
        one_precision: Do not check a bfloat16 run in float32 too, which is slow on large sites.
    """
    for path in data:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            measured = study(path, runs, teaching_seeds, one_precision)
        write_measurements(out, path.stem, measured)
    cells = read_measurements(out)
    tables = [table(cells)]
    write_tables(tables, out / "certifying")
    print_tables(tables)


if __name__ == "__main__":
    run(command, "python -m analysis.certifying")

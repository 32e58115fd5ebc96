"""Is EDM more than a larger batch or a random change of colour? ERM + EDM against each control."""

from functools import partial
from operator import attrgetter

from analysis.evidence import Evidence, label
from analysis.inference import POWER, paired_deviation, seeds_needed
from analysis.study import Study, accuracy, against, studies
from edm_train.results.comparison import Measure
from edm_train.results.estimates import NOT_RUN, estimate, gain_entry, mean_entry
from edm_train.results.wording import GAINS, MEANS
from edm_train.tables import Entry, Table

EFFECTS = {"2 points": 0.02, "1 point": 0.01, "half a point": 0.005}
SEEDS = (
    "The deviation is over seeds, and pooled over all pairs of ERM's augmentations. With that many "
    f"seeds, a paired 95% t interval leaves out zero {POWER:.0%} of the time. The counts grow with "
    "the square of a deviation that is itself estimated, so they are rough."
)
ON_SOURCES = (
    "A column names the target that was left out. These images also chose each run's checkpoint, "
    "on both sides of a difference."
)


def build(evidence: Evidence) -> list[Table]:
    on_sources = partial(contrasts, measure=attrgetter("val_accuracy"))
    parts = (
        ("Controls. Target accuracy", contrasts, [GAINS], "Method"),
        ("Target accuracy of each augmentation", accuracies, [MEANS], "Method"),
        ("Seeds that a difference takes", seeds, [SEEDS], "Quantity"),
        ("Controls. Source validation accuracy", on_sources, [GAINS, ON_SOURCES], "Method"),
    )
    return [
        study.sheet(title, partial(cells, study), [*notes, *study.caveats], corner=corner)
        for study in studies(evidence)
        for title, cells, notes, corner in parts
    ]


def contrasts(study: Study, column: str, measure: Measure = accuracy) -> dict[str, Entry | str]:
    return {
        against(*pair): gain_entry(estimate(study.differences(*pair, measure, column)))
        for pair in study.contrasts
    }


def accuracies(study: Study, column: str) -> dict[str, Entry | str]:
    return {
        label("erm", name): mean_entry(estimate(study.per_seed(name, accuracy, column).values()))
        for name in study.rows
    }


def seeds(study: Study, column: str) -> dict[str, Entry | str]:
    names = ["Deviation of a paired difference, points", *(f"Seeds for {x}" for x in EFFECTS)]
    deviation = paired_deviation([study.per_seed(name, accuracy, column) for name in study.rows])
    if deviation is None:
        return dict.fromkeys(names, NOT_RUN)
    values = [round(100 * deviation, 2), *(seeds_needed(deviation, x) for x in EFFECTS.values())]
    texts = [f"{values[0]:.2f}", *map(str, values[1:])]
    return {n: Entry(text, {"": v}) for n, text, v in zip(names, texts, values, strict=True)}

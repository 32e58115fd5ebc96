"""Tables that the paper lacks: fair controls, r within a target, and how far forecasts miss."""

from functools import partial
from operator import attrgetter

from analysis.paper.evidence import Evidence
from analysis.paper.inference import POWER, deviation_of_average, seeds_needed
from analysis.paper.labels import label
from analysis.paper.records import RunRecord
from analysis.paper.study import CORRELATIONS, Study, accuracy, against, studies, style_r
from edm_theory.forecast.estimate import FORECASTS
from edm_train.base.tables import Table, TableCell
from edm_train.studies.results.comparison import Measure
from edm_train.studies.results.means import NOT_RUN, gain_entry, mean_entry
from edm_train.studies.results.wording import GAINS, MEANS

EFFECTS = {"2 points": 0.02, "1 point": 0.01, "half a point": 0.005}
SEEDS = (
    "The deviation is over seeds, and pooled over all pairs of ERM's augmentations. With that many "
    f"seeds, a paired 95% t interval leaves out zero {POWER:.0%} of the time. The counts grow with "
    "the square of a deviation that is itself estimated, so they are rough. For the average they "
    "are seeds of each target, none shared with another, and err on the high side."
)
ON_SOURCES = (
    "A column names the target that was left out. These images also chose each run's checkpoint, "
    "on both sides of a difference."
)


def controls(evidence: Evidence) -> list[Table]:
    """Is EDM more than a larger batch, or a random change of colour?"""
    tables = []
    for study in studies(evidence):
        caveats = study.caveats
        on_sources = partial(contrasts, study, measure=attrgetter("val_accuracy"))
        tables += [
            study.sheet("Controls. Target accuracy", partial(contrasts, study), [GAINS, *caveats]),
            study.sheet(
                "Target accuracy of each augmentation",
                partial(accuracies, study),
                [MEANS, *caveats],
            ),
            study.sheet(
                "Seeds that a difference takes",
                partial(seeds, study),
                [SEEDS, *caveats],
                corner="Quantity",
            ),
            study.sheet(
                "Controls. Source validation accuracy", on_sources, [GAINS, ON_SOURCES, *caveats]
            ),
        ]
    return tables


def contrasts(study: Study, column: str, measure: Measure = accuracy) -> dict[str, TableCell | str]:
    return {
        against(*pair): gain_entry(study.gain(*pair, measure, column)) for pair in study.contrasts
    }


def accuracies(study: Study, column: str) -> dict[str, TableCell | str]:
    domains = study.columns.domains_of(study.comparison, column)
    return {
        label("erm", name): mean_entry(row.mean(accuracy, domains))
        for name, row in study.rows.items()
    }


def seeds(study: Study, column: str) -> dict[str, TableCell | str]:
    names = ["Deviation of a paired difference, points", *(f"Seeds for {x}" for x in EFFECTS)]
    by_target = [
        [row.per_seed(accuracy, domain) for row in study.rows.values()]
        for domain in study.columns.domains_of(study.comparison, column)
    ]
    deviation = deviation_of_average(by_target)
    if deviation is None:
        return dict.fromkeys(names, NOT_RUN)
    points = round(100 * deviation, 2)
    entries = [TableCell(f"{points:.2f}", {"": points})]
    for effect in EFFECTS.values():
        count = seeds_needed(deviation, effect)
        entries.append(TableCell(str(count), {"": count}))
    return dict(zip(names, entries, strict=True))


WHICH_R = (
    "r is taken in style space, at the largest N under the run's own augmentation. For a run that "
    "restyles nothing, it is that of the sources alone."
)
SIGN = (
    "If a shorter r went with a higher accuracy, these would be negative. In style space r has "
    "one value for each augmentation, so the correlation rests on the few that move it."
)


def radius_within_target(evidence: Evidence) -> list[Table]:
    """Within a target, does accuracy follow what each augmentation does to r?"""
    return [
        study.sheet(
            "Correlation of r with target accuracy",
            partial(r_correlations, study),
            [CORRELATIONS, WHICH_R, SIGN],
            corner="r in",
            average=False,
        )
        for study in studies(evidence)
    ]


def r_correlations(study: Study, target: str) -> dict[str, TableCell | str]:
    return {"Style space": study.correlation_entry(style_r, accuracy, target)}


VALIDATION = "validation"
GUESSES = FORECASTS | {VALIDATION: "Source validation error"}
MISSES = (
    "Points: mean [95% t interval] (seeds), each seed being the mean over ERM's augmentations. "
    "Below zero, the forecast is too hopeful."
)
VALIDATION_CONTROL = (
    "Source validation error is the control: it is what one would guess without a forecast."
)


def forecast_misses(evidence: Evidence) -> list[Table]:
    """Does a forecast give the target's error, and does it tell a better run from a worse?"""
    parts = (
        ("Forecast minus true error (oracle)", misses, MISSES),
        ("Correlation of forecast with true error (oracle)", forecast_correlations, CORRELATIONS),
    )
    return [
        study.sheet(
            title,
            partial(cells, study),
            [note, VALIDATION_CONTROL],
            corner="Forecast",
            average=False,
        )
        for study in studies(evidence)
        for title, cells, note in parts
    ]


def misses(study: Study, target: str) -> dict[str, TableCell | str]:
    return {
        name: gain_entry(study.mean(partial(miss, key), target), digits=1)
        for key, name in GUESSES.items()
    }


def forecast_correlations(study: Study, target: str) -> dict[str, TableCell | str]:
    return {
        name: study.correlation_entry(partial(guess, key), true_error, target)
        for key, name in GUESSES.items()
    }


def guess(key: str, run: RunRecord) -> float | None:
    if not run.forecast:
        return None
    return run.forecast.validation_error if key == VALIDATION else run.forecast.estimates[key]


def true_error(run: RunRecord) -> float | None:
    return run.forecast.true_error_oracle if run.forecast else None


def miss(key: str, run: RunRecord) -> float | None:
    predicted = guess(key, run)
    actual = true_error(run)
    return None if predicted is None or actual is None else predicted - actual


TABLES = {
    "controls": controls,
    "radius_within_target": radius_within_target,
    "forecast_misses": forecast_misses,
}

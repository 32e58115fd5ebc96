"""Does a forecast give the target's error, and does it tell a better run from a worse?"""

from functools import partial

from analysis.evidence import Evidence
from analysis.stored import Record
from analysis.study import CORRELATIONS, Study, studies
from edm_theory.estimates.forecast import FORECASTS
from edm_train.results.estimates import gain_entry
from edm_train.tables import Entry, Table

VALIDATION = "validation"
GUESSES = FORECASTS | {VALIDATION: "Source validation error"}
MISSES = (
    "Points: mean [95% t interval] (seeds), each seed being the mean over ERM's augmentations. "
    "Below zero, the forecast is too hopeful."
)
CONTROL = "Source validation error is the control: it is what one would guess without a forecast."


def build(evidence: Evidence) -> list[Table]:
    return [sheet for study in studies(evidence) for sheet in sheets(study)]


def sheets(study: Study) -> list[Table]:
    parts = (
        ("Forecast minus true error (oracle)", misses, MISSES),
        ("Correlation of forecast with true error (oracle)", correlations, CORRELATIONS),
    )
    return [
        study.sheet(title, partial(cells, study), [note, CONTROL], corner="Forecast", average=False)
        for title, cells, note in parts
    ]


def misses(study: Study, target: str) -> dict[str, Entry | str]:
    return {
        name: gain_entry(study.mean(partial(miss, key), target), digits=1)
        for key, name in GUESSES.items()
    }


def correlations(study: Study, target: str) -> dict[str, Entry | str]:
    return {
        name: study.correlation_entry(partial(guess, key), true_error, target)
        for key, name in GUESSES.items()
    }


def guess(key: str, run: Record) -> float | None:
    if not run.forecast:
        return None
    return run.forecast.validation_error if key == VALIDATION else run.forecast.estimates[key]


def true_error(run: Record) -> float | None:
    return run.forecast.true_error_oracle if run.forecast else None


def miss(key: str, run: Record) -> float | None:
    told, true = guess(key, run), true_error(run)
    return None if told is None or true is None else told - true

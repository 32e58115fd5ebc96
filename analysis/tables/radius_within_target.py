"""Within a target, what does each augmentation do to r, and does accuracy follow?"""

from functools import partial

from analysis.evidence import Evidence
from analysis.study import (
    CORRELATIONS,
    Study,
    accuracy,
    against,
    feature_r,
    studies,
    style_r,
)
from edm_train.results.estimates import estimate, gain_entry
from edm_train.tables import Entry, Table

SPACES = {"Style space": style_r, "Feature space": feature_r}
WHICH_R = (
    "r is taken at the largest N under the run's own augmentation; a run that restyles nothing "
    "adds unchanged source images instead. In feature space it is divided by the network's own "
    "floor, to put networks on one scale."
)
SIGN = (
    "If a shorter r went with a higher accuracy, these would be negative. In style space r has "
    "one value for each augmentation, so the correlation rests on the few that move it."
)
CHANGES = (
    "Percent of the floor: mean difference [95% t interval] (seeds), paired by seed. The intervals "
    "are not corrected for their number."
)


def build(evidence: Evidence) -> list[Table]:
    return [sheet for study in studies(evidence) for sheet in sheets(study)]


def sheets(study: Study) -> list[Table]:
    return [
        study.sheet(
            "Correlation of r with target accuracy",
            partial(correlations, study),
            [CORRELATIONS, WHICH_R, SIGN],
            corner="r in",
            average=False,
        ),
        study.sheet(
            "Change in feature-space r", partial(changes, study), [CHANGES, WHICH_R, *study.caveats]
        ),
    ]


def correlations(study: Study, target: str) -> dict[str, Entry | str]:
    return {space: study.correlation_entry(r, accuracy, target) for space, r in SPACES.items()}


def changes(study: Study, column: str) -> dict[str, Entry | str]:
    return {
        against(*pair): gain_entry(estimate(study.differences(*pair, feature_r, column)))
        for pair in study.contrasts
    }

"""What a round of a target's labels gained, and whether another is likely to help. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edm_train.base.display import Result
from edm_train.base.words import counted, some
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS, HeadProblem

if TYPE_CHECKING:
    from pandas import DataFrame

SETTLED = 0.05
"""If a round changes a smaller share of the target's answers than this, another round is likely to
gain little. Set by hand."""


@dataclass(frozen=True, repr=False)
class Round(Result):
    labels: int
    """Of the target, from every round so far."""
    right: int
    """How many of those a head gets right when it is fitted without them."""
    new_labels: int
    new_right_before: int
    """How many of this round's the starting model got right."""
    new_right: int
    changed: float | None
    """The share of the target's other images whose predicted class this round changed."""
    unlabelled_classes: list[str]
    more_helps: bool

    def __str__(self) -> str:
        if self.new_labels:
            score = (
                f"Of this round's {counted(self.new_labels, 'label')}, the model got "
                f"{self.new_right_before} right before, and gets {self.new_right} now"
            )
        else:
            score = f"Of the target's {counted(self.labels, 'label')}, the model gets {self.right}"
        lines = [
            f"{score} (cross-validated). Those images are few, and not random, so this is not "
            "the site's accuracy."
        ]
        advice = "are likely to help" if self.more_helps else "are likely to gain little"
        if self.changed is not None:
            advice += f": this round changed the answer for {self.changed:.0%} of the other images"
        lines.append(f"More labels {advice}.")
        if self.unlabelled_classes:
            lines.append(f"No label of the target is yet of {some(self.unlabelled_classes)}.")
        return "\n".join(lines)

    def table(self) -> "DataFrame":
        from pandas import DataFrame

        rows = [
            ("this round", self.new_labels, self.new_right_before, self.new_right),
            ("all rounds", self.labels, None, self.right),
        ]
        return DataFrame(rows, columns=["labels of", "labels", "right before", "right now"])


def review(
    problem: HeadProblem,
    classes: Sequence[str],
    before: np.ndarray,
    changed: float | None,
    clusters: np.ndarray | None = None,
) -> Round:
    """Judge a round by cross-validation over the problem's taught rows.

    For each of those, `before` holds the starting model's answer if the row is new in this round,
    and else −1. `clusters` holds a number that its copies and its group share.
    """
    is_right = problem.with_sources_sampled(ENOUGH_SOURCE_ROWS).taught_right(clusters)
    labels = problem.labels[problem.is_taught]
    is_new = before >= 0
    # With no earlier model to compare with, the cross-validated error says what is left to gain.
    unsettled = np.mean(~is_right) if changed is None else changed
    return Round(
        labels=len(labels),
        right=int(is_right.sum()),
        new_labels=int(is_new.sum()),
        new_right_before=int(np.sum(before[is_new] == labels[is_new])),
        new_right=int(is_right[is_new].sum()),
        changed=changed,
        unlabelled_classes=[name for at, name in enumerate(classes) if at not in labels],
        more_helps=bool(unsettled >= SETTLED),
    )

"""Table 6: closed-set accuracy on Office-Home."""

from analysis.columns import Block
from analysis.evidence import Evidence
from analysis.scores import scores_and_gains
from edm_train.tables import Table


def build(evidence: Evidence) -> list[Table]:
    return scores_and_gains(
        "the paper's Table 6", Block(evidence, "office_home", "closed"), "target_accuracy"
    )

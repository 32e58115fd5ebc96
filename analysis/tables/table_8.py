"""Table 8: open-set accuracy on PACS."""

from analysis.columns import Block
from analysis.evidence import Evidence
from analysis.scores import scores_and_gains
from edm_train.tables import Table


def build(evidence: Evidence) -> list[Table]:
    return scores_and_gains(
        "the paper's Table 8", Block(evidence, "pacs", "open"), "target_accuracy"
    )

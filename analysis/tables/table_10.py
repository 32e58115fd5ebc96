"""Table 10: open-set H-score on PACS, and the AUROC that needs no threshold."""

from analysis.columns import Block
from analysis.evidence import Evidence
from analysis.scores import scores_and_gains
from edm_train.tables import Table


def build(evidence: Evidence) -> list[Table]:
    return scores_and_gains(
        "Table 10", Block(evidence, "pacs", "open"), "h_score", "h_score_oracle", "auroc"
    )

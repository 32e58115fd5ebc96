"""Table 7: closed-set accuracy on DomainNet."""

from analysis.columns import Block
from analysis.evidence import Evidence
from analysis.scores import scores_and_gains
from edm_train.tables import Table


def build(evidence: Evidence) -> list[Table]:
    return scores_and_gains(
        "the paper's Table 7", Block(evidence, "domainnet", "closed"), "target_accuracy"
    )

"""Table 1: closed-set accuracy on all three benchmarks. Tables 5 to 7 add the gains."""

from analysis.columns import AVERAGE, Block
from analysis.evidence import Evidence
from analysis.scores import scores_sheet
from edm_train.tables import Table

TARGETS = {"pacs": (), "office_home": (), "domainnet": (AVERAGE,)}


def build(evidence: Evidence) -> list[Table]:
    name = "the paper's Table 1"
    return [
        scores_sheet(name, Block(evidence, data, "closed"), "target_accuracy", targets)
        for data, targets in TARGETS.items()
    ]

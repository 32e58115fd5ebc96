"""Table 2: open-set accuracy and H-score, averaged over targets."""

from analysis.columns import AVERAGE, Block, published_note, sheet
from analysis.evidence import Evidence, data_title
from edm_train.results.wording import MEANS
from edm_train.tables import Table

READING = (
    "Accuracy is on known classes. Our H-score fixes its threshold on source validation; the "
    "oracle H-score tunes it on target labels, as the authors' code does. Tables 8 to 11 have "
    "each target, also where too few were run for an average."
)


def build(evidence: Evidence) -> list[Table]:
    return [summary(Block(evidence, data, "open")) for data in ("pacs", "office_home")]


def summary(block: Block) -> Table:
    columns = [
        block.published("accuracy", AVERAGE, "accuracy"),
        block.published("h_score", AVERAGE, "oracle H-score"),
        *block.measured("target_accuracy", AVERAGE, "accuracy"),
        *block.measured("h_score", AVERAGE, "H-score"),
        *block.measured("h_score_oracle", AVERAGE, "oracle H-score"),
        *block.measured("auroc", AVERAGE, "AUROC"),
    ]
    title = f"{data_title(block.data)}, open set, averaged over targets (the paper's Table 2)"
    return sheet(title, columns, [*block.notes(), MEANS, READING, published_note([block])])

"""Scores and gains on data that the paper has no table for, such as your own."""

from analysis.columns import Block
from analysis.evidence import Evidence, records
from analysis.scores import scores_and_gains
from edm_train.tables import Table

METRICS = {"closed": ["target_accuracy"], "open": ["target_accuracy", "h_score", "h_score_oracle"]}


def build(evidence: Evidence) -> list[Table]:
    firsts = (records(comparison)[0] for comparison in evidence.comparisons)
    found = {(record.data, record.config["setting"]) for record in firsts}
    found -= set(zip(evidence.published["dataset"], evidence.published["setting"], strict=True))
    blocks = (Block(evidence, data, setting) for data, setting in sorted(found))
    return [
        sheet
        for block in blocks
        for sheet in scores_and_gains("not in the paper", block, *METRICS[block.setting])
    ]

"""Is EDM more than a larger batch or a random change of colour? ERM + EDM against each control."""

from operator import attrgetter

from analysis.columns import Block, Column, sheet
from analysis.evidence import Evidence, data_title, label, plain_row, records
from edm_train.sweeps.comparison import Comparison
from edm_train.sweeps.sheets import Sheet, gain_entry
from edm_train.sweeps.wording import GAINS

CONTRASTS = [
    *(("edm", control) for control in ("none", "double", "jitter", "inter")),
    *(("edm-wide", control) for control in ("none", "edm")),
]
CAVEAT = "edm-wide is not in the paper, and was designed after seeing the styles of PACS's targets."


def build(evidence: Evidence) -> list[Sheet]:
    return [contrasts(evidence, comparison) for comparison in evidence.on(None, "closed")]


def contrasts(evidence: Evidence, comparison: Comparison) -> Sheet:
    block = Block(evidence, records(comparison)[0].data, "closed")
    columns = [Column(target, {}) for target in block.targets]
    for augment, control in CONTRASTS:
        row, base = (plain_row(comparison, "erm", name) for name in (augment, control))
        for column in columns:
            over = block.own_names(comparison, column.title)
            gain = (
                row.gain_over(base, attrgetter("target_accuracy"), over) if row and base else None
            )
            name = f"{label('erm', augment)} against {label('erm', control)}"
            column.cells[name] = gain_entry(gain)
    title = f"Controls. Target accuracy: {data_title(block.data)}, {evidence.name(comparison)}"
    return sheet(title, columns, [evidence.protocol(comparison), GAINS, CAVEAT])

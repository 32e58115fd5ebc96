"""The layouts that several of the paper's tables share."""

from collections.abc import Sequence

from analysis.columns import Block, published_note, sheet
from analysis.evidence import data_title
from edm_train.results.wording import GAINS, MEANS, METRICS
from edm_train.tables import Table

# The paper's H-score tunes its threshold on the target, so it stands beside our oracle alone.
PUBLISHED_AS = {"target_accuracy": "accuracy", "h_score_oracle": "h_score"}
UNPAIRED = "A published gain is the difference of two published cells, which need not be paired."


def scores_sheet(name: str, block: Block, metric: str, targets: Sequence[str] = ()) -> Table:
    targets = targets or block.targets
    published = [block.published(PUBLISHED_AS.get(metric, ""), target) for target in targets]
    published = [column for column in published if column.cells]
    ours = zip(*(block.measured(metric, target) for target in targets), strict=True)
    return sheet(
        _title(name, block, metric),
        [*published, *(column for protocol in ours for column in protocol)],
        [*block.notes(), MEANS, *[published_note([block])] * bool(published)],
    )


def gains_sheet(name: str, block: Block, metric: str) -> Table:
    published = [block.published_gain(PUBLISHED_AS.get(metric, ""), t) for t in block.targets]
    published = [column for column in published if column.cells]
    ours = zip(*(block.measured_gain(metric, target) for target in block.targets), strict=True)
    return sheet(
        f"Gain over the base method. {_title(name, block, metric)}",
        [*published, *(column for protocol in ours for column in protocol)],
        [*block.notes(), GAINS, *[published_note([block]), UNPAIRED] * bool(published)],
    )


def scores_and_gains(name: str, block: Block, *metrics: str) -> list[Table]:
    sheets = (make(name, block, m) for m in metrics for make in (scores_sheet, gains_sheet))
    return [own for own in sheets if own.rows]


def _title(name: str, block: Block, metric: str) -> str:
    return f"{METRICS[metric]}: {data_title(block.data)}, {block.setting} set ({name})"

"""Table 3: the open-set class splits, from the definition that training uses."""

from collections.abc import Sequence
from itertools import groupby

from analysis.evidence import Evidence, data_title
from edm_train.data.openset import CLASS_ORDER, CLASS_SPLITS
from edm_train.tables import Table

DATA = ("pacs", "office_home")
CREDIT = "The splits are those of Shu et al. (2021). Sources take them in alphabetical order."


def build(evidence: Evidence) -> list[Table]:
    splits = [numbered_split(data) for data in DATA]
    rows = [[role, *(ranges(split[role]) for split in splits)] for role in splits[0]]
    orders = [f"{data_title(data)}, from 0: {', '.join(CLASS_ORDER[data])}." for data in DATA]
    columns = ["Domain", *map(data_title, DATA)]
    return [
        Table("Classes in the open setting (the paper's Table 3)", columns, rows, [CREDIT, *orders])
    ]


def numbered_split(data: str) -> dict[str, list[int]]:
    split = CLASS_SPLITS[data]
    roles = {f"Source {number}": names for number, names in enumerate(split.sources, 1)}
    roles |= {"Target, known": split.known, "Target, unknown": split.unknown}
    return {role: sorted(map(CLASS_ORDER[data].index, names)) for role, names in roles.items()}


def ranges(numbers: Sequence[int]) -> str:
    stretches = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in stretch] for _, stretch in stretches)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)

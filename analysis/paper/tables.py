"""The paper's tables: its published figures, and ours beside them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

from analysis.paper.columns import AVERAGE, UNPUBLISHED, Column, ColumnGroup, published_note, sheet
from analysis.paper.evidence import CITATION, Evidence, Timing, data_title, label, records
from edm_train.base.tables import Entry, Table
from edm_train.data.openset import CLASS_ORDER, CLASS_SPLITS
from edm_train.studies.results.comparison import spell
from edm_train.studies.results.means import NOT_RUN
from edm_train.studies.results.wording import GAINS, MEANS, METRICS
from edm_train.studies.settings import data_name, departures

# The paper's H-score tunes its threshold on the target, so it stands beside our oracle alone.
PUBLISHED_AS = {"target_accuracy": "accuracy", "h_score_oracle": "h_score"}
UNPAIRED = "A published gain is the difference of two published cells, which need not be paired."


def score_sheets(
    name: str, block: ColumnGroup, metric: str, gains: bool = False
) -> Iterator[Table]:
    """One sheet of the published figures, and one for each of our protocols."""
    title = f"{METRICS[metric]}: {data_title(block.data)}, {block.setting} set ({name})"
    title = f"Gain over the base method. {title}" if gains else title
    published = block.published_gain if gains else block.published
    columns = [published(PUBLISHED_AS.get(metric, ""), target) for target in block.targets]
    yield sheet(f"Published. {title}", columns, [published_note([block]), *[UNPAIRED] * gains])
    for own in block.comparisons:
        measured = block.gains if gains else block.scores
        columns = [measured(own, metric, target) for target in block.targets]
        notes = [block.note(own), GAINS if gains else MEANS]
        yield sheet(f"Ours ({block.evidence.name(own)}). {title}", columns, notes)


def scores_and_gains(name: str, block: ColumnGroup, *metrics: str) -> list[Table]:
    parts = (score_sheets(name, block, m, gains) for m in metrics for gains in (False, True))
    return [own for own in chain.from_iterable(parts) if own.rows]


APPENDIX = {
    5: ("pacs", "closed", "target_accuracy"),
    6: ("office_home", "closed", "target_accuracy"),
    7: ("domainnet", "closed", "target_accuracy"),
    8: ("pacs", "open", "target_accuracy"),
    9: ("office_home", "open", "target_accuracy"),
    10: ("pacs", "open", "h_score", "h_score_oracle", "auroc"),
    11: ("office_home", "open", "h_score", "h_score_oracle", "auroc"),
}
"""By the table's number: its data, setting and metrics."""


def table_1(evidence: Evidence) -> list[Table]:
    """Closed-set accuracy on the three benchmarks. Tables 5 to 7 have each target."""
    blocks = [
        ColumnGroup(evidence, data, "closed") for data in ("pacs", "office_home", "domainnet")
    ]
    columns = [
        column
        for block in blocks
        for column in (
            block.published("accuracy", AVERAGE, f"Published, {data_title(block.data)}"),
            *block.measured("target_accuracy", AVERAGE, data_title(block.data)),
        )
    ]
    notes = [*(note for block in blocks for note in block.notes()), MEANS, published_note(blocks)]
    averages = sheet("Target accuracy, averaged over targets (the paper's Table 1)", columns, notes)
    by_target = (score_sheets("the paper's Table 1", own, "target_accuracy") for own in blocks[:2])
    return [averages, *chain.from_iterable(by_target)]


def appendix_table(number: int, evidence: Evidence) -> list[Table]:
    data, setting, *metrics = APPENDIX[number]
    return scores_and_gains(
        f"the paper's Table {number}", ColumnGroup(evidence, data, setting), *metrics
    )


READING = (
    "Accuracy is on known classes. Our H-score fixes its threshold on source validation; the "
    "oracle H-score tunes it on target labels, as the authors' code does. Tables 8 to 11 have "
    "each target, also where too few were run for an average."
)


def table_2(evidence: Evidence) -> list[Table]:
    """Table 2: open-set accuracy and H-score, averaged over targets."""
    return [summary(ColumnGroup(evidence, data, "open")) for data in ("pacs", "office_home")]


def summary(block: ColumnGroup) -> Table:
    columns = [
        block.published("accuracy", AVERAGE, "Published accuracy"),
        block.published("h_score", AVERAGE, "Published oracle H-score"),
        *block.measured("target_accuracy", AVERAGE, "accuracy"),
        *block.measured("h_score", AVERAGE, "H-score"),
        *block.measured("h_score_oracle", AVERAGE, "oracle H-score"),
        *block.measured("auroc", AVERAGE, "AUROC"),
    ]
    title = f"{data_title(block.data)}, open set, averaged over targets (the paper's Table 2)"
    return sheet(title, columns, [*block.notes(), MEANS, READING, published_note([block])])


OPEN_DATA = ("pacs", "office_home")
SPLIT_CREDIT = "The splits are those of Shu et al. (2021). Sources take them in alphabetical order."


def table_3(evidence: Evidence) -> list[Table]:
    """Table 3: the open-set class splits, from the definition that training uses."""
    splits = [numbered_split(data) for data in OPEN_DATA]
    rows = [[role, *(ranges(split[role]) for split in splits)] for role in splits[0]]
    orders = [f"{data_title(data)}, from 0: {', '.join(CLASS_ORDER[data])}." for data in OPEN_DATA]
    columns = ["Domain", *map(data_title, OPEN_DATA)]
    return [
        Table(
            "Classes in the open setting (the paper's Table 3)",
            columns,
            rows,
            [SPLIT_CREDIT, *orders],
        )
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


TIMING_NOTES = (
    "Milliseconds: the median over rounds, with their range. The baseline is the same method with "
    "a DataLoader, PIL transforms, float32 and EDM as the paper writes it, timed in turn with "
    "ours. Each ratio is to the method without augmentation.",
    f"Published: {CITATION}, 96 images at 224 px on an RTX 2080 Ti, averaged over PACS's targets. "
    "On other hardware or at another size, the milliseconds cannot be compared.",
)


def table_4(evidence: Evidence) -> list[Table]:
    """Table 4: time per step. Ours come from `analysis.timing`, never from a run's own clock."""
    published = ColumnGroup(evidence, "pacs", "closed").published(
        "ms_per_step", AVERAGE, "Published ms"
    )
    times = {
        name: c.numbers[""] or 0 for name, c in published.cells.items() if isinstance(c, Entry)
    }
    cells = {name: Entry(f"{ms:.2f}", {"": ms}) for name, ms in times.items()}
    columns = [replace(published, cells={**cells}), ratios("Published ratio", times, UNPUBLISHED)]
    setups: dict[str, dict[str, Timing]] = defaultdict(dict)
    for timing in evidence.timings:
        setups[setup(timing)][label(timing.config["method"], timing.config["augment"])] = timing
    notes = []
    for number, (words, own) in enumerate(setups.items(), 1):
        tag = f" ({number})" * (len(setups) > 1)
        ours = {name: entry(t.step_ms, t, 0) for name, t in own.items()}
        plain = {name: entry(t.baseline_step_ms, t, 1) for name, t in own.items()}
        columns += [
            Column(f"Ours{tag} ms", {**ours}),
            ratios(f"Ours{tag} ratio", {name: t.step_ms for name, t in own.items()}),
            Column(f"Baseline{tag} ms", {**plain}),
        ]
        notes.append(f"Ours{tag}: {words}.")
    columns += [Column("Ours ms", {})] * (not setups)
    return [sheet("Time per training step (the paper's Table 4)", columns, [*notes, *TIMING_NOTES])]


def setup(timing: Timing) -> str:
    config = timing.config
    unusual = {k: v for k, v in departures(config).items() if k not in ("method", "augment")}
    facts = [
        f"{data_name(config)}, preset {config['preset']}, {config['backbone']}",
        f"weights {config['weights']}, {config['batch_size']} images per source",
        f"{config['image_size']} px, seed {config['seed']}",
        *spell({k: "+".join(v) if k == "target" else v for k, v in unusual.items()}),
        f"{len(timing.rounds_ms)} rounds on {timing.hardware}, torch {timing.torch_version}",
    ]
    return ", ".join(facts)


def entry(median: float, timing: Timing, side: int) -> Entry:
    fastest, slowest = (pick(pair[side] for pair in timing.rounds_ms) for pick in (min, max))
    numbers = {"": median, " fastest": fastest, " slowest": slowest}
    text = f"{median:.1f} ({fastest:.1f}–{slowest:.1f})"
    return Entry(text, {name: round(ms, 2) for name, ms in numbers.items()})


def ratios(title: str, times: Mapping[str, float], absent: str = NOT_RUN) -> Column:
    cells: dict[str, Entry | str] = {}
    for name, ms in times.items():
        if base := times.get(name.partition(" + ")[0]):
            cells[name] = Entry(f"{ms / base:.2f}×", {"": round(ms / base, 3)})
    return Column(title, cells, absent)


OWN_METRICS = {
    "closed": ["target_accuracy"],
    "open": ["target_accuracy", "h_score", "h_score_oracle"],
}


def other_data(evidence: Evidence) -> list[Table]:
    """Scores and gains on data that the paper has no table for, such as your own."""
    firsts = (records(comparison)[0] for comparison in evidence.comparisons)
    found = {(record.data, record.config["setting"]) for record in firsts}
    found -= set(zip(evidence.published["dataset"], evidence.published["setting"], strict=True))
    blocks = (ColumnGroup(evidence, data, setting) for data, setting in sorted(found))
    return [
        sheet
        for block in blocks
        for sheet in scores_and_gains("not in the paper", block, *OWN_METRICS[block.setting])
    ]


TABLES: dict[str, Callable[[Evidence], list[Table]]] = {
    "table_1": table_1,
    "table_2": table_2,
    "table_3": table_3,
    "table_4": table_4,
    "other_data": other_data,
    **{f"table_{number}": partial(appendix_table, number) for number in APPENDIX},
}

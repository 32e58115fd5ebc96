"""The paper's tables: its published figures, and ours beside them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from analysis.paper.columns import (
    AVERAGE,
    UNPUBLISHED,
    Column,
    ColumnGroup,
    published_column,
    published_note,
    sheet,
)
from analysis.paper.evidence import PUBLISHED_PIXELS, Evidence, has_published_size, records_of
from analysis.paper.labels import CITATION, data_title, label
from analysis.paper.records import Timing
from edm_train.base.tables import Table, TableCell
from edm_train.data.openset import CLASS_ORDER, CLASS_SPLITS
from edm_train.studies.results.means import NOT_RUN
from edm_train.studies.results.wording import GAINS, MEANS, METRICS
from edm_train.studies.settings import data_name, departures, spell

# The paper's H-score tunes its threshold on the target, so it stands beside our oracle alone.
PUBLISHED_AS = {"target_accuracy": "accuracy", "h_score_oracle": "h_score"}
UNPAIRED = "A published gain is the difference of two published cells, which need not be paired."
WHOLE_AVERAGES = "An average needs every target. Tables 5 to 7 also have the methods run on fewer."
SMALLER = f"Runs on images smaller than {PUBLISHED_PIXELS} px are in the table every_method."


def score_sheets(
    name: str, group: ColumnGroup, metric: str, gains: bool = False
) -> Iterator[Table]:
    """One sheet of the published figures, and one for each of our protocols."""
    title = f"{METRICS[metric]}: {data_title(group.data)}, {group.setting} set ({name})"
    published_notes = [published_note([group])]
    if gains:
        title = f"Gain over the base method. {title}"
        published_notes.append(UNPAIRED)
    published = group.published_gain if gains else group.published
    columns = [published(PUBLISHED_AS.get(metric, ""), target) for target in group.targets]
    yield sheet(f"Published. {title}", columns, published_notes)
    measured = group.gains if gains else group.scores
    for comparison in group.comparisons:
        columns = [measured(comparison, metric, target) for target in group.targets]
        notes = [group.note(comparison), GAINS if gains else MEANS]
        yield sheet(f"Ours ({group.evidence.name(comparison)}). {title}", columns, notes)


def scores_and_gains(name: str, group: ColumnGroup, *metrics: str) -> list[Table]:
    tables: list[Table] = []
    for metric in metrics:
        tables += score_sheets(name, group, metric)
        tables += score_sheets(name, group, metric, gains=True)
    return [table for table in tables if table.rows]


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
    evidence = evidence.where(has_published_size)
    groups = [
        ColumnGroup(evidence, data, "closed") for data in ("pacs", "office_home", "domainnet")
    ]
    columns = []
    notes = []
    for group in groups:
        title = data_title(group.data)
        columns.append(group.published("accuracy", AVERAGE, f"Published, {title}"))
        columns += group.measured("target_accuracy", AVERAGE, title)
        notes += group.notes()
    notes += [MEANS, WHOLE_AVERAGES, published_note(groups), SMALLER]
    tables = [sheet("Target accuracy, averaged over targets (the paper's Table 1)", columns, notes)]
    for group in groups[:2]:  # DomainNet's targets are in Table 7 alone.
        tables += score_sheets("the paper's Table 1", group, "target_accuracy")
    return tables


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
    evidence = evidence.where(has_published_size)
    return [summary(ColumnGroup(evidence, data, "open")) for data in ("pacs", "office_home")]


def summary(group: ColumnGroup) -> Table:
    columns = [
        group.published("accuracy", AVERAGE, "Published accuracy"),
        group.published("h_score", AVERAGE, "Published oracle H-score"),
        *group.measured("target_accuracy", AVERAGE, "accuracy"),
        *group.measured("h_score", AVERAGE, "H-score"),
        *group.measured("h_score_oracle", AVERAGE, "oracle H-score"),
        *group.measured("auroc", AVERAGE, "AUROC"),
    ]
    title = f"{data_title(group.data)}, open set, averaged over targets (the paper's Table 2)"
    return sheet(title, columns, [*group.notes(), MEANS, READING, published_note([group]), SMALLER])


DOES_IT_TRAIN = (
    "Source validation shows that a method trains. These images are smaller than the paper's, so "
    "no figure here can be compared with a published one."
)


def every_method(evidence: Evidence) -> list[Table]:
    """The runs on small images, averaged over targets, with both settings side by side."""
    evidence = evidence.where(lambda comparison: not has_published_size(comparison))
    tables = []
    for data in sorted({records_of(comparison)[0].data for comparison in evidence.comparisons}):
        columns = []
        notes = []
        for setting in METRICS_OF_SETTING:
            group = ColumnGroup(evidence, data, setting)
            if group.comparisons:
                average = group.targets[-1]  # Or else the only target.
                columns += group.measured("val_accuracy", average, f"{setting} set, sources")
                columns += group.measured("target_accuracy", average, f"{setting} set, target")
                notes += group.notes()
        # Marking a best would rank the methods.
        plain = [replace(unranked(column), absent=UNPUBLISHED) for column in columns]
        title = f"Does every method train? Accuracy on {data_title(data)}, averaged over targets"
        tables.append(sheet(title, plain, [DOES_IT_TRAIN, *notes, MEANS]))
    return tables


def unranked(column: Column) -> Column:
    cells = {
        name: replace(cell, rank=None) if isinstance(cell, TableCell) else cell
        for name, cell in column.cells.items()
    }
    return replace(column, cells=cells)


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
    """As in 0–8, 15, 32–42."""
    parts = []
    # Along consecutive numbers, a number minus its position stays the same.
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        parts.append(f"{first}–{rest[-1]}" if rest else str(first))
    return ", ".join(parts)


TIMING_NOTES = (
    "Milliseconds: the median over rounds, with their range. The baseline is the same method with "
    "a DataLoader, PIL transforms, float32 and EDM as the paper writes it, timed in turn with "
    "ours. Each ratio is to the method without augmentation.",
    f"Published: {CITATION}, 96 images at 224 px on an RTX 2080 Ti, averaged over PACS's targets. "
    "On other hardware or at another size, the milliseconds cannot be compared.",
)


def table_4(evidence: Evidence) -> list[Table]:
    """Table 4: time per step. Ours come from `analysis.timing`, never from a run's own clock."""
    published = ColumnGroup(evidence, "pacs", "closed").published_values("ms_per_step", AVERAGE)
    columns = [
        published_column("Published ms", published),
        ratios("Published ratio", published, UNPUBLISHED),
    ]
    by_setup: dict[str, dict[tuple[str, str], Timing]] = defaultdict(dict)
    for timing in evidence.timings:
        by_setup[setup(timing)][timing.config["method"], timing.config["augment"]] = timing
    notes = []
    for number, (description, timings) in enumerate(by_setup.items(), 1):
        tag = f" ({number})" if len(by_setup) > 1 else ""
        columns += timing_columns(timings, tag)
        notes.append(f"Ours{tag}: {description}.")
    return [sheet("Time per training step (the paper's Table 4)", columns, [*notes, *TIMING_NOTES])]


def timing_columns(timings: Mapping[tuple[str, str], Timing], tag: str) -> list[Column]:
    """`timings` are by method and augmentation."""
    ours: dict[str, TableCell | str] = {}
    baseline: dict[str, TableCell | str] = {}
    for (method, augment), timing in timings.items():
        our_rounds, baseline_rounds = zip(*timing.rounds_ms, strict=True)
        ours[label(method, augment)] = time_entry(timing.step_ms, our_rounds)
        baseline[label(method, augment)] = time_entry(timing.baseline_step_ms, baseline_rounds)
    return [
        Column(f"Ours{tag} ms", ours),
        ratios(f"Ours{tag} ratio", {key: timing.step_ms for key, timing in timings.items()}),
        Column(f"Baseline{tag} ms", baseline),
    ]


def setup(timing: Timing) -> str:
    config = timing.config
    unusual = {
        name: value
        for name, value in departures(config).items()
        if name not in ("method", "augment")
    }
    if "target" in unusual:
        unusual["target"] = "+".join(unusual["target"])
    facts = [
        f"{data_name(config)}, preset {config['preset']}, {config['backbone']}",
        f"weights {config['weights']}, {config['batch_size']} images per source",
        f"{config['image_size']} px, seed {config['seed']}",
        *spell(unusual),
        f"{len(timing.rounds_ms)} rounds on {timing.hardware}, torch {timing.torch_version}",
    ]
    return ", ".join(facts)


def time_entry(median: float, rounds: Sequence[float]) -> TableCell:
    fastest = min(rounds)
    slowest = max(rounds)
    numbers = {"": median, " fastest": fastest, " slowest": slowest}
    text = f"{median:.1f} ({fastest:.1f}–{slowest:.1f})"
    return TableCell(text, {name: round(ms, 2) for name, ms in numbers.items()})


def ratios(title: str, times: Mapping[tuple[str, str], float], absent: str = NOT_RUN) -> Column:
    """Each time, by method and augmentation, over that of the method alone."""
    cells: dict[str, TableCell | str] = {}
    for (method, augment), ms in times.items():
        if base_ms := times.get((method, "none")):
            ratio = ms / base_ms
            cells[label(method, augment)] = TableCell(f"{ratio:.2f}×", {"": round(ratio, 3)})
    return Column(title, cells, absent)


METRICS_OF_SETTING = {
    "closed": ["target_accuracy"],
    "open": ["target_accuracy", "h_score", "h_score_oracle"],
}


def other_data(evidence: Evidence) -> list[Table]:
    """Scores and gains on data that the paper has no table for, such as your own."""
    firsts = (records_of(comparison)[0] for comparison in evidence.comparisons)
    found = {(record.data, record.config["setting"]) for record in firsts}
    found -= set(zip(evidence.published["dataset"], evidence.published["setting"], strict=True))
    tables = []
    for data, setting in sorted(found):
        group = ColumnGroup(evidence, data, setting)
        tables += scores_and_gains("not in the paper", group, *METRICS_OF_SETTING[setting])
    return tables


TABLES: dict[str, Callable[[Evidence], list[Table]]] = {
    "table_1": table_1,
    "table_2": table_2,
    "table_3": table_3,
    "table_4": table_4,
    "every_method": every_method,
    "other_data": other_data,
    **{f"table_{number}": partial(appendix_table, number) for number in APPENDIX},
}

"""A comparison's protocol, selection and gaps, in words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from edm_train.base.words import counted, some
from edm_train.run.result import RunResult
from edm_train.studies.results.comparison import NO_TARGET, MethodComparison, target_of
from edm_train.studies.results.rules import LEAVE_ONE_OUT, ORACLE, SOURCE_VALIDATION
from edm_train.studies.settings import data_name, departures, spell, varying

VALIDATION = "val_accuracy"
METRICS = {
    "target_accuracy": "Target accuracy",
    "h_score": "H-score at a threshold fixed on source validation",
    "unknown_accuracy": "Accuracy on unknown images: the share rejected at the fixed threshold",
    "auroc": "AUROC of known against unknown classes",
    "h_score_oracle": "Oracle H-score, with its threshold tuned on target labels",
    VALIDATION: "Source validation accuracy",
}
MEANS = (
    "Percent: mean ± standard error (seeds of each target). An average weighs the targets "
    "equally, and has an error only if each has two seeds."
)
GAINS = (
    "Points: mean difference [95% t interval] (seeds of each target), paired by seed. One seed "
    "gives no interval and ranks nothing. In an average, runs that share a seed are not taken as "
    "independent, so targets with seeds of their own give a narrower interval. The intervals are "
    "not corrected for their number."
)
EQUAL_GAINS = "Seeds that all give the same difference have no spread, and so no interval."
UNSCORED = (
    "No target has labels of the model's classes, so nothing here is a target's score. "
    "`edm-theory forecast` estimates one."
)
SELECTED_BY = {
    SOURCE_VALIDATION: "source validation",
    LEAVE_ONE_OUT: "leave-one-domain-out",
    ORACLE: "the oracle's target",
}
IN_WORDS = {
    "backbone": "{}",
    "weights": "weights {}",
    "image_size": "{} px",
    "steps": "{:,} steps",
    "batch_size": "{} images per source",
    "split": "{} split",
}
"""The settings that every protocol's note states, and how."""


def heading(comparison: MethodComparison) -> str:
    first = comparison.runs[0]
    config = first.config
    text = data_name(config)
    if config.get("max_images"):
        text += " (a sample)"
    text += f", {config['setting']} set, preset {config['preset']}"
    if config.get("target_informed"):
        text += " (not blind: chosen with the target's images)"
    if first.target_labels:
        text += " (not blind: trained on target labels)"
    if comparison.rule == LEAVE_ONE_OUT:
        text += " (selected by leaving one domain out)"
    if comparison.rule == ORACLE:
        text += " (oracle: selected on target labels)"
    return text


def distinct_heading(comparison: MethodComparison, among: Sequence[MethodComparison]) -> str:
    """Protocols that would have the same heading are numbered."""
    text = heading(comparison)
    alike = [other for other in among if heading(other) == text]
    if len(alike) > 1:
        text += f", protocol {alike.index(comparison) + 1} of {len(alike)}"
    return text


def protocol_note(comparison: MethodComparison, others: Sequence[MethodComparison] = ()) -> str:
    """The main facts, what departs from the preset, and what sets it apart from `others`."""
    protocol = comparison.protocol
    config = comparison.runs[0].config
    alike = [other.protocol for other in others if heading(other) == heading(comparison)]
    always_stated = {*IN_WORDS, "data", "max_images"}
    unusual = {*departures(config), *varying(alike)} - always_stated
    facts = [
        f"{data_name(config)} ({protocol['data']})",
        f"{config['setting']} set",
        f"preset {config['preset']}",
        *(words.format(protocol[name]) for name, words in IN_WORDS.items() if name in protocol),
        *spell({name: value for name, value in protocol.items() if name in unusual}),
        _seeds_of_targets(comparison),
    ]
    note = f"Protocol: {', '.join(facts)}."
    runs = comparison.runs
    if in_tf32 := sum(run.precision == "tf32" for run in runs):
        note += f" Trained in TF32: {in_tf32} of {counted(len(runs), 'run')}."
    if most := protocol.get("max_images"):
        note += f" These runs used a sample of the data (--max-images {most})."
    return note


def _seeds_of_targets(comparison: MethodComparison) -> str:
    by_target = comparison.seeds_by_target
    all_seeds = comparison.seeds
    if all(seeds == all_seeds for seeds in by_target.values()):
        return seeds_in_words(all_seeds)
    return ", ".join(f"{seeds_in_words(seeds)} on {target}" for target, seeds in by_target.items())


def selection_note(comparison: MethodComparison) -> str:
    selected = sorted({name for cell in comparison.cells for name in varying(cell.candidates)})
    in_rows = varying([row.settings for row in comparison.rows])
    # Only trials record every checkpoint's accuracy, which leaving one out needs to choose one.
    folds_choose_checkpoint = comparison.rule == LEAVE_ONE_OUT and comparison.has_trials
    if comparison.rule == SOURCE_VALIDATION or folds_choose_checkpoint:
        selected.insert(0, "each run's checkpoint")
    note = (
        f"Varied as rows: {', '.join(in_rows) or 'nothing'}. Selected by "
        f"{SELECTED_BY[comparison.rule]} accuracy: {', '.join(selected) or 'nothing'}."
    )
    if comparison.has_trials:
        note += " Each trial selects for itself, and then trials are averaged."
    return note


def hardware_notes(comparison: MethodComparison) -> list[str]:
    kinds = sorted({run.hardware for run in comparison.runs})
    if len(kinds) < 2:
        return []
    return [
        f"These runs mix processors or thread counts: {some(kinds, 3, '; ')}. Rounding alone can "
        "move a short run by several points, so pairs that differ in this are less closely matched."
    ]


def seeds_in_words(seeds: Iterable[int]) -> str:
    numbers = list(map(str, seeds))
    return " ".join(["seeds" if len(numbers) > 1 else "seed", *numbers])


def _unscored_targets(run: RunResult, metric: str) -> list[str]:
    """The run's targets that take no part in this metric."""
    if getattr(run, metric, None) is None:
        return list(run.targets)
    field = metric.removeprefix("target_")
    scores = run.target_scores.items()
    return [name for name, score in scores if getattr(score, field, None) is None]


def omissions(comparison: MethodComparison, metric: str, targets: Sequence[str]) -> list[str]:
    """What a mean over `targets` leaves out. Several targets stand for the whole data set."""
    runs = [run for run in comparison.runs if target_of(run) in targets]
    phrases = []
    if metric != VALIDATION:
        unscored = {name for run in runs for name in _unscored_targets(run, metric)}
        if unscored:
            phrases.append(f"{', '.join(sorted(unscored))} (not scored)")
    if len(targets) > 1:
        held_out = {name for run in runs for name in run.targets}
        never_held_out = {name for run in runs for name in run.sources} - held_out
        if never_held_out:
            phrases.append(f"{', '.join(sorted(never_held_out))} (never held out)")
    return phrases


def column_heading(column: str, metric: str, is_average: bool, is_partial: bool) -> str:
    if metric == VALIDATION and not is_average:
        return "all sources" if column == NO_TARGET else f"sources ({column} held out)"
    return f"{column} (partial)" if is_partial else column


def coverage_notes(left_out: Mapping[str, Sequence[str]], shown: Sequence[str]) -> Iterator[str]:
    """One sentence for each column with gaps. `shown` lists the columns that hold a number."""
    for column, gaps in left_out.items():
        verb = "is partial: it leaves out" if column in shown else "is empty: it would need"
        yield f"The column {column} {verb} {' and '.join(gaps)}."

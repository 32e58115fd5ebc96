"""A comparison's protocol, selection and gaps, in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from edm_train.data.spelling import some
from edm_train.results.comparison import Comparison, spell, varying
from edm_train.results.effective import data_name, departures
from edm_train.results.rules import LEAVE_ONE_OUT, ORACLE, SOURCE_VALIDATION

METRICS = {
    "target_accuracy": "Target accuracy",
    "h_score": "H-score at a threshold fixed on source validation",
    "unknown_accuracy": "Accuracy on unknown images: the share rejected at the fixed threshold",
    "auroc": "AUROC of known against unknown classes",
    "h_score_oracle": "Oracle H-score, with its threshold tuned on target labels",
    "val_accuracy": "Source validation accuracy",
}
MEANS = (
    "Percent: mean ± standard error (seeds). An average counts the seeds that have every target."
)
GAINS = (
    "Points: mean difference [95% t interval] (seeds), paired by seed. One seed gives no "
    "interval and ranks nothing. The intervals are not corrected for their number."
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


def heading(comparison: Comparison) -> str:
    config = comparison.runs[0].config
    name = data_name(config) + " (a sample)" * bool(config.get("max_images"))
    marks = {
        "not blind: chosen with the target's images": config.get("target_informed"),
        "not blind: trained on target labels": config.get("labels"),
        "selected by leaving one domain out": comparison.rule == LEAVE_ONE_OUT,
        "oracle: selected on target labels": comparison.rule == ORACLE,
    }
    shown = "".join(f" ({mark})" for mark, applies in marks.items() if applies)
    return f"{name}, {config['setting']} set, preset {config['preset']}{shown}"


def protocol_note(comparison: Comparison, others: Sequence[Comparison] = ()) -> str:
    """The main facts, what departs from the preset, and what sets it apart from `others`."""
    protocol, config = comparison.protocol, comparison.runs[0].config
    alike = [other.protocol for other in others if heading(other) == heading(comparison)]
    unusual = {*departures(config), *varying(alike)} - {*IN_WORDS, "data", "max_images"}
    facts = [
        f"{data_name(config)} ({protocol['data']})",
        f"{config['setting']} set",
        f"preset {config['preset']}",
        *(words.format(protocol[name]) for name, words in IN_WORDS.items() if name in protocol),
        *spell({name: value for name, value in protocol.items() if name in unusual}),
        seeds_in_words(comparison.seeds),
    ]
    sampled = f" These runs used a sample of the data (--max-images {protocol.get('max_images')})."
    return f"Protocol: {', '.join(facts)}." + sampled * bool(protocol.get("max_images"))


def selection_note(comparison: Comparison) -> str:
    cells = [cell for row in comparison.rows for cell in row.cells.values()]
    selected = sorted({name for cell in cells for name in varying(cell.candidates)})
    in_rows = varying([row.settings for row in comparison.rows])
    has_curves = comparison.rule == LEAVE_ONE_OUT and comparison.has_trials
    chosen = ["each run's checkpoint"] * (comparison.rule == SOURCE_VALIDATION or has_curves)
    within = " Each trial selects for itself, and then trials are averaged." * comparison.has_trials
    return (
        f"Varied as rows: {', '.join(in_rows) or 'nothing'}. Selected by "
        f"{SELECTED_BY[comparison.rule]} accuracy: {', '.join(chosen + selected) or 'nothing'}."
        f"{within}"
    )


def hardware_notes(comparison: Comparison) -> list[str]:
    if len(kinds := sorted({run.hardware for run in comparison.runs})) < 2:
        return []
    return [
        f"These runs mix processors or thread counts: {some(kinds, 3, '; ')}. Rounding alone can "
        "move a short run by several points, so pairs that differ in this are less closely matched."
    ]


def gaps(comparison: Comparison) -> dict[str, dict[str, list[int]]]:
    """For each row and target, the seeds that it lacks and some other cell has."""
    missing: dict[str, dict[str, list[int]]] = defaultdict(dict)
    seeds, targets = comparison.seeds, comparison.targets
    for row in comparison.rows:
        for target in targets:
            present = row.cells[target].runs if target in row.cells else {}
            if absent := [seed for seed in seeds if seed not in present]:
                missing[row.name][target] = absent
    return dict(missing)


def seeds_in_words(seeds: Iterable[int]) -> str:
    numbers = list(map(str, seeds))
    return f"seed{'s' * (len(numbers) > 1)} {' '.join(numbers)}"

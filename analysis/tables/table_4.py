"""Table 4: time per step. Ours come from `analysis.timing`, never from a run's own clock."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from analysis.columns import AVERAGE, UNPUBLISHED, Block, Column, sheet
from analysis.evidence import CITATION, Evidence, label
from analysis.stored import Timing
from edm_train.results.comparison import spell
from edm_train.results.estimates import NOT_RUN
from edm_train.results.settings import data_name, departures
from edm_train.tables import Entry, Table

NOTES = (
    "Milliseconds: the median over rounds, with their range. The baseline is the same method with "
    "a DataLoader, PIL transforms, float32 and EDM as the paper writes it, timed in turn with "
    "ours. Each ratio is to the method without augmentation.",
    f"Published: {CITATION}, 96 images at 224 px on an RTX 2080 Ti, averaged over PACS's targets. "
    "On other hardware or at another size, the milliseconds cannot be compared.",
)


def build(evidence: Evidence) -> list[Table]:
    published = Block(evidence, "pacs", "closed").published("ms_per_step", AVERAGE, "ms")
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
    return [sheet("Time per training step (the paper's Table 4)", columns, [*notes, *NOTES])]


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

"""`edm-train bench`."""

from collections.abc import Sequence

from edm_train.bench.benchmark import MANY_DOMAINS, PAPER_BATCH, ROUNDS, bench
from edm_train.bench.extraction import ExtractionBenchmark, bench_extraction
from edm_train.commands.dispatch import print_json
from edm_train.commands.flags import flag, parse_run_flags
from edm_train.console import print_table, say


def main(argv: Sequence[str]) -> None:
    config, own = parse_run_flags(
        argv,
        "edm-train bench",
        "Time a training step beside a plain baseline: a DataLoader with PIL transforms, float32, "
        "and EDM as the paper writes it. With a frozen encoder, it times extraction beside a plain "
        "batched loop. Takes the flags of fit, and writes nothing.",
        rounds=flag(int, "How many turns each of the two gets.", f"(default: {ROUNDS})"),
        json=flag(bool, "Print the measurements as JSON."),
    )
    if config.frozen:
        extraction = bench_extraction(config, own.get("rounds", ROUNDS))
        (print_json if own.get("json") else _print_extraction)(extraction)
        return
    result = bench(config, own.get("rounds", ROUNDS))
    if own.get("json"):
        print_json(result)
        return
    ours, theirs = (f"{min(ms):,.1f}–{max(ms):,.1f}" for ms in zip(*result.rounds_ms, strict=True))
    memory = result.peak_memory_mb, result.baseline_peak_memory_mb
    rows = [
        ["step, ms", f"{result.step_ms:,.1f}", f"{result.baseline_step_ms:,.1f}"],
        [f"  range over {len(result.rounds_ms)} rounds", ours, theirs],
        *([f"  {name}", f"{ms:,.1f}", ""] for name, ms in result.phases_ms.items()),
        ["peak memory, MB", *(f"{mb:,.0f}" for mb in memory)],
    ]
    title = (
        f"{config.method} with augment {config.augment}: {config.backbone}, {config.batch_size} "
        f"images per source at {config.image_size} px, on {result.hardware}"
    )
    print_table(["", "ours", "baseline"], rows, title)
    say(f"That is {result.speedup:.2f} times the baseline's speed.")
    say(f"Compiled: {', '.join(result.compiled) or 'nothing'}.")
    say(f"Input takes {result.input_share:.1%} of a step.")
    copies = result.edm_transform_ms / result.batch_copy_ms
    say(
        f"EDM on {'×'.join(map(str, PAPER_BATCH))} takes {result.edm_transform_ms:.2f} ms, or "
        f"{copies:.1f} copies of that batch. A style draw for {MANY_DOMAINS} domains takes "
        f"{result.style_draw_ms:.2f} ms."
    )


def _print_extraction(result: ExtractionBenchmark) -> None:
    ranges = (f"{min(ms):,.1f}–{max(ms):,.1f}" for ms in zip(*result.rounds_ms, strict=True))
    memory = result.peak_memory_mb, result.baseline_peak_memory_mb
    rows = [
        ["an image, ms", f"{result.image_ms:,.1f}", f"{result.baseline_image_ms:,.1f}"],
        [f"  range over {len(result.rounds_ms)} rounds", *ranges],
        ["peak memory, MB", *(f"{mb:,.0f}" for mb in memory)],
    ]
    config = result.config
    title = f"Extraction: {config.backbone} at {config.image_size} px, on {result.hardware}"
    print_table(["", "ours", "baseline"], rows, title)
    say(f"That is {result.speedup:.2f} times the baseline's speed.")

"""`edm-train bench`."""

from collections.abc import Sequence

from edm_train.base.console import print_frame, say
from edm_train.cli.dispatch import print_json
from edm_train.cli.flags import flag, parse_run_flags


def main(argv: Sequence[str]) -> None:
    config, flags = parse_run_flags(
        argv,
        "edm-train bench",
        "Time a training step, or a frozen encoder's extraction, beside plain PyTorch and as a "
        "share of this machine's matrix-product rate. Takes the flags of fit, and writes no run.",
        rounds=flag(int, "How many turns each of the two gets.", "(default: 5)"),
        json=flag(bool, "Print the measurements as JSON."),
    )
    from edm_train.training.bench import bench

    result = bench(config, flags.get("rounds", 5))
    if flags.get("json"):
        print_json(result)
    else:
        say(str(result))
        print_frame(result.table())

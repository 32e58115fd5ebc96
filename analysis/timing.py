"""`python -m analysis.timing`: measure the step times that Table 4 shows."""

from collections.abc import Sequence
from pathlib import Path

import tyro

from analysis import PAPER_FIGS
from analysis.paper.records import Timing, short_digest, without_paths
from edm_train.base.console import say
from edm_train.base.errors import InputError
from edm_train.base.files import write_json
from edm_train.cli.dispatch import run
from edm_train.studies.settings import data_name
from edm_train.studies.sweeps.plan import plan_runs
from edm_train.studies.sweeps.sweep_file import read_sweep_file
from edm_train.training.bench import StepBenchmark, bench


def time_steps(
    file: tyro.conf.Positional[Path],
    out: Path = PAPER_FIGS / "timings",
    data: str | None = None,
    rounds: int = 5,
) -> None:
    """Run `edm-train bench` on every run of a sweep file. Keep the machine otherwise idle.

    Args:
        file: A sweep file.
        out: The folder of timings. A new one replaces that of the same run and hardware.
        data: Replaces the file's data.
        rounds: How many turns our step and the baseline's each get.
    """
    sweep = read_sweep_file(file, {"data": data} if data else {})
    for planned in plan_runs(sweep.grids, out):
        result = bench(planned.config, rounds)
        if not isinstance(result, StepBenchmark):
            raise InputError(f"{file} has a frozen run, which takes no training steps to time.")
        config = without_paths(result.config.model_dump(mode="json"))
        timing = Timing(
            step_ms=result.step_ms,
            baseline_step_ms=result.baseline_step_ms,
            rounds_ms=result.rounds_ms,
            hardware=result.hardware,
            torch_version=result.torch_version,
            config=config,
        )
        name = "-".join([data_name(config), config["preset"], config["method"], config["augment"]])
        path = out / f"{name}-{short_digest([config, result.hardware])}.json"
        write_json(path, timing)
        say(f"{path}: {result.step_ms:,.1f} ms, baseline {result.baseline_step_ms:,.1f} ms")


def main(argv: Sequence[str] | None = None) -> None:
    run(time_steps, "python -m analysis.timing", argv)


if __name__ == "__main__":
    main()

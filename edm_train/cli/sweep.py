"""`edm-train sweep`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from edm_train.base.console import note, print_table, say
from edm_train.base.errors import InputError, RunError, import_extra
from edm_train.base.words import counted
from edm_train.cli.dispatch import print_json

if TYPE_CHECKING:
    from edm_train.studies.sweeps.plan import PlannedRun


def command(
    file: tyro.conf.Positional[Path],
    out: Path = Path("runs"),
    data: str | None = None,
    settings: Annotated[tuple[str, ...], tyro.conf.arg(name="set", metavar="NAME=VALUE")] = (),
    dry_run: bool = False,
    devices: tuple[str, ...] = (),
    jobs: int | None = None,
    slurm: bool = False,
    json: bool = False,
) -> None:
    """Train every run of a sweep file. Run again, it skips the finished and resumes the rest.

    Args:
        file: TOML or JSON with `fit`'s settings, in which a list gives one run for each value.
        out: The folder for the runs. Several sweeps can share it.
        data: Replaces the file's data.
        settings: Replace other settings of the file, as in --set steps=100 seed=[0,1].
        dry_run: Check the file and list its runs, without training or writing anything.
        devices: Where to train, such as cuda:0 cuda:2. By default every GPU, or else the CPU.
        jobs: How many runs train at once, sharing the devices and cores. By default one per device.
        slurm: Submit the runs as a job array, with the file's [slurm] table, and return.
        json: Print each run's folder, state and settings as JSON.
    """
    from edm_train.studies.sweeps.local import run_locally
    from edm_train.studies.sweeps.plan import TO_DO, plan_runs, states_of, write_plan
    from edm_train.studies.sweeps.sweep_file import parse_overrides, read_sweep_file

    if slurm and (devices or jobs):
        raise InputError("--devices and --jobs are for this machine. With --slurm, use [slurm].")
    overrides = parse_overrides(settings)
    if data:
        overrides["data"] = data
    sweep = read_sweep_file(file, overrides)
    if slurm:
        import_extra("submitit", "slurm")
        from edm_train.studies.sweeps import slurm as cluster

        cluster.check_parameters(sweep.slurm)
    runs = plan_runs(sweep.grids, out)
    states = states_of(runs)
    to_do = [run for run, state in zip(runs, states, strict=True) if state in TO_DO]
    if not dry_run:
        write_plan(runs, out, file.stem)
    if to_do and not dry_run:
        note(_tally(states))
        if slurm:
            arrays = cluster.submit(to_do, out / "slurm", sweep.slurm)
            note(f"Submitted as job {', '.join(arrays)}, with logs in {out / 'slurm'}")
        else:
            run_locally(to_do, devices, jobs)
        states = states_of(runs)

    if json:
        listed = zip(runs, states, strict=True)
        print_json({"runs": [vars(run) | {"state": state} for run, state in listed]})
    elif dry_run:
        _print_runs(runs, states, out)
    else:
        say(f"{_tally(states)} For their table: edm-train results {shlex.quote(str(out))}")
    if "failed" in states and not dry_run:
        raise RunError(
            f"{states.count('failed')} of the runs failed; error.txt in each one's folder says "
            "why. The same command tries them again."
        )


def _tally(states: Sequence[str]) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())
    return f"{counted(len(states), 'run')}: {counts}."


def _print_runs(runs: Sequence["PlannedRun"], states: Sequence[str], out: Path) -> None:
    from edm_train.studies.settings import dotted, spell, varying

    given = [
        run.config.model_dump(mode="json", exclude_unset=True, exclude={"method_settings"})
        | dotted(run.config.method, run.config.method_settings)
        for run in runs
    ]
    in_folder_name = {"data", "target", "method", "augment", "seed"}
    shown = set(varying(given)) - in_folder_name - {"searched"}
    rows = []
    for run, state, settings in zip(runs, states, given, strict=True):
        varied = {name: value for name, value in settings.items() if name in shown}
        rows.append((run.folder.relative_to(out), state, " ".join(spell(varied))))
    print_table(["run", "state", "other settings that vary"], rows)
    say(_tally(states))

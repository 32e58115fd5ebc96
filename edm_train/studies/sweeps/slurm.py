"""Submitting a sweep's runs to Slurm as job arrays, through submitit."""

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmJobEnvironment

from edm_train.base.errors import InputError, unknown
from edm_train.base.files import write_text
from edm_train.studies.results.finding import ERROR
from edm_train.studies.sweeps.plan import JOB_ID, PlannedRun, train

LARGEST_ARRAY = 1_000  # Slurm's default MaxArraySize is 1,001.
REQUEUES_AT_TIME_LIMIT = 20  # Set by hand. With the default time, a run gets about 80 hours.
DEFAULTS = {"job_name": "edm", "time": 240, "stderr_to_stdout": True}


class RequeuingJob(submitit.helpers.Checkpointable):
    """A run that goes back in the queue when Slurm warns that its time is up."""

    def __call__(self, run: PlannedRun) -> None:
        warning = SlurmJobEnvironment._usr_sig()
        warned = False

        def stop_training(number: int, frame: object) -> None:
            nonlocal warned
            warned = True
            signal.raise_signal(signal.SIGTERM)

        # Left alone, submitit would requeue at once and lose the steps since the last save.
        requeue = signal.signal(warning, stop_training)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            train(run)
        except KeyboardInterrupt:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeueing sends another.
            if warned and callable(requeue):
                requeue(warning, None)
            # With no warning, it was cancelled, or else pre-empted and Slurm will requeue it.
            raise SystemExit(128 + signal.SIGTERM) from None


def check_parameters(parameters: Mapping[str, Any]) -> None:
    valid = submitit.SlurmExecutor._valid_parameters()
    for name in parameters.keys() - valid:
        raise unknown("[slurm] setting", name, sorted(valid))
    for name in ("time", "array_parallelism"):  # Submitit does arithmetic with these.
        value = parameters.get(name, 0)
        if not isinstance(value, int):
            unit = "minutes" if name == "time" else "jobs"
            raise InputError(f"In [slurm], {name} is {value!r}. Give {unit}, as in: {name} = 60.")
    if not isinstance(parameters.get("additional_parameters", {}), dict):
        raise InputError("In [slurm], write: additional_parameters = {nice = 10}.")
    if not isinstance(parameters.get("setup", []), list):
        raise InputError('In [slurm], setup is a list of commands: setup = ["module load cuda"].')


def submit(runs: Sequence[PlannedRun], logs: Path, parameters: Mapping[str, Any]) -> list[str]:
    """Queue one array task for each run, and return the arrays' job numbers."""
    if submitit.SlurmExecutor.affinity() < 0:
        raise InputError("Slurm's commands are not on this machine. Leave out `slurm` to run here.")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES_AT_TIME_LIMIT)
    extra = {"requeue": True} | parameters.get("additional_parameters", {})
    executor.update_parameters(**{**DEFAULTS, **parameters, "additional_parameters": extra})
    arrays = []
    for start in range(0, len(runs), LARGEST_ARRAY):
        batch = [
            PlannedRun(run.config, run.folder.resolve())
            for run in runs[start : start + LARGEST_ARRAY]
        ]
        try:
            jobs = executor.map_array(RequeuingJob(), batch)
        except FailedJobError as error:
            raise InputError(f"Slurm refused the jobs. Check [slurm].\n{error}") from error
        for run, job in zip(batch, jobs, strict=True):
            (run.folder / ERROR).unlink(missing_ok=True)
            write_text(run.folder / JOB_ID, f"{job.job_id}\n")
        array_id, _, _ = jobs[0].job_id.partition("_")  # A task's id is ARRAY_INDEX.
        arrays.append(array_id)
    return arrays

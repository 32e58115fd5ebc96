"""Training one run of a sweep, wherever it was sent."""

from edm_train.commands.allocator import keep_freed_memory
from edm_train.errors import InputError, RunError
from edm_train.files import write_text
from edm_train.results.finding import ERROR
from edm_train.sweeps.plan import PlannedRun
from edm_train.training.trainer import fit

LOG = "log.txt"


def train(run: PlannedRun) -> None:
    """Train or resume. The cause of a failure is left in the folder, for `results` to quote."""
    keep_freed_memory()
    (run.folder / ERROR).unlink(missing_ok=True)
    try:
        fit(run.config, run.folder)
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        write_text(run.folder / ERROR, f"{error if expected else repr(error)}\n")
        raise

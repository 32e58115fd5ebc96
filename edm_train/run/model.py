"""`Model`: the one handle on a trained run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from edm_train.base.devices import resolve_device
from edm_train.base.errors import InputError
from edm_train.data.run_data import RunData
from edm_train.run.evaluate import evaluate
from edm_train.run.loading import load_data
from edm_train.run.predict import predict
from edm_train.run.result import RunResult
from edm_train.run.show import Scores
from edm_train.run.trained import TrainedRun, read_run

if TYPE_CHECKING:
    from edm_train.run.export import Export


class NoResult(InputError, AttributeError):
    """An AttributeError too, so that `hasattr` can be asked of an unfinished run."""


@dataclass(frozen=True, repr=False)
class Model(TrainedRun):
    """A trained run, from `fit` or `load_checkpoint`.

    The keys of its `result.json`, such as `target_accuracy`, are attributes too.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in RunResult.__annotations__:
            raise AttributeError(f"'Model' object has no attribute '{name}'")
        try:
            return getattr(self.result, name)
        except InputError as error:
            raise NoResult(*error.args) from None

    def predict(self, images: Any, **options: Any) -> DataFrame:
        """The label and confidence of a path, paths, PIL images or a tensor."""
        return predict(self, images, **options)

    def evaluate(self, data: str | Path | None = None, **options: Any) -> Scores:
        """Accuracy per domain and class, on the run's own data or on `data`."""
        return evaluate(self, data, **options)

    def export(self, out: str | Path, **options: Any) -> "Export":
        """Write an ONNX file, and check it against this model."""
        from edm_train.run.export import export  # The ONNX packages are slow to import.

        return export(self, out, **options)

    def load_data(
        self, data: str | Path | None = None, target: str | Path | None = None
    ) -> RunData:
        """The run's source images, and the target images that it has not seen."""
        return load_data(self, data, target)


def load_checkpoint(path: Model | str | Path, device: str = "auto") -> Model:
    """Open a run folder or a checkpoint file. No stored code runs.

    Nothing is downloaded but a frozen run's encoder, if it is not cached when an image needs it.
    """
    if not isinstance(path, Model):
        return read_run(Model, path, device)
    return path if device == "auto" else replace(path, device=resolve_device(device))

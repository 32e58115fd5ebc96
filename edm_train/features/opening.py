"""What an estimate calls on its first argument. It imports torch only if that is a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


def as_subject(
    given: "Subject | Model | str | Path", target: str | Path | None = None, on_demand: bool = False
) -> Subject:
    """The table of a model or run, with `target` if that is given. A subject passes through."""
    kept: dict[str, Any] = {}
    if isinstance(given, Subject):
        origin = given.origin
        if target is None or origin.model is None or origin.target_at(target) in given.targets:
            return given
        # It lacks that target, so its model is opened again, on the same data and sources.
        kept = {"data": origin.data, "sources": given.sources}
        given = origin.model
    from edm_train.features.runs import from_checkpoint

    return from_checkpoint(given, target=target, on_demand=on_demand, **kept)

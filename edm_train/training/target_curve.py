"""A trial's accuracy on its targets at every evaluation, for `results --select` to read later.

It is a callback that only writes a file, so nothing in training can depend on it.
"""

import numpy as np
from pydantic import TypeAdapter

from edm_train.config.settings import FORMAT_VERSION
from edm_train.data.catalog import UNLABELLED
from edm_train.data.partition import Part
from edm_train.data.run_data import RunData
from edm_train.data.spelling import plain
from edm_train.files import read_json, write_json
from edm_train.inference.logits import part_logits
from edm_train.randomness import stream
from edm_train.runs.folder import RunFolder
from edm_train.runs.result import CurvePoint, TargetAccuracy
from edm_train.training.selection import Evaluation, Selector


class TargetCurve:
    def __init__(self, selector: Selector, data: RunData, folder: RunFolder) -> None:
        self.selector, self.data = selector, data
        self.path = folder.path / "target-curve.json"

    def __call__(self, evaluation: Evaluation) -> None:
        if self.selector.swad:
            return
        # A resumed run repeats the evaluations since its last save.
        earlier = [point for point in self._stored() if point.step < evaluation.step]
        points = [*earlier, self._measure(evaluation.step, evaluation.val_accuracy)]
        write_json(self.path, {"format_version": FORMAT_VERSION, "points": points})

    def points(self) -> list[CurvePoint]:
        """After training. SWAD has only one candidate: its average, which is made at the end."""
        if self.selector.swad and (chosen := self.selector.best.selection):
            return [self._measure(chosen.step, chosen.val_accuracy)]
        return self._stored()

    def _stored(self) -> list[CurvePoint]:
        stored = read_json(self.path, FORMAT_VERSION)["points"] if self.path.exists() else []
        return TypeAdapter(list[CurvePoint]).validate_python(stored)

    def _measure(self, step: int, val_accuracy: float) -> CurvePoint:
        parts = [part.take(part.labels != UNLABELLED) for part in self.data.test]
        parts = [part for part in parts if len(part) > 1]
        logits = part_logits(self.selector.candidate, self.data.store, parts, "Scoring the target")
        self.selector.learner.method.train()
        pairs = zip(parts, logits, strict=True)
        return CurvePoint(
            step, val_accuracy, {p.domain: self._accuracy(p, own) for p, own in pairs}
        )

    def _accuracy(self, part: Part, logits: np.ndarray) -> TargetAccuracy:
        task, right = self.data.task, logits.argmax(axis=1) == part.labels
        count = min(max(round(task.val_fraction * len(part)), 1), len(part) - 1)
        rng = stream(task.split_seed, "oracle", plain(part.domain))
        order = rng.bit_generator.random_raw(len(part)).argsort()
        shares = right, right[order[:count]], right[order[count:]]
        return TargetAccuracy(*(float(share.mean()) for share in shares))

"""What teaching would give, without writing a run."""

from dataclasses import replace

import numpy as np

from edm_train.features.subject import Subject
from edm_train.networks.head import Head
from edm_train.networks.head_problem import HeadProblem


class HeadPreview:
    """The head that `fit` would solve if `answers`, a class for each of some rows, were added."""

    def __init__(
        self, subject: Subject, answers: dict[int, int], source_rows: int | None = None
    ) -> None:
        """For speed, the sources can be sampled down to about `source_rows`."""
        problem = subject.head_problem(np.flatnonzero(subject.has_use("train", "taught")), answers)
        # An answer beyond the model's classes is of a new one.
        problem = replace(problem, classes=max(problem.classes, problem.labels.max() + 1))
        self.problem = problem.with_sources_sampled(source_rows) if source_rows else problem
        self.answer_count = len(answers)
        """The answers are the problem's last rows."""

    @property
    def taught_labels(self) -> np.ndarray:
        return self.problem.labels[self.problem.is_taught]

    def head(self, count: int | None = None) -> Head:
        """After the first `count` answers, or all."""
        return self._after(self.answer_count if count is None else count).solve()

    def held_out_answers(self, count: int) -> np.ndarray:
        """For every answered row, by cross-validation, after learning from the first `count`."""
        return self._after(count).taught_logits()[-self.answer_count :].argmax(axis=1)

    def _after(self, count: int) -> HeadProblem:
        """The same problem, in which all but the first `count` answers have no weight."""
        row_count = len(self.problem.labels)
        first_answer = row_count - self.answer_count
        is_learnt = np.arange(row_count) < first_answer + count
        return replace(self.problem, counts=self.problem.counts * is_learnt)

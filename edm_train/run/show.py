"""Scores in sentences and tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.words import counted, some
from edm_train.run.scores import (
    CHANGED,
    NEW,
    ROLES,
    SOURCE,
    TARGET,
    DomainScores,
    Score,
    classes_never_right,
    exact_interval,
    left_out_of_mean,
    mean_over_domains,
    pooled_confusion,
)

# These are all set by hand, so that the output fits a terminal. The JSON has everything.
MOST_DOMAINS_IN_WORDS = 4
MOST_ROWS = 12
MOST_DOMAIN_COLUMNS = 4
MOST_MISTAKES = 3


@dataclass(frozen=True, repr=False)
class Scores(DomainScores, Result):
    """What `evaluate` returns. Over several domains, each figure is their unweighted mean."""

    caveats: tuple[str, ...]

    @classmethod
    def of(cls, numbers: DomainScores, run_caveats: Sequence[str]) -> "Scores":
        caveats = list(run_caveats)
        if numbers.changed:
            caveats.append(f"Changed since training: {some(numbers.changed)}.")
        return cls(**vars(numbers), caveats=tuple(caveats))

    def __str__(self) -> str:
        rejects = self.margin_threshold is not None or self.threshold is not None
        left_out = self.partial.get("target_accuracy", [])
        absent = {name: Score(0, 0) for name in left_out if name not in self.domains}
        lines = [
            *self.caveats,
            *describe(self.with_role(TARGET) | absent, rejects),
            *describe(self.with_role(NEW), rejects, "New domain"),
            *describe(self.with_role(CHANGED), rejects, "Changed source"),
            *self._validation(),
            *self._mistakes(),
        ]
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        """A row for each domain, with the 95% interval of its accuracy."""
        rows = []
        for role in ROLES:
            for name, score in self.with_role(role).items():
                low, high = score.accuracy_interval or (None, None)
                accuracies = score.accuracy, low, high, score.balanced_accuracy
                rows.append((name, role, score.scored_images, *accuracies))
        shares = "accuracy", "low", "high", "balanced"
        frame = pd.DataFrame(rows, columns=["domain", "role", "images", *shares])
        frame = frame.astype(dict.fromkeys(shares, float))
        return with_formats(frame, dict.fromkeys(shares, PERCENT))

    def tables(self) -> dict[str, pd.DataFrame]:
        """By title: the domains and the classes, or the weakest of many."""
        domains = self.table()
        title = "Domains"
        if len(domains) > MOST_ROWS:
            lowest = domains.sort_values("accuracy").groupby("role").head(MOST_ROWS // 2)
            title = f"The lowest of each role, of {len(domains):,} domains; `json` gives all"
            domains = with_formats(lowest, domains.attrs["formats"])
        return {title: domains} | (self._classes() if self._labelled_roles() else {})

    def _labelled_roles(self) -> list[str]:
        """The roles that have labelled images. Classes are judged on the first of these."""
        return [role for role in ROLES if self._confusion(role)]

    def _confusion(self, role: str) -> dict[str, Counter[str]]:
        return pooled_confusion(self.with_role(role).values())

    def _validation(self) -> Iterator[str]:
        if self.val_accuracy is not None:
            gaps = self.partial.get("val_accuracy")
            covers = f" (partial, without {some(gaps)})" if gaps else ""
            yield f"Source validation accuracy: {self.val_accuracy:.1%}{covers}"
        if never := classes_never_right(self.with_role(SOURCE).values()):
            named = [f"{name} ({counted(count, 'image')})" for name, count in never.items()]
            yield f"Never right on source validation: {some(named)}"

    def _mistakes(self) -> Iterator[str]:
        roles = self._labelled_roles()
        if not roles:
            return
        confusion = self._confusion(roles[0])
        mistakes: Counter[tuple[str, str]] = Counter()
        for label, answers in confusion.items():
            for answer, count in answers.items():
                if answer != label:
                    mistakes[label, answer] = count
        if mistakes:
            yield f"Commonest mistakes on {roles[0]} images:"
        for (label, answer), count in mistakes.most_common(MOST_MISTAKES):
            yield f"  {label} taken for {answer}: {count:,} of {confusion[label].total():,}"

    def _classes(self) -> dict[str, pd.DataFrame]:
        """A column for each of a few domains, or for each role of many."""
        roles = self._labelled_roles()
        columns = {
            name: pooled_confusion([score])
            for role in roles
            for name, score in self.with_role(role).items()
        }
        if len(columns) > MOST_DOMAIN_COLUMNS:
            columns = {f"all {role}": self._confusion(role) for role in roles}
        names = sorted(set().union(*columns.values()))
        title = "Classes"
        if len(names) > MOST_ROWS:
            title = f"The weakest of {len(names):,} classes on {roles[0]} images; `json` gives all"
            names = _weakest_first(self._confusion(roles[0]))[:MOST_ROWS]
        cells = [
            [name, *(_recall(name, confusion.get(name)) for confusion in columns.values())]
            for name in names
        ]
        return {title: pd.DataFrame(cells, columns=["class", *columns])}


def _weakest_first(confusion: Mapping[str, Counter[str]]) -> list[str]:
    """By the upper end of each class's interval, so that one missed image is not the worst."""

    def highest_recall(name: str) -> float:
        return exact_interval(confusion[name][name], confusion[name].total())[1]

    return sorted(confusion, key=highest_recall)


def _recall(name: str, answers: Counter[str] | None) -> str:
    return f"{answers[name] / answers.total():.1%} of {answers.total():,}" if answers else "–"


def describe(scores: Mapping[str, Score], rejects: bool, role: str = "Target") -> list[str]:
    """Lines on held-out domains: their mean, then each of them, or the lowest of many.

    `rejects` says whether the model calls some images unknown, as in the open setting.
    """
    kind = "known-class accuracy" if rejects else "accuracy"
    lines = []
    for label, value in ((kind, "accuracy"), ("H-score", "h_score")):
        mean = mean_over_domains(scores.values(), value)
        if len(scores) > 1 and mean is not None:
            covers = f"the mean of {len(scores):,} domains"
            if gaps := left_out_of_mean(scores, value):
                included = len(scores) - len(gaps)
                covers = f"partial: {included:,} of {len(scores):,} domains, without {some(gaps)}"
            lines.append(f"{role} {label}: {mean:.1%} ({covers})")
    shown = list(scores)
    if len(scores) > MOST_DOMAINS_IN_WORDS:
        shown = _lowest_first(scores)[:MOST_DOMAINS_IN_WORDS]
        lines.append(f"The lowest {len(shown)} of {len(scores):,}:")
    for domain in shown:
        lines.append(f"{role} {domain}: {_accuracy_in_words(scores[domain], kind)}")
        lines += (f"  {detail}" for detail in _details(scores[domain]))
    return lines


def _lowest_first(scores: Mapping[str, Score]) -> list[str]:
    """The domains by accuracy, with the unscored ones last."""
    return sorted(scores, key=lambda d: (scores[d].accuracy is None, scores[d].accuracy or 0))


def _accuracy_in_words(score: Score, kind: str) -> str:
    if not score.images:
        return "no images to score"
    if score.accuracy is None and score.unknown_images:
        return "no accuracy, since none of its labels is a class that the model knows"
    if score.accuracy is None:
        return "no labels to score against"
    right = round(score.accuracy * score.scored_images)
    low, high = score.accuracy_interval or exact_interval(right, score.scored_images)
    text = (
        f"{kind} {score.accuracy:.1%} ({right:,} of {score.scored_images:,} right; "
        f"95% interval {100 * low:.1f}–{high:.1%})"
    )
    if score.balanced_accuracy is not None:
        text += f", balanced over classes {score.balanced_accuracy:.1%}"
    return text


def _details(score: Score) -> Iterator[str]:
    if score.independent_images:
        yield (
            f"The interval allows for only {counted(score.independent_images, 'independent image')}"
            ": copies, bursts and groups count once"
        )
    if score.copies:
        yield f"Left out, as trained on or nearly the same: {counted(score.copies, 'image')}"
    others = score.images - score.scored_images
    if score.scored_images and others:
        yield f"That leaves out {counted(others, 'image')} without a label the model knows"
    if score.h_score is not None:
        yield (
            f"H-score {score.h_score:.1%}, with the threshold fixed on the sources; "
            f"AUROC {score.auroc:.1%}"
        )
    if score.unknown_accuracy is not None:
        line = f"Unknown images rejected: {score.unknown_accuracy:.1%}"
        if score.known_accuracy is not None:
            line += f"; known images accepted and right: {score.known_accuracy:.1%}"
        yield line
    if score.h_score_oracle is not None:
        yield f"Oracle H-score {score.h_score_oracle:.1%}, with the threshold tuned on its labels"

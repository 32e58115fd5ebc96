"""Scores in words, for `fit` and `evaluate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from edm_train.console import say
from edm_train.data.spelling import counted, some

if TYPE_CHECKING:
    from edm_train.inference.scores import Score

MOST_DOMAINS_IN_WORDS = 4


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def interval(bounds: tuple[float, float] | None) -> str:
    return f"{100 * bounds[0]:.1f}–{bounds[1]:.1%}" if bounds else "–"


def lowest_first(scores: Mapping[str, "Score"]) -> list[str]:
    """The domains by accuracy, with the unscored ones last."""
    return sorted(scores, key=lambda d: (scores[d].accuracy is None, scores[d].accuracy or 0))


def print_targets(
    scores: Mapping[str, "Score"], threshold: float | None, role: str = "Target"
) -> None:
    """The mean over held-out domains, then each of them, or the lowest of many."""
    kind = "accuracy" if threshold is None else "known-class accuracy"
    if len(scores) > 1:
        for label, value in ((kind, "accuracy"), ("H-score", "h_score")):
            _print_mean(f"{role} {label}", {d: getattr(s, value) for d, s in scores.items()})
    shown = list(scores)
    if len(scores) > MOST_DOMAINS_IN_WORDS:
        shown = lowest_first(scores)[:MOST_DOMAINS_IN_WORDS]
        say(f"The lowest {len(shown)} of {len(scores):,}; --json gives all:")
    for domain in shown:
        say(f"{role} {domain}: {_accuracy(scores[domain], kind)}")
        _print_open_set(scores[domain], threshold)


def _print_mean(label: str, by_domain: Mapping[str, float | None]) -> None:
    values = [value for value in by_domain.values() if value is not None]
    if not values:
        return
    covers = f"the mean of {len(values):,} domains"
    if gaps := [domain for domain, value in by_domain.items() if value is None]:
        covers = f"partial: {len(values):,} of {len(by_domain):,} domains, without {some(gaps)}"
    say(f"{label}: {percent(sum(values) / len(values))} ({covers})")


def _accuracy(score: "Score", kind: str) -> str:
    if not score.images:
        return "no images to score"
    if score.accuracy is None:
        if score.unknown_images:
            return "no accuracy, since none of its labels is a class that the model knows"
        return "no labels to score against"
    right = round(score.accuracy * score.scored_images)
    text = f"{kind} {percent(score.accuracy)} ({right:,} of {score.scored_images:,} right"
    if score.accuracy_interval:  # Results stored by earlier versions have none.
        text += f"; 95% interval {interval(score.accuracy_interval)}"
        text += f"), balanced over classes {percent(score.balanced_accuracy)}"
    else:
        text += ")"
    if left_out := score.images - score.scored_images:
        text += f"\n  That leaves out {counted(left_out, 'image')} without a label the model knows"
    return text


def _print_open_set(score: "Score", threshold: float | None) -> None:
    if score.h_score is not None:
        say(
            f"  H-score {percent(score.h_score)} at confidence {threshold:.3f}, fixed on "
            f"source validation; AUROC {percent(score.auroc)}"
        )
    if score.unknown_accuracy is not None:
        line = f"  Unknown images rejected: {percent(score.unknown_accuracy)}"
        line += f" of {score.unknown_images:,}"
        if score.known_accuracy is not None:
            line += f"; known images accepted and right: {percent(score.known_accuracy)}"
        say(line)
    if score.h_score_oracle is not None:
        say(
            f"  Oracle H-score {percent(score.h_score_oracle)}, with the threshold tuned on "
            "target labels"
        )

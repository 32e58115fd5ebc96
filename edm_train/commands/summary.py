"""Scores in words, for `fit` and `evaluate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from edm_train.console import say

if TYPE_CHECKING:
    from edm_train.inference.scores import Score


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def print_targets(scores: Mapping[str, "Score"], threshold: float | None) -> None:
    for domain, score in scores.items():
        if score.accuracy is None:
            say(f"Target {domain}: no labels to score against")
            continue
        kind = "accuracy" if threshold is None else "known-class accuracy"
        counted = f"{score.scored_images:,} of {score.images:,} images"
        say(f"Target {domain}: {kind} {percent(score.accuracy)} ({counted})")
        if score.h_score is not None:
            say(
                f"  H-score {percent(score.h_score)} at confidence {threshold:.3f}, fixed on "
                f"source validation; AUROC {percent(score.auroc)}\n"
                f"  Oracle H-score {percent(score.h_score_oracle)}, with the threshold tuned on "
                "target labels"
            )

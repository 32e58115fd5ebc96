"""How much a target shares with the sources, and when that leaves in doubt what a score is of."""

import re
from collections.abc import Collection

import numpy as np

MUCH = 1 / 3
"""The share of a target that may be left out for what it resembles. Set by hand."""
MOST_OF_A_CLASS = 1 / 2
FEWEST_IN_DOUBT = 5
"""Fewer images than this are left out whatever their share. Set by hand."""
FEWEST_COUNTED = 3
"""Fewer groups than this show no way of numbering them. Set by hand."""
LEAST_FILLED = 0.8
"""A site that counts its groups uses this share of the numbers up to its last. Set by hand."""
NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")


def is_much(is_left_out: np.ndarray, labels: np.ndarray) -> bool:
    """Whether these are much of a target's images, or most of one of its classes."""

    def exceeds(of_images: np.ndarray, share: float) -> bool:
        return bool(of_images.sum() >= FEWEST_IN_DOUBT and of_images.mean() > share)

    classes = np.unique(labels[is_left_out & (labels >= 0)])
    empties_a_class = any(exceeds(is_left_out[labels == c], MOST_OF_A_CLASS) for c in classes)
    return empties_a_class or exceeds(is_left_out, MUCH)


def numbered_apart(
    target_groups: np.ndarray, groups: np.ndarray, domains: np.ndarray
) -> np.ndarray:
    """Which of other domains' `groups` only share their numbers with the target's.

    That is so where both domains count their groups from 0 or 1. If both have exactly the same
    groups, they may as well be the same patients under two scanners, so those are not marked.
    """
    is_apart = np.zeros(len(groups), bool)
    in_target = set(target_groups.tolist()) - {""}
    if not _counts_from_one(in_target):
        return is_apart
    for domain in np.unique(domains):
        in_domain = set(groups[domains == domain].tolist()) - {""}
        is_apart[domains == domain] = in_domain != in_target and _counts_from_one(in_domain)
    return is_apart


def shares_group(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(groups, others[others != ""])


def _counts_from_one(groups: Collection[str]) -> bool:
    """As 1, 2, 3 or P001, P002, P003 do. The names must differ in nothing but their numbers."""
    matches = [match for match in map(NUMBERED.fullmatch, groups) if match]
    numbers = {int(match[2]) for match in matches}
    forms = {(match[1], match[3]) for match in matches}
    if len(numbers) < max(len(groups), FEWEST_COUNTED) or len(forms) > 1:
        return False
    return min(numbers) <= 1 and len(numbers) >= LEAST_FILLED * max(numbers)

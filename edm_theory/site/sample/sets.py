"""Sampling a site whose images come in sets: copies, bursts of shots, scenes or groups.

A promise is about images, so a set must come up as often as its size says. But its images are right
or wrong together, so it is only one piece of evidence. Hence every image has the same chance of
being drawn, and a *repeat*, which is a later image of a set, counts only against a claim.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

REPEAT_SHARE = 0.03
"""The share of a site's images by which its sets may exceed m, below. Set by hand."""
SCENE_SHARE = 0.02
SCENE_RATIO = 2
"""A scene holds over that share of a site, and over so many median sets. Both set by hand."""
ROUNDING_STEPS = 1009
"""A prime, so that an identity's remainder says nothing of the reserved third."""


@dataclass(frozen=True, eq=False)
class Sets:
    """Arrays with an entry for each image of a site."""

    identities: np.ndarray
    numbers: np.ndarray
    """Of each image's set, from 0 and without a gap."""
    is_grouped: np.ndarray
    """Whether the data names the image's group."""

    def is_drawable(self) -> np.ndarray:
        """The images to sample from: one in m of each set, rounded up or down at random.

        If m were the largest set's size, no set would give two, and the sample would be exactly one
        of independent images. But one burst would then cost a site most of its sample. So m is the
        least that leaves few repeats, and scenes do not raise it.
        """
        passing = self._sizes[~self._is_scene]
        most_repeats = REPEAT_SHARE * passing.sum()
        step = next(m for m in count(1) if np.maximum(passing - m, 0).sum() <= most_repeats)
        chance = self._lowest % np.uint64(ROUNDING_STEPS) / ROUNDING_STEPS
        quotas = np.floor(self._sizes / step + chance)
        place_in_set = np.arange(len(self._by_set)) - self._starts.repeat(self._sizes)
        drawable = self._by_set[place_in_set < quotas.repeat(self._sizes)]
        return np.isin(np.arange(len(self.numbers)), drawable)

    def deciding_identities(self) -> np.ndarray:
        """What decides whether an image is kept from teaching: the lowest identity of its set.

        A taught image takes its set out of the site, so a set is kept whole or not at all. Only of
        a scene is each image kept by itself, since no check may miss one.
        """
        return np.where(self._is_scene[self.numbers], self.identities, self._lowest[self.numbers])

    @cached_property
    def _by_set(self) -> np.ndarray:
        """The images by set, and then by identity. Identical files are one image."""
        _, distinct = np.unique(self.identities, return_index=True)
        return distinct[self.numbers[distinct].argsort(kind="stable")]

    # The arrays below have an entry for each set.

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.numbers[self._by_set])

    @property
    def _starts(self) -> np.ndarray:
        return self._sizes.cumsum() - self._sizes

    @property
    def _lowest(self) -> np.ndarray:
        return self.identities[self._by_set[self._starts]]

    @property
    def _is_scene(self) -> np.ndarray:
        """Very many near copies, as of a fixed camera: a lasting part of the site, and no event."""
        least = max(SCENE_SHARE * self._sizes.sum(), SCENE_RATIO * np.median(self._sizes))
        return (self._sizes > least) & (np.bincount(self.numbers, self.is_grouped) == 0)


def is_repeat(sets: np.ndarray) -> np.ndarray:
    """For images in the order of a sample: whether an earlier one is of the same set."""
    _, first = np.unique(sets, return_index=True)
    return ~np.isin(np.arange(len(sets)), first)

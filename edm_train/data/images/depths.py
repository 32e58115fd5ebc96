"""The bit depths that a data set's images fill, and where they would be a guess."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.data.catalog import Catalog
from edm_train.data.images.decode import (
    FULL_16_BITS,
    UNSTATED,
    USUAL_WHITE_LEVELS,
    WHITE_LEVELS,
    Depths,
    Scale,
)

SLIVER = 1 / 4
"""Images that fill no more than this share of their range would also fit in two bits fewer, which
is the next lower white level."""
DARKEST_SHARE = 0.05
"""The share of a run's own images that may lie below its dark threshold. Set by hand."""
GIVE_RANGE = "Give the values for black and white as `pixel_range`, such as 0 4095 for 12 bits."
GIVE_SEPARATELY = "Give each camera's images separately, or their one scale as `pixel_range`."


class LevelProblem(NamedTuple):
    message: str
    is_guess: bool
    """Whether it leaves the bit depth in doubt."""


def measure_depths(catalog: Catalog, levels: np.ndarray) -> Depths:
    """The depths of a new run, from each row's Levels. All of a domain is read at one depth."""
    _, greatest, stated_white = levels.T
    needs_white = (stated_white == UNSTATED) & (greatest <= FULL_16_BITS)

    # An image's peak is its greatest value. A domain's white level is the lowest that holds them.
    peaks_by_white: dict[int, list[float]] = defaultdict(list)
    for domain in np.unique(catalog.domain[needs_white]):
        peaks = greatest[needs_white & (catalog.domain == domain)]
        white = next(level for level in WHITE_LEVELS if peaks.max() <= level)
        peaks_by_white[white].extend(peaks)
    if not peaks_by_white:
        return ()

    depths = []
    for white in sorted({*USUAL_WHITE_LEVELS, *peaks_by_white}):
        # If a dark image of a deeper domain fits under this level, it would be read too bright.
        if any(min(peaks) <= white < deeper for deeper, peaks in peaks_by_white.items()):
            continue
        low_peak = np.quantile(peaks_by_white.get(white, white), DARKEST_SHARE)
        dark_threshold = int(min(white * SLIVER + 1, low_peak))
        depths.append((white, dark_threshold))
    return tuple(depths)


def check_levels(catalog: Catalog, levels: np.ndarray, scale: Scale, is_new: bool = False) -> None:
    """Stop where a domain's depth would be a guess. `levels` holds each row's Levels."""
    for problem, is_guess in level_problems(catalog, levels, scale, is_new):
        if is_guess and not scale.pixel_range and scale.depths is not None:
            raise InputError(problem)
        warn(problem)


def level_problems(
    catalog: Catalog, levels: np.ndarray, scale: Scale, is_new: bool
) -> Iterator[LevelProblem]:
    """At most one for each domain. `is_new` says that these are a new run's own images."""
    is_deep = ~np.isnan(levels[:, 0])
    if is_new and scale.pixel_range and not is_deep.any():
        message = "`pixel_range` changes nothing: it applies to 16-bit, signed and float images."
        yield LevelProblem(message, is_guess=False)
    for domain in np.unique(catalog.domain[is_deep]):
        name = "The images" if catalog.is_loose else f"The images of {catalog.domains[domain]}"
        domain_levels = levels[is_deep & (catalog.domain == domain)]
        if problem := _domain_problem(name, domain_levels, scale, is_new):
            yield problem


def _domain_problem(
    name: str, levels: np.ndarray, scale: Scale, is_new: bool
) -> LevelProblem | None:
    least, greatest, stated_white = levels.T
    is_unstated = stated_white == UNSTATED
    lowest_fitting = np.searchsorted(scale.white_levels, greatest)
    chosen_white = np.take(scale.white_levels, lowest_fitting, mode="clip")

    if scale.pixel_range:
        black, white = scale.pixel_range
    else:
        in_use = np.unique(chosen_white[is_unstated])
        if len(in_use) > 1:
            bits = " and ".join(str(int(level).bit_length()) for level in in_use)
            message = f"{name} fill {bits} bits: two cameras, or dark images? {GIVE_SEPARATELY}"
            return LevelProblem(message, is_guess=True)
        white_levels = np.where(is_unstated, chosen_white, stated_white)
        black = 0
        white = np.quantile(white_levels, 0.5, method="nearest")

    # Quartiles and not extremes, so that a few images with a saturated pixel do not hide the rest.
    low = np.quantile(least, 0.25, method="nearest")
    high = np.quantile(greatest, 0.75, method="nearest")
    bottom, top = ((np.array([low, high]) - black) / (white - black)).clip(0, 1)
    filled = top - bottom
    if filled > SLIVER:
        return None

    # Dark images are no surprise to a run whose own images were as dark.
    dark_thresholds = {} if is_new else dict(scale.depths or ())
    is_dark = top <= SLIVER and high < dark_thresholds.get(int(white), np.inf)
    is_nearly_flat = is_new and filled <= SLIVER / 2
    span = f"{black:g} to {white:g}, typically {low:g} to {high:g}"
    message = f"{name} use a sliver of the range {span}. {GIVE_RANGE}"
    return LevelProblem(message, is_guess=is_dark or is_nearly_flat)

"""The bit depths that a data set's images fill, and where they would be a guess."""

from collections.abc import Iterator

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.data.catalog import Catalog
from edm_train.data.images.decode import UNSTATED, USUAL_WHITES, WHITES, Depths, Scale

SLIVER = 1 / 4
GIVE_RANGE = "Give the values for black and white as `pixel_range`, such as 0 4095 for 12 bits."
APART = "Give each camera's images separately, or their one scale as `pixel_range`."


def measure_depths(catalog: Catalog, levels: np.ndarray) -> Depths:
    """The depths of a new run, from each row's Levels. All of a domain is read at one depth."""
    peaks: dict[int, list[float]] = {}
    is_open = (levels[:, 2] == UNSTATED) & (levels[:, 1] <= 65535)
    for domain in np.unique(catalog.domain[is_open]):
        own = levels[is_open & (catalog.domain == domain), 1]
        peaks.setdefault(next(white for white in WHITES if own.max() <= white), []).extend(own)
    return tuple(
        (white, int(min(white * SLIVER + 1, np.quantile(peaks.get(white, white), 0.05))))
        for white in sorted({*USUAL_WHITES, *peaks} if peaks else ())
        if not any(min(own) <= white < deeper for deeper, own in peaks.items())
    )


def check_levels(catalog: Catalog, levels: np.ndarray, scale: Scale, is_new: bool = False) -> None:
    """Stop where a domain's depth would be a guess. `levels` holds each row's Levels."""
    for problem, is_guess in level_problems(catalog, levels, scale, is_new):
        if is_guess and not scale.pixel_range and scale.depths is not None:
            raise InputError(problem)
        warn(problem)


def level_problems(
    catalog: Catalog, levels: np.ndarray, scale: Scale, is_new: bool
) -> Iterator[tuple[str, bool]]:
    """Each problem, and whether it leaves the depth in doubt. `is_new` is for a run's own data."""
    is_deep = ~np.isnan(levels[:, 0])
    if is_new and scale.pixel_range and not is_deep.any():
        yield "`pixel_range` changes nothing: it applies to 16-bit, signed and float images.", False
    for domain in np.unique(catalog.domain[is_deep]):
        least, greatest, stated = levels[is_deep & (catalog.domain == domain)].T
        name = "The images"
        if catalog.layout != "images":
            name += f" of {catalog.domains[domain]}"
        chosen = np.take(scale.whites, np.searchsorted(scale.whites, greatest), mode="clip")
        whites = np.where(stated == UNSTATED, chosen, stated)
        if not scale.pixel_range and len(mixed := np.unique(chosen[stated == UNSTATED])) > 1:
            bits = " and ".join(str(int(white).bit_length()) for white in mixed)
            yield f"{name} fill {bits} bits: two cameras, or dark images? {APART}", True
            continue
        black, white = scale.pixel_range or (0, np.quantile(whites, 0.5, method="nearest"))
        # Not the extremes, so that a few images with a saturated pixel do not hide the rest.
        low = np.quantile(least, 0.25, method="nearest")
        high = np.quantile(greatest, 0.75, method="nearest")
        bottom, top = ((np.array([low, high]) - black) / (white - black)).clip(0, 1)
        if top - bottom <= SLIVER:
            dimmest = np.inf if is_new else dict(scale.depths or ()).get(int(white), np.inf)
            is_dark = top <= SLIVER and high < dimmest
            span = f"{black:g} to {white:g}, typically {low:g} to {high:g}"
            is_guess = is_dark or (is_new and top - bottom <= SLIVER / 2)
            yield f"{name} use a sliver of the range {span}. {GIVE_RANGE}", is_guess

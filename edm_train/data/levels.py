"""The values of 16-bit, signed and float images, and the range of them that becomes 0 to 255."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edm_train.data.catalog import Catalog
from edm_train.data.spelling import some
from edm_train.errors import InputError

PixelRange = tuple[float, float]
"""The values that become black and white."""
SLIVER = 1 / 4


class Levels(NamedTuple):
    """An image's extreme values, and the range that was applied to it. NaN for an 8-bit image."""

    least: float = np.nan
    greatest: float = np.nan
    black: float = np.nan
    white: float = np.nan


def check_range(pixel_range: PixelRange | None) -> None:
    if pixel_range and not -np.inf < pixel_range[0] < pixel_range[1] < np.inf:
        raise InputError("--pixel-range takes the value for black, then a larger one for white.")


def measure(values: np.ndarray, pixel_range: PixelRange) -> Levels:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    least, greatest = (finite.min(), finite.max()) if finite.size else (0, 0)
    return Levels(float(least), float(greatest), *pixel_range)


def eight_bits(values: np.ndarray, levels: Levels) -> np.ndarray:
    """Values beyond the range are clipped, and NaN, which marks missing data, is black."""
    black, white = np.float32(levels.black), np.float32(levels.white)
    scaled = (values.clip(black, white) - black) * np.float32(255 / (levels.white - levels.black))
    return np.rint(np.nan_to_num(scaled, copy=False)).astype(np.uint8)


def range_problems(
    catalog: Catalog, levels: np.ndarray, pixel_range: PixelRange | None
) -> Iterator[str]:
    """`levels` holds each row's Levels. Domains are judged apart: one alone may be 12-bit."""
    is_deep = ~np.isnan(levels[:, 0])
    if pixel_range and not is_deep.any():
        yield "--pixel-range changes nothing here: it applies to 16-bit, signed and float images."
    faint = []
    for domain in np.unique(catalog.domain[is_deep]):
        least, greatest, black, white = levels[is_deep & (catalog.domain == domain)].T
        darkest, brightest = (
            ((value - black) / (white - black)).clip(0, 1) for value in (least, greatest)
        )
        # Not the extremes, so that a few images with a saturated pixel do not hide the rest.
        top = np.quantile(brightest, 0.75, method="nearest")
        if top - np.quantile(darkest, 0.25, method="nearest") <= SLIVER:
            faint.append(domain)
    if faint:
        own = levels[is_deep & np.isin(catalog.domain, faint)]
        least, greatest = np.median(own[:, 0]), np.median(own[:, 1])
        yield (
            f"The images of {some([catalog.domains[index] for index in faint])} use a sliver of "
            f"the range {own[0, 2]:g} to {own[0, 3]:g}, typically {least:g} to {greatest:g}, so "
            "they lose most of their contrast. Give `fit` the values for black and white, as in "
            "--pixel-range 0 4095 for 12 bits."
        )

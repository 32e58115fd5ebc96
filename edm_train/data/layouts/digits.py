"""`digits`: four simulated domains, drawn from scikit-learn's real handwritten digits.

The 1,797 originals (Alpaydin and Kaynak, UCI, 1998) are dealt out so that no two domains share
one. Domains differ in stroke, pose and texture as well as colour, so restyling cannot turn one
into another. The numbers that give each domain its look were set by hand.
"""

import functools
import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_digits

from edm_train.base.randomness import stream
from edm_train.data.catalog import Catalog, Entry, Found, assemble
from edm_train.data.layouts.trees import InMemory

SIDE = 32
Colour = tuple[int, int, int]


def _posed(
    digit: np.ndarray, scale: float, slant: float = 0, turn: float = 0, order: int = 1
) -> np.ndarray:
    """Ink from 0 to 1 on the canvas, for an 8×8 original that fills `scale` of it."""
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    to_original = rotation @ np.array([[1, 0], [slant, 1]]) * 8 / (scale * SIDE)
    offset = 3.5 - to_original @ np.full(2, (SIDE - 1) / 2)
    shape = SIDE, SIDE
    return ndimage.affine_transform(
        digit, to_original, offset, shape, order=order, mode="grid-constant"
    )


def _painted(ink: np.ndarray, paper: Colour, pen: Colour) -> np.ndarray:
    share = ink.clip(0, 1)[..., None]
    return (1 - share) * paper + share * pen


def _blocks(digit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Square cells on a gridded green display."""
    image = _painted(_posed(digit, rng.uniform(0.85, 1), order=0), (160, 190, 130), (25, 50, 35))
    image[::4] *= 0.85
    image[:, ::4] *= 0.85
    return image


def _faded(digit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small, blurred and grainy photocopy that leans backwards."""
    ink = _posed(digit, rng.uniform(0.7, 0.85), slant=rng.uniform(-0.25, 0))
    image = _painted(ndimage.gaussian_filter(ink, 0.7), (215, 205, 220), (120, 100, 135))
    return image + rng.normal(0, 12, (SIDE, SIDE, 1))


def _marker(digit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Thick, tilted strokes on mottled cardboard."""
    ink = 1.8 * _posed(digit, rng.uniform(0.8, 0.95), turn=rng.uniform(-0.25, 0.25))
    mottle = ndimage.gaussian_filter(rng.normal(0, 130, (SIDE, SIDE)), 2.5)
    return _painted(ink, (200, 155, 100), (110, 20, 25)) + mottle[..., None]


def _pen(digit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Thin italics on ruled paper."""
    ink = 2.5 * _posed(digit, rng.uniform(0.8, 0.95), slant=rng.uniform(0, 0.3)) - 0.8
    rules = slice(rng.integers(9), None, 9)
    ink[rules] = np.maximum(ink[rules], 0.25)
    return _painted(ink, (245, 242, 228), (25, 45, 150))


DOMAINS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "blocks": _blocks,
    "faded": _faded,
    "marker": _marker,
    "pen": _pen,
}


@functools.cache
def digits_catalog() -> Catalog:
    originals = load_digits()
    by_class = np.argsort(originals.target, kind="stable")
    found = Found("built in, with simulated domains", [])
    files = InMemory()
    for first, (domain, draw) in enumerate(DOMAINS.items()):
        for index in by_class[first :: len(DOMAINS)]:
            image = draw(originals.images[index] / 16, stream(0, "digits", int(index)))
            file = io.BytesIO()
            Image.fromarray(image.round().clip(0, 255).astype(np.uint8)).save(file, "PPM")
            label = str(originals.target[index])
            path = f"{domain}/{label}/{index:04}"
            files[path] = file.getvalue()
            found.entries.append(Entry(path, domain, label))
    return assemble(found, files, "digits")

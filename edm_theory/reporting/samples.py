"""A few source images in each curve's synthetic domains, above the target's, to judge by eye."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edm_theory.estimates.radius import STYLE_CURVES, Curves, is_ranking, kind_of, named
from edm_theory.maths.curves import Radius, title
from edm_theory.reporting.parts import Strip
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream

COLUMNS, LARGEST_SIDE = 8, 128


def sample_strips(
    subject: Subject, target: str | None, seed: int | None, curves: Curves | None = None
) -> list[Strip]:
    """Empty for a subject that has no pictures."""
    if not isinstance(subject, Extractor) or (preprocessing := subject.preprocessing) is None:
        return []
    design = subject.design.updated(seed=seed)
    rng = stream(design.seed, "samples")

    def strip(name: str, rows: np.ndarray, images: Tensor) -> Strip:
        captions = [(*subject.classes, "unlabelled")[label] for label in subject.label[rows]]
        return Strip(name, [picture(image, preprocessing) for image in images], captions)

    rows = rng.permutation(subject.held_out())[:COLUMNS]
    strips = [strip("Sources", rows, subject.images(rows))]
    for name, curve in named(curves, [*dict.fromkeys([*subject.curves, *STYLE_CURVES])]).items():
        if kind_of(curve).min_sources <= len(subject.sources):
            images = subject.synthetic_images(curve, design, rows, "sample styles")
            strips.append(strip(title(name), rows, torch.cat([*images])))
    if target is not None:
        rows = rng.permutation(subject.rows(target))[:COLUMNS]
        strips.append(strip(f"Target: {target}", rows, subject.images(rows)))
    return strips


def ranking_strips(subject: Subject, result: Radius, seed: int | None) -> list[Strip]:
    """For a ranking: the sources, each curve in its order, and the target."""
    names = [curve.name for curve in result.ranking]
    return sample_strips(subject, result.target, seed, names) if is_ranking(result) else []


def picture(normalised: Tensor, preprocessing: Preprocessing) -> bytes:
    mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
    pixels = (normalised.cpu().permute(1, 2, 0) * std + mean).clamp(0, 1)
    image = Image.fromarray((255 * pixels).round().byte().numpy())
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()

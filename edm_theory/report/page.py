"""The report's page: one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import jinja2
import numpy as np
from PIL import Image

from edm_theory.common.options import FLAGS
from edm_theory.common.results import tables
from edm_theory.report.options import ReportOptions
from edm_theory.report.show import Analysis, Overview, accuracies
from edm_train.base.display import as_text
from edm_train.base.version import VERSION
from edm_train.base.words import some
from edm_train.config.messages import with_flags
from edm_train.features.subject import Subject

LARGEST_SIDE = 160
"""Pixels. Images are embedded in the page, so they are shrunk to this. Set by hand."""
PICTURED_CLASSES = 3
"""How many of the classes at risk get example images. Set by hand."""


def render_page(
    shown: Sequence[tuple[Subject, Analysis]],
    overviews: Mapping[str, Overview],
    options: ReportOptions,
) -> str:
    from edm_theory.common.theme import render
    from edm_theory.radius.figures import Strip, sample_strips

    def samples(subject: Subject, analysis: Analysis) -> list[Strip]:
        return sample_strips(subject, analysis.target, seed=options.seed)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "words": partial(with_flags, flags=FLAGS),
        "as_text": as_text,
        "tables": tables,
        "some": some,
        "png": png_url,
        "svg": lambda result: data_url("svg+xml", render(result.plot(), "svg")),
    }
    return environment.get_template("report.html").render(
        shown=shown,
        overviews=overviews,
        comparison=accuracies([analysis for _, analysis in shown]),
        with_images=options.images,
        samples=samples,
        at_risk=examples_at_risk,
        version=VERSION,
    )


def examples_at_risk(
    subject: Subject, analysis: Analysis
) -> Iterator[tuple[str, list[tuple[np.ndarray, str]]]]:
    """For each class at risk: its name, and some target images with their predicted classes."""
    pictures = subject.origin.pictures
    forecast = analysis.forecast
    if not pictures or forecast is None:
        return
    for name in list(forecast.at_risk())[:PICTURED_CLASSES]:
        rows = subject.rows(forecast.target)[forecast.classes[name].examples]
        if len(rows):
            labels = subject.require("logits")[rows].argmax(axis=1)
            predicted = [subject.classes[label] for label in labels]
            yield name, list(zip(pictures.pixels(rows), predicted, strict=True))


def png_url(picture: np.ndarray | Image.Image) -> str:
    image = Image.fromarray(np.asarray(picture))
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return data_url("png", buffer.getvalue())


def data_url(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"

"""`export`: a model as one ONNX file that needs nothing of ours, checked on real images."""

import inspect
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch
from PIL import Image

from edm_train.base.destination import check_output
from edm_train.base.display import Result
from edm_train.base.errors import InputError, RunError, warn
from edm_train.base.files import atomic, to_json
from edm_train.base.words import counted, some
from edm_train.data.catalog import Catalog
from edm_train.data.images.decode import PixelRange
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.layouts.discover import open_images
from edm_train.data.scope import only
from edm_train.run import onnx_input as recipe
from edm_train.run.graph import check_batches, trace
from edm_train.run.logits import outputs, read_images, with_pixel_range
from edm_train.run.predict import predicted_logits
from edm_train.run.referral import (
    Referral,
    locked,
    promising,
    read_certificates,
    weights_hash,
    withdrawal_notice,
    write_certificates,
)
from edm_train.run.scores import confidence
from edm_train.run.trained import TrainedRun, open_run

log = logging.getLogger(__name__)

CHECKED_IMAGES = 100
"""Of the run's own, unless the user gives others. Set by hand."""
TOLERANCE = 1e-3
"""How far the file's logits may be from torch's, as a share of the largest. Set by hand."""


@dataclass(frozen=True, repr=False)
class Export(Result):
    path: Path
    size_bytes: int
    sha256: str
    classes: tuple[str, ...]
    image_size: int
    threshold: float | None
    """Only in older open-set runs: the confidence below which an image is unknown."""
    margin_threshold: float | None
    """Open setting: the margin below which an image is unknown. It overrules `threshold`."""
    none_class: int | None
    """The column that was taught "none of these". An image that it wins is unknown."""
    referral: Referral | None
    int8: bool
    checked: int
    """How many real images went through the recipe and the file, and through `predict`."""
    agreeing: int
    """Those with the same class, and the same decision to reject or refer them."""
    disagreeing: list[str]
    max_difference: float
    """Between the file's logits and the model's, in float32."""

    def __str__(self) -> str:
        lines = [f"Wrote {self.path} ({self.size_bytes / 1e6:,.1f} MB)."]
        if self.checked:
            lines[0] += f" It agrees with predict on {self.agreeing:,} of {self.checked:,} images."
        else:
            lines[0] += " It was checked only on noise: give `check` a folder of real images."
        if self.disagreeing:
            lines.append(f"It differs on {some(self.disagreeing, 3)}.")
        if self.margin_threshold is not None:
            lines.append(f"Below a margin of {self.margin_threshold:.3f}, say unknown.")
        elif self.threshold is not None:
            lines.append(f"Below a confidence of {self.threshold:.3f}, say unknown.")
        if self.none_class is not None:
            lines.append(f'Where "{self.classes[self.none_class]}" wins, say unknown and refer.')
        if self.referral and self.referral.threshold:
            lines.append(f"Below a confidence of {self.referral.threshold:g}, refer to a person.")
        if self.referral:
            lines.append(
                f"Its SHA-256 is {self.sha256}. Certify again to put that in the statement."
            )
        if self.int8:
            lines.append("Rounded to 8 bits it is another model, which no certificate covers.")
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        """The columns of the logits."""
        return pd.DataFrame({"column": range(len(self.classes)), "class": self.classes})


def export(
    ckpt: TrainedRun | str | Path,
    out: str | Path,
    check: str | Path | None = None,
    int8: bool = False,
    pixel_range: PixelRange | None = None,
    site: str | None = None,
) -> Export:
    """Write `out`, which takes its name only once onnxruntime has run it rightly.

    Args:
        ckpt: A model, a run folder or a checkpoint file.
        out: The file to write.
        check: Images to compare the file with `predict` on. By default, a sample of the run's.
        int8: Round the weights of a transformer's matrix products, for speed.
        pixel_range: The values of black and white in 16-bit or float files, if not the run's.
        site: Whose referral threshold to include, if the run is certified for several sites.
    """
    out = Path(out).expanduser()
    check_output(out)
    model = with_pixel_range(open_run(ckpt, "cpu"), pixel_range)
    catalog = open_images(check) if check else _sample_of_run(model)
    certificate = None if int8 else promising(model.path, site)
    if certificate and certificate.withdrawal:
        raise InputError(f"{withdrawal_notice(certificate)} Certify the model again, then export.")
    referral = certificate.referral if certificate else None
    log.info(f"Exporting {model.architecture.backbone} to ONNX")
    proto = trace(model, int8)
    proto.doc_string = inspect.getsource(recipe)
    about = reading(model.preprocessing) | {
        "classes": model.classes,
        "threshold": model.threshold,
        "margin_threshold": model.selection.margin_threshold,
        "none_class": model.task.none_class,
        "referral_threshold": referral and referral.threshold,
        "referral": referral,
        "model": weights_hash(model.path),
        "int8": int8,
    }
    onnx.helper.set_model_props(proto, {name: to_json(value) for name, value in about.items()})
    with atomic(out) as partial:
        partial.write_bytes(proto.SerializeToString())
        session = _session(partial)
        check_batches(session, model.preprocessing.image_size)
        noise = [*_compare(model, session, open_images(_noise()), referral)]
        real = [*_compare(model, session, catalog, referral)] if catalog else []
        comparable = [case for case in noise + real if case.read_alike]
        difference = np.max([case.difference for case in comparable])
        largest = np.max([case.largest_logit for case in comparable])
        allowed = np.inf if int8 else TOLERANCE * largest
        if not difference <= allowed:  # Written so that NaN fails too.
            raise RunError(
                f"The exported model's logits differ from torch's by up to {difference:.3g}, so it "
                "was not kept. Use `edm-train predict`, or upgrade torch and the ONNX packages."
            )
    sha256 = weights_hash(out)
    if referral and os.access(model.folder, os.W_OK):
        _record_export(model, referral, sha256)
    if misread := [case.name for case in real if not case.read_alike]:
        warn(
            f"The recipe does not read {some(misread, 3)} as `predict` does. Save such files as "
            "PNG, or read them with edm_train.data.images.decode.decode."
        )
    return Export(
        path=out,
        sha256=sha256,
        size_bytes=out.stat().st_size,
        classes=model.classes,
        image_size=model.preprocessing.image_size,
        threshold=model.threshold,
        margin_threshold=model.selection.margin_threshold,
        none_class=model.task.none_class,
        referral=referral,
        int8=int8,
        checked=len(real),
        agreeing=sum(case.agrees for case in real),
        disagreeing=[case.name for case in real if not case.agrees],
        max_difference=float(difference),
    )


def _record_export(model: TrainedRun, referral: Referral, sha256: str) -> None:
    """Note the file in the site's certificate, unless its promise has changed in the meantime."""
    weights = weights_hash(model.path)
    with locked(model.folder):
        certificates = read_certificates(model.folder, weights)
        certificate = certificates[referral.site]
        if certificate.promise == referral and sha256 not in certificate.exports:
            certificates[referral.site] = replace(
                certificate, exports=(*certificate.exports, sha256)
            )
            write_certificates(model.folder, weights, certificates)


def reading(preprocessing: Preprocessing) -> dict[str, Any]:
    """The metadata that the recipe goes by."""
    return {
        "image_size": preprocessing.image_size,
        "resize_to": preprocessing.geometry(1, 1)[0],
        "keep_aspect": preprocessing.keep_aspect,
        "interpolation": preprocessing.interpolation,
        "pixel_range": preprocessing.pixel_range,
        "whites": preprocessing.scale.white_levels,
    }


def _session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # Windows has its own, which no variable stops.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Only fatal errors.
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise RunError(f"onnxruntime cannot load the exported model: {error}") from error


class CheckedImage(NamedTuple):
    name: str
    read_alike: bool = False
    """Whether the recipe gets the pixels that `predict` gets."""
    agrees: bool = False
    difference: float = np.nan
    """The most by which a logit of the file differs from the model's in float32."""
    largest_logit: float = np.nan


def _compare(
    model: TrainedRun,
    session: onnxruntime.InferenceSession,
    catalog: Catalog,
    referral: Referral | None,
) -> Iterator[CheckedImage]:
    """Each readable image, through `predict` and through the recipe and the file."""

    def answer(logits: np.ndarray) -> tuple[object, ...]:
        unknown = model.selection.rejection.rejects(logits)
        accepted = referral and referral.accepts(confidence(logits), unknown)
        return logits.argmax(), unknown, accepted

    stored = session.get_modelmeta().custom_metadata_map
    about = {name: json.loads(text) for name, text in stored.items()}
    errors: dict[int, str] = {}
    for images in read_images(model, catalog, errors, "Checking"):
        views = images.views(np.arange(len(images)))
        predicted = predicted_logits(model, images, referral)[:, None]
        _, in_float32 = outputs(model.extractor.in_float32, images)
        for row, view, ours, exact in zip(images.rows, views, predicted, in_float32, strict=True):
            try:
                pixels = recipe.read(catalog.files.read(row), about)
            except (OSError, ValueError, RuntimeError):
                yield CheckedImage(catalog.names[row])
                continue
            picture = Image.fromarray(np.rint(255 * pixels[0]).astype(np.uint8).transpose(1, 2, 0))
            (from_file,) = session.run(None, {"images": pixels})
            yield CheckedImage(
                name=catalog.names[row],
                read_alike=np.array_equal(model.preprocessing.view(picture), view),
                agrees=answer(from_file) == answer(ours),
                difference=np.abs(from_file - exact).max(),
                largest_logit=np.abs(exact).max(),
            )
    if errors:
        warn(f"The check leaves out {counted(len(errors), 'file')}. {errors[min(errors)]}")


def _sample_of_run(model: TrainedRun) -> Catalog | None:
    """Targets first, since a model is least sure of them, and so quickest to change its answer."""
    try:
        catalog = model.open_catalog()
    except InputError:
        return None
    is_source = np.isin(catalog.domains, model.sources)[catalog.domain]
    order = np.lexsort([np.random.default_rng(0).random(len(catalog)), is_source])
    return only(catalog, np.sort(order[:CHECKED_IMAGES]))


def _noise() -> list[Image.Image]:
    """For a check with no data. It is coarse, since fine noise would be averaged into grey."""
    pixels = np.random.default_rng(0).integers(256, size=(3, 7, 9, 3), dtype=np.uint8)
    return [Image.fromarray(picture) for picture in pixels]

"""`edm-theory radius`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from json import loads
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_theory.cli.flags import Source, present
from edm_theory.cli.several import SeveralModels, run_on_several
from edm_theory.common.results import record
from edm_theory.radius.options import EDM_SETTINGS, RadiusOptions
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.base.files import write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_theory.radius.show import Radius
    from edm_train.features.subject import Subject

log = logging.getLogger(__name__)

SUFFIXES = ".json", ".png", ".pdf"


def command(
    models: SeveralModels,
    options: RadiusOptions,
    sources: tuple[str, ...] = (),
    plugin: Path | None = None,
    image_size: int | None = None,
    out: Path | None = None,
    json: bool = False,
    no_images: bool = False,
) -> None:
    """How the distance r from the target to the training domains changes as domains are added.

    Several models are compared in one figure, and runs that differ only in their seed are pooled.
    Style space needs only --data. A slow model draws less than the defaults below.

    Args:
        sources: Which source domains to analyse. By default, all.
        plugin: A Python file that registers augmentations of your own.
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: The folder for radius.json, .png and .pdf. By default, the first run's. If those hold
            a result with other settings, the new files are radius-2, and so on.
        json: Print the result as JSON.
        no_images: Leave your images out of the figure, so that it can be passed on.
    """
    from edm_theory.radius.estimate import compare_radii, radius

    files = [f"radius{suffix}" for suffix in SUFFIXES]
    check_destination(out, *files)
    subjects = _open(models, sources, plugin, image_size)
    out = out or subjects[0].origin.folder
    check_destination(out, *files)
    caveats = list(dict.fromkeys(caveat for subject in subjects for caveat in subject.caveats))

    if len(subjects) > 1:
        comparison = compare_radii(subjects, **dict(options))
        present(comparison, json, caveats)
        settings = [run.settings for run in comparison.runs]
        fields = record(comparison, caveats) | {"settings": settings}
        _write(out, fields, comparison.plot(), comparison.plot(), caveats)
        return
    (subject,) = subjects
    result = radius(subject, **dict(options))
    if image_size is not None:
        result = replace(result, settings=result.settings | {"image_size": image_size})
    present(result, json, caveats)
    write_radius(result, subject, out, with_images=not no_images)


def _open(
    models: SeveralModels, sources: tuple[str, ...], plugin: Path | None, image_size: int | None
) -> list[Subject]:
    if not (models.ckpt or models.features):
        data = Source(data=models.data, target=models.target, sources=sources, plugin=plugin)
        return [data.open(image_size)]
    if image_size is not None:
        raise InputError("The model fixes the image size. Drop --image-size.")
    if models.data and not models.ckpt:
        raise InputError("--features stands in for both --ckpt and --data. Give it alone.")
    return models.open(sources, plugin)


def write_radius(result: Radius, subject: Subject, out: Path, with_images: bool = True) -> None:
    from edm_theory.radius.figures import sample_strips

    strips = []
    if result.ranking and with_images:
        names = [ranked.name for ranked in result.ranking]
        drawn_with = {name: result.settings[name] for name in ("seed", *EDM_SETTINGS)}
        strips = sample_strips(subject, result.target, names, **drawn_with)
    for_print = result.plot(strips, verdict=False)
    _write(out, record(result, subject.caveats), result.plot(strips), for_print, subject.caveats)


def _write(
    out: Path, fields: dict[str, Any], figure: Figure, for_print: Figure, caveats: Sequence[str]
) -> None:
    from edm_theory.common.theme import save, with_caveats

    path = _free_path(out, fields["settings"])
    write_json(path, fields)
    save(with_caveats(figure, caveats), path.with_suffix(".png"))
    save(with_caveats(for_print, caveats), path.with_suffix(".pdf"))
    log.info("Wrote %s, and its figure as .png and .pdf", path)


def _free_path(out: Path, settings: Any) -> Path:
    """The first of radius.json, radius-2.json, … that is new or has these very settings."""
    for number in count(1):
        path = out / ("radius.json" if number == 1 else f"radius-{number}.json")
        if not path.exists() or _settings_in(path) == settings:
            break
    if number > 1:
        log.info("Keeping %s, which was made with other settings.", out / "radius.json")
    return path


def _settings_in(path: Path) -> Any:
    with suppress(OSError, ValueError, AttributeError):
        return loads(path.read_bytes()).get("settings")
    return None


def main(argv: Sequence[str] | None = None) -> None:
    run_on_several(command, "edm-theory radius", argv)

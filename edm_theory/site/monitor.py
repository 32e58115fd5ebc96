"""`monitor`: whether a new batch of images still looks like those a model was checked on.

Each aspect of the images is a vector for each of them, and gets one permutation test of the energy
distance (Székely and Rizzo 2004). It has moved if that test rejects and the change is large enough
to matter. The tests assume that a batch's images are independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import euclidean_distances

from edm_theory.maths.energy import energy_distance
from edm_train.base.cache import digest
from edm_train.base.display import Result, with_formats
from edm_train.base.errors import InputError, warn
from edm_train.base.files import read_json, write_json
from edm_train.base.words import counted, some
from edm_train.data.catalog import Catalog
from edm_train.data.images.decode import PixelRange
from edm_train.data.layouts.discover import open_images
from edm_train.data.opening import warn_of_problems
from edm_train.data.scope import only
from edm_train.networks.extraction import Images
from edm_train.run import baseline as reference
from edm_train.run.baseline import Measures
from edm_train.run.logits import read_images, with_pixel_range
from edm_train.run.model import Model, load_checkpoint
from edm_train.run.referral import Referral, read_referral

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_train.features.subject import Subject

FORMAT_VERSION = 1
LEVEL = 0.005
"""Of each of five tests. That leaves half of 5% for the luck of the one reference they share."""
PERMUTATIONS = 1_000
MOST_TESTED = 1_000
"""Of a larger batch, a random sample is opened."""
LEAST_OPENED_AT_ONCE = 100
FEWEST_IMAGES, ENOUGH_IMAGES = 5, 50
NEIGHBOURS = MOST_UNUSUAL = 5
MOST_BATCHES_SHOWN = 12
TOLERANCES = {
    "colour": 5.0,  # Of 255, in any channel's mean or deviation.
    "sharpness": 0.1,  # In its logarithm.
    "features": 0.004,  # About what a tenth of the images from another site gives.
    "class shares": 0.1,
    "share referred": 0.05,
}
"""The least change that matters, however many images make it sure."""
COLOURS = [
    f"{channel}{what}" for what in ("", "'s contrast") for channel in ("red", "green", "blue")
]


@dataclass(frozen=True)
class Check:
    moved: bool
    p_value: float
    size: float
    """The change, as a multiple of its tolerance."""
    change: str
    """The same in words."""

    @property
    def verdict(self) -> str:
        if self.p_value > LEVEL:
            return "within chance"
        return "moved" if self.moved else "too small to matter"


@dataclass(frozen=True)
class Batch:
    date: str
    target: str
    images: int
    drift: bool
    sizes: dict[str, float]


@dataclass(frozen=True, repr=False)
class Monitor(Result):
    drift: bool
    target: str
    images: int
    """How many different images were compared."""
    unreadable: int
    unopened: int
    """The files of a large batch that lie outside the random sample."""
    reference: str
    reference_images: int
    checks: dict[str, Check]
    unusual: list[str]
    """The images whose features are farthest from the reference's."""
    history: list[Batch]
    """Every batch that was compared with this reference, ending with this one."""

    def __str__(self) -> str:
        batch = f"the {self.images:,} images of {self.target}"
        if self.unopened:
            batch = f"{self.images:,} random images of {self.target}"
        if moved := [name for name, check in self.checks.items() if check.moved]:
            lines = [f"Drift: {batch} differ from {self.reference} in {some(moved, 5)}."]
        else:
            lines = [f"No drift found between {batch} and {self.reference}."]
        if not self.drift and (fewer := min(self.images, self.reference_images)) < ENOUGH_IMAGES:
            lines.append(f"With only {fewer} images on one side, only a large change would show.")
        if self.unreadable:
            lines.append(f"That leaves out {counted(self.unreadable, 'unreadable file')}.")
        if self.unopened:
            lines.append(f"That is enough to tell, so {self.unopened:,} more were not opened.")
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        rows = [
            (name, check.verdict, check.change, check.p_value)
            for name, check in self.checks.items()
        ]
        frame = pd.DataFrame(rows, columns=["aspect", "verdict", "change", "p"])
        return with_formats(frame, {"p": "{:.3f}"})

    def trend(self) -> pd.DataFrame:
        rows = [
            {"date": b.date[:10], "batch": b.target, "images": b.images}
            | {"drift": "yes" if b.drift else "no", **b.sizes}
            for b in self.history
        ]
        return with_formats(pd.DataFrame(rows), dict.fromkeys(TOLERANCES, "{:.1f}"))

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"": self.table(), "Most unusual": pd.DataFrame({"image": self.unusual})}
        if len(self.history) > 1:
            title = "Trend: each change, as a multiple of the least that matters"
            tables[title] = self.trend().tail(MOST_BATCHES_SHOWN)
        return tables

    def plot(self) -> "Figure":
        from matplotlib.figure import Figure

        from edm_theory.common.theme import GREY, short, theme

        trend = self.trend().tail(MOST_BATCHES_SHOWN).reset_index()
        with theme():
            figure = Figure(figsize=(6.8, 3.6))
            axes = figure.subplots()
            for name, marker in zip(self.checks, "os^Dv", strict=False):
                axes.plot(trend[name], marker=marker, label=name, clip_on=False)
            axes.axhline(1, color=GREY, linestyle=":", label="least that matters")
            names = trend["batch"].map(lambda name: short(Path(name).name, 16))
            names += trend["drift"].map({"yes": " (drift)", "no": ""})
            axes.set_xticks(trend.index, names, rotation=30, ha="right")
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set(ylabel="Change / tolerance", ylim=(0, None))
            axes.set_title(f"Against {short(self.reference, 50)}")
            figure.legend(loc="outside right center")
        return figure


def monitor(
    ckpt: Model | str | Path,
    target: str | Path,
    device: str = "auto",
    pixel_range: PixelRange | None = None,
) -> Monitor:
    """Compare a folder with the site as it was certified, or with the sources before that."""
    model = load_checkpoint(ckpt, device)
    name, usual = _reference(model)
    model, catalog = with_pixel_range(model, pixel_range), _catalog(model, target)
    warn_of_problems(catalog)
    errors, parts, names, digests = list[str](), [], list[str](), list[bytes]()
    unopened = np.random.default_rng(0).permutation(len(catalog))
    while len(unopened) and (lacking := MOST_TESTED - len(set(digests))) > 0:
        drawn, unopened = np.split(unopened, [max(lacking, LEAST_OPENED_AT_ONCE)])
        opened, failures = only(catalog, np.sort(drawn)), dict[int, str]()
        for images in read_images(model, opened, failures, "Measuring"):
            parts.append(reference.measure(model, images))
            names += [opened.names[row] for row in images.rows]
            digests += map(bytes, images.digests)
        errors += [failures[row] for row in sorted(failures)]
    if errors:
        warn(errors[0])
    # A file that is there twice is not twice the evidence.
    distinct = np.array([*{key: place for place, key in enumerate(digests)}.values()], int)
    if (fewer := min(len(distinct), len(usual))) < FEWEST_IMAGES:
        raise InputError(
            f"Telling drift takes at least {FEWEST_IMAGES} readable images a side, but "
            f"{name if fewer == len(usual) else target} can give only {fewer}."
        )
    batch = reference.joined(parts)[distinct]
    checks = compare(usual, batch, model.classes, read_referral(model.path))
    drift, sizes = any(c.moved for c in checks.values()), {n: c.size for n, c in checks.items()}
    this = Batch(datetime.now().astimezone().isoformat(), str(target), len(batch), drift, sizes)
    farthest = distinct[(-_remoteness(usual, batch)).argsort()[:MOST_UNUSUAL]]
    return Monitor(
        drift=drift,
        target=str(target),
        images=len(batch),
        unreadable=len(errors),
        unopened=len(unopened),
        reference=name,
        reference_images=len(usual),
        checks=checks,
        unusual=[names[place] for place in farthest],
        history=_history(model.folder, digest(usual.colour), digest(sorted(digests)), this),
    )


def remember_site(subject: "Subject", target: str) -> None:
    """Make a target of a run's subject what `monitor` compares later batches with."""
    model, pictures = subject.origin.model, subject.origin.pictures
    assert model and pictures
    rows = reference.kept_rows(subject.rows(target))
    digests = np.array([[*bytes.fromhex(key)] for key in subject.require("digest")[rows]], np.uint8)
    images = Images(
        rows, digests, lambda places: pictures.pixels(rows[places]), model.preprocessing
    )
    name = f"{target} as it was certified"
    reference.write_reference(model, reference.SITE, name, reference.measure(model, images))


def compare(
    usual: Measures, batch: Measures, classes: tuple[str, ...], referral: Referral | None
) -> dict[str, Check]:
    rng = np.random.default_rng(0)
    batch = batch[rng.permutation(len(batch))[:MOST_TESTED]]
    both = reference.joined([usual, batch])
    signs = np.repeat([-1 / len(usual), 1 / len(batch)], [len(usual), len(batch)])
    orders = np.vstack([signs, rng.permuted(np.tile(signs, (PERMUTATIONS - 1, 1)), axis=1)])
    checks = {}
    for name, vectors, change, words in _aspects(both, len(usual), classes, referral):
        energies = -((orders @ euclidean_distances(vectors.astype(float))) * orders).sum(axis=1)
        p_value = float((energies >= energies[0] - 1e-9).mean())  # Ties count against drift.
        size = float(abs(change) / TOLERANCES[name])
        checks[name] = Check(p_value <= LEVEL and size >= 1, p_value, size, words)
    return checks


def _aspects(
    both: Measures, first_new: int, classes: tuple[str, ...], referral: Referral | None
) -> Iterator[tuple[str, np.ndarray, float, str]]:
    """Each one's name and vectors, and its change as a number and in words."""

    def largest_change(columns: np.ndarray) -> tuple[int, float, float]:
        before, after = (side.mean(axis=0) for side in np.split(columns, [first_new]))
        index = int(np.abs(after - before).argmax())
        return index, before[index], after[index]

    # Whitened, since a cast moves one channel against the others, and pictures vary in all at once.
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(both.colour.T) + np.eye(len(COLOURS))))
    index, before, after = largest_change(both.colour)
    words = f"{COLOURS[index]} from {before:.0f} to {after:.0f}, of 255"
    yield "colour", both.colour @ whitening, after - before, words

    _, before, after = largest_change(sharpness := both.sharpness[:, None])
    yield "sharpness", sharpness, after - before, f"{np.expm1(after - before):+z.0%}"

    old, new = np.split(both.features.astype(float), [first_new])
    share = max(energy_distance(old, new), 0) / (2 * euclidean_distances(old, new).mean() or 1)
    yield "features", both.features, share, f"{share:.1%} of the distance between images"

    labels = np.where(both.unknown, len(classes), both.predicted)
    index, before, after = largest_change(one_hot := np.eye(len(classes) + 1)[labels])
    words = f"{(*classes, 'unknown')[index]} from {before:.0%} to {after:.0%}"
    yield "class shares", one_hot, after - before, words

    if referral:
        referred = ~referral.accepts(both.confidence, both.unknown)[:, None]
        _, before, after = largest_change(referred)
        yield "share referred", referred, after - before, f"from {before:.0%} to {after:.0%}"


def _remoteness(usual: Measures, batch: Measures) -> np.ndarray:
    distances = euclidean_distances(batch.features, usual.features.astype(np.float32))
    return np.sort(distances, axis=1)[:, :NEIGHBOURS].mean(axis=1)


def _reference(model: Model) -> tuple[str, Measures]:
    for file in reference.SITE, reference.SOURCES:
        if stored := reference.read_reference(model, file):
            return stored
    try:
        return "the sources", reference.measure_sources(model, model.load_data().sources)
    except InputError as error:
        raise InputError(
            f"{model.folder} has no {reference.SOURCES} for these weights, and their training data "
            f"cannot be read from {model.config.data}. Restore either, or certify the model."
        ) from error


def _catalog(model: Model, target: str | Path) -> Catalog:
    if Path(target).expanduser().exists() or target not in model.targets:
        return open_images(target, every_file=True)
    catalog = model.open_catalog()
    return only(catalog, np.flatnonzero(catalog.domain == catalog.find_domain(str(target))))


def _history(run: Path, reference_key: str, batch_key: str, this: Batch) -> list[Batch]:
    """A file for each batch, so that one checked twice counts once, and no two writers clash."""
    file = run / "monitor" / f"{reference_key[:8]}-{batch_key[:16]}.json"
    others = set(file.parent.glob(f"{reference_key[:8]}-*.json")) - {file}
    earlier = [Batch(**read_json(path, FORMAT_VERSION)["batch"]) for path in others]
    try:
        write_json(file, {"format_version": FORMAT_VERSION, "batch": this})
    except InputError:
        warn(f"Cannot write in {file.parent}, so later trends will lack this batch.")
    return [*sorted(earlier, key=lambda batch: datetime.fromisoformat(batch.date)), this]

"""`python -m analysis.figure_1`: the paper's Fig. 1, on what sources share and a target lacks.

The figure shows images of the data, so it is drawn where the data is and never committed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import rgb_to_hsv
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from edm_theory.common.theme import INK, RED, caption, save, short, theme
from edm_train.base.console import say, track
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.base.randomness import stream
from edm_train.cli.dispatch import run
from edm_train.features.runs import from_data
from edm_train.features.subject import Subject
from edm_train.networks.head import fit_head

# These were set by hand.
SIDE = 96
IMAGES_OF_A_CLASS = 60
"""From each domain."""
CLASSES_SHOWN = 3
MOST_SOURCES = 5
COLOUR_LEVELS = 4
CELLS = 4
"""Along each side of the picture."""
DIRECTIONS = 9

CAPTION = (
    "The figure under each strip is the balanced accuracy of a linear classifier that sees only "
    "that cue: a histogram of colours, or of the directions of edges. It is trained on half of at "
    f"most {IMAGES_OF_A_CLASS} images of each class from each source, and scored on others. Chance "
    "is {chance:.0%}. A cue that works on the sources and not on the target is one that training "
    "rewards and the target lacks. The target's labels are read for this score (oracle)."
)


def palette(pixels: np.ndarray) -> np.ndarray:
    """The same pixels, sorted so that no shape is left: by brightness downward, and hue across."""
    colours = pixels.reshape(-1, 3)
    rows = colours[colours.mean(axis=1).argsort()].reshape(pixels.shape)
    by_hue = rgb_to_hsv(rows / 255)[..., :1].argsort(axis=1)
    return np.take_along_axis(rows, by_hue, axis=1)


def colour_histogram(pixels: np.ndarray) -> np.ndarray:
    counts, _ = np.histogramdd(pixels.reshape(-1, 3), COLOUR_LEVELS, [(0, 256)] * 3)
    return np.sqrt(counts.ravel() / counts.sum())


def edges(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strength of the grey image's edges, from 0 to 1, and their direction, from 0 to π."""
    grey = pixels.mean(axis=2)
    down = ndimage.gaussian_filter(grey, 1, order=(1, 0))
    across = ndimage.gaussian_filter(grey, 1, order=(0, 1))
    strength = np.hypot(down, across)
    return strength / (strength.max() or 1), np.arctan2(down, across) % np.pi


def outline(pixels: np.ndarray) -> np.ndarray:
    strength, _ = edges(pixels)
    return np.dstack([255 * (1 - strength)] * 3).astype(np.uint8)


def edge_histogram(pixels: np.ndarray) -> np.ndarray:
    """Of directions, in each cell of a grid, as in Dalal and Triggs (2005)."""
    strength, direction = edges(pixels)
    rows, columns = np.indices(strength.shape)
    counts, _ = np.histogramdd(
        [rows.ravel(), columns.ravel(), direction.ravel()],
        bins=(CELLS, CELLS, DIRECTIONS),
        range=[(0, SIDE), (0, SIDE), (0, np.pi)],
        weights=strength.ravel(),
    )
    return np.sqrt(counts.ravel() / (counts.sum() or 1))


@dataclass(frozen=True)
class Cue:
    """Both functions take an image's pixels."""

    picture: Callable[[np.ndarray], np.ndarray]
    features: Callable[[np.ndarray], np.ndarray]


CUES = {"Shape": Cue(outline, edge_histogram), "Colour": Cue(palette, colour_histogram)}


@dataclass(frozen=True)
class Sample:
    """Labelled images of one domain."""

    pixels: np.ndarray
    labels: np.ndarray

    def features(self, cue: Cue) -> np.ndarray:
        return np.array([cue.features(image) for image in self.pixels])


def samples(subject: Subject, seed: int) -> dict[str, Sample]:
    """By domain, with the target last. They hold only the classes that every domain has."""
    domains = [*subject.sources, subject.pick_target()]
    rng = stream(seed, "figure 1")
    shuffled = {name: rng.permutation(subject.labelled(name)) for name in domains}
    counts = [
        np.bincount(subject.label[rows], minlength=len(subject.classes))
        for rows in shuffled.values()
    ]
    classes = np.flatnonzero(np.min(counts, axis=0) >= 2)
    if len(classes) < 2:
        raise InputError("This needs two classes that have two labelled images in every domain.")
    pictures = subject.origin.pictures
    assert pictures
    found = {}
    for name, rows in track(shuffled.items(), "Reading", len(domains)):
        by_class = [rows[subject.label[rows] == label][:IMAGES_OF_A_CLASS] for label in classes]
        chosen = np.concatenate(by_class)
        images = [pictures.original(row) for row in chosen]
        resized = [image.resize((SIDE, SIDE), Image.Resampling.LANCZOS) for image in images]
        found[name] = Sample(np.array(resized), subject.label[chosen])
    return found


def cue_accuracies(by_domain: dict[str, Sample], cue: Cue, seed: int) -> dict[str, float]:
    """By domain: how well a classifier of the sources does with this cue alone."""
    *sources, target = by_domain
    training = []
    scored = {}
    for name in sources:
        sample = by_domain[name]
        features, held_out, labels, truth = train_test_split(
            sample.features(cue),
            sample.labels,
            test_size=0.5,
            stratify=sample.labels,
            random_state=seed,
        )
        training.append((features, labels))
        scored[name] = held_out, truth
    scored[target] = by_domain[target].features(cue), by_domain[target].labels
    features, labels = map(np.concatenate, zip(*training, strict=True))
    weights = len(labels) / len(set(labels)) / np.bincount(labels)[labels]
    head = fit_head(features, labels, labels.max() + 1, weights)
    return {
        name: recall_score(
            truth, head.logits(held_out).argmax(axis=1), labels=np.unique(truth), average="macro"
        )
        for name, (held_out, truth) in scored.items()
    }


@theme()
def draw(by_domain: dict[str, Sample], classes: Sequence[str], seed: int) -> Figure:
    *_, target = by_domain
    present = np.unique(by_domain[target].labels)
    shown = present[:CLASSES_SHOWN]
    accuracies = {name: cue_accuracies(by_domain, cue, seed) for name, cue in CUES.items()}
    figure = Figure(figsize=(len(shown) * len(by_domain) + 0.5, 4.5))
    panels = figure.subplots(1 + len(CUES), len(by_domain))
    for (domain, sample), (top, *below) in zip(by_domain.items(), panels.T, strict=True):
        examples = [sample.pixels[sample.labels == label][0] for label in shown]
        color = RED if domain == target else INK
        role = "Target" if domain == target else "Source"
        show_strip(top, examples, color)
        top.set_title(f"{role}: {short(domain, 20)}", color=color)
        centres = SIDE * (np.arange(len(shown)) + 0.5)
        top.set_xticks(centres, [short(classes[label], 11) for label in shown])
        for (name, cue), axes in zip(CUES.items(), below, strict=True):
            show_strip(axes, [cue.picture(example) for example in examples], color)
            axes.set_xlabel(f"{name} alone: {accuracies[name][domain]:.0%} right", color=color)
    for name, axes in zip(["Picture", *CUES], panels[:, 0], strict=True):
        axes.set_ylabel(name)
    caption(figure, [CAPTION.format(chance=1 / len(present))])
    return figure


def show_strip(axes: Axes, images: Sequence[np.ndarray], frame: str) -> None:
    axes.imshow(np.hstack(images))
    axes.set(xticks=[], yticks=[])
    axes.grid(False)
    axes.spines[:].set(visible=True, color=frame)


def command(
    data: str = "pacs",
    target: str = "sketch",
    sources: tuple[str, ...] = (),
    seed: int = 0,
    out: Path = Path("runs/figures"),
) -> None:
    """Show which of shape and colour tell the classes apart, in the sources and in the target.

    Args:
        data: The images, as `edm-train fit` takes them.
        target: The domain to hold out. It must have labels.
        sources: By default, all the other domains.
        seed: Picks the images.
        out: The folder for figure_1.png and figure_1.pdf.
    """
    check_destination(out)
    subject = from_data(data, target=target, sources=sources or None)
    if len(subject.sources) > MOST_SOURCES:
        raise InputError(f"The figure has room for {MOST_SOURCES} sources. Name them in --sources.")
    figure = draw(samples(subject, seed), subject.classes, seed)
    for name in ("figure_1.png", "figure_1.pdf"):
        save(figure, out / name)
    say(f"The figure is {out / 'figure_1.png'}, with a PDF beside it.")


if __name__ == "__main__":
    run(command, "python -m analysis.figure_1")

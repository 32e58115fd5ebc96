"""One look for every figure: legible in print, in grey and with colour blindness.

Build a figure inside `with theme():`, and write it with `save`. This module imports matplotlib, so
a result imports it inside its `plot`.
"""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import NullLocator

from edm_train.base.errors import warn
from edm_train.base.files import atomic

# Okabe and Ito's palette.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
RED = "#D55E00"
SKY = "#56B4E9"
PALETTE = BLUE, ORANGE, GREEN, PINK, RED, SKY

GREY = "#707070"
INK = "#222222"
CLASS_COLORS = *PALETTE, INK, "#CA9161", "#ECE133", "#332288", "#DDDDDD"
"""For ten classes. The last is for images without a label."""
BACKING = {"facecolor": "white", "alpha": 0.85, "pad": 1, "linewidth": 0}
"""Behind a label that may lie over marks."""
FONT = "DejaVu Sans"
BOXES = "Last Resort High-Efficiency"
"""matplotlib's font of last resort, which draws a box for every letter."""
PANEL = 4.1, 3.4
"""A panel's width and height, in inches."""
CAPTION_POINTS = 9.5
CAPTION_LETTERS_PER_INCH = 14.2
"""About how many letters of that size fit in an inch, for wrapping."""
CAPTION_LINE_INCHES = 0.18
"""The height of a line of that size, with its spacing."""
TICK_LABEL_GAP = 0.075
"""The share of an axis that must lie between two numbered ticks. Set by hand."""


@dataclass(frozen=True)
class Look:
    """How a curve is drawn. Its marker and dashes tell it apart where its colour cannot."""

    color: str
    marker: str
    linestyle: str


LOOKS = {
    "edm": Look(BLUE, "o", "-"),
    "real": Look(BLUE, "o", "-"),
    "inter": Look(ORANGE, "s", "--"),
    "edm-wide": Look(GREEN, "^", "-."),
    "jitter": Look(PINK, "v", "-"),
    "control": Look(GREY, "D", ":"),
}
SPARE_LOOKS = Look(RED, "P", "-"), Look(SKY, "X", "--"), Look(INK, "*", "-.")


def looks(curves: Iterable[str]) -> dict[str, Look]:
    """The same look for a built-in curve in every figure."""
    spare = cycle(SPARE_LOOKS)
    return {name: LOOKS.get(name) or next(spare) for name in curves}


@contextmanager
def theme() -> Iterator[None]:
    settings = {
        "axes.labelsize": 11,
        "axes.titlesize": 11,
        "axes.linewidth": 1,
        "font.size": 11,
        "grid.linewidth": 0.8,
        "xtick.labelsize": 10,
        "ytick.labelsize": 10,
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "axes.formatter.useoffset": False,
        "figure.constrained_layout.use": True,
        "font.sans-serif": [FONT, "Verdana", "sans-serif"],
        "grid.color": "#E6E6E6",
        "legend.frameon": False,
        "legend.fontsize": 9,
        "lines.linewidth": 1.6,
        "lines.markersize": 5.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 160,
        "svg.fonttype": "none",
        "svg.hashsalt": "edm",
        # Names come from users' folders, so a $ in one must not start a formula.
        "text.parse_math": False,
        "text.usetex": False,
    }
    with style.context(["seaborn-v0_8-whitegrid", settings]):
        yield


def panels(count: int = 1) -> tuple[Figure, list[Axes]]:
    """A row of axes. The figure is not pyplot's, so it needs no display and no closing."""
    figure = Figure(figsize=(PANEL[0] * count, PANEL[1]))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def count_axis(axes: Axes, counts: Sequence[int], label: str, origin: int = 0) -> None:
    """A logarithmic x axis, with a tick at each count, and a number wherever there is room.

    The logarithm is that of a count's distance from `origin`.
    """
    if origin:
        axes.set_xscale("functionlog", functions=(lambda n: n - origin, lambda x: x + origin))
    else:
        axes.set_xscale("log")
    least_ratio = ((max(counts) - origin) / (min(counts) - origin)) ** TICK_LABEL_GAP
    numbered = [max(counts)]
    for count in sorted(counts, reverse=True):
        if (count - origin) * least_ratio <= numbered[-1] - origin:
            numbered.append(count)
    axes.set_xticks(counts, [str(count) if count in numbered else "" for count in counts])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(label)


def short(name: str, width: int = 28) -> str:
    """A name that fits in a figure."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= width else f"{name[: width - 1]}…"


def caption(figure: Figure, paragraphs: Iterable[str]) -> None:
    """Text under the axes, for which the figure grows."""
    width = int(figure.get_figwidth() * CAPTION_LETTERS_PER_INCH)
    text = "\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs)
    lines = text.count("\n") + 1
    figure.set_figheight(figure.get_figheight() + CAPTION_LINE_INCHES * lines)
    figure.supxlabel(text, x=0.01, ha="left", fontsize=CAPTION_POINTS, linespacing=1.35)


@theme()
def with_caveats(figure: Figure, caveats: Sequence[str]) -> Figure:
    """Put the caveats above the figure, which grows to hold them."""
    width = int(figure.get_figwidth() * CAPTION_LETTERS_PER_INCH)
    if lines := textwrap.wrap(" ".join(caveats), width):
        figure.set_figheight(figure.get_figheight() + CAPTION_LINE_INCHES * len(lines))
        heading = "\n".join(filter(None, [figure.get_suptitle(), *lines]))
        figure.suptitle(heading, x=0.01, ha="left", fontsize=CAPTION_POINTS)
    return figure


@theme()
def render(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    # An SVG file holds text as text, which the browser draws in its own fonts.
    missing = set() if format == "svg" else add_fonts(figure)
    if missing:
        warn(
            f"No installed font has {' '.join(sorted(missing)[:8])}, so the figure shows boxes. "
            f"Install one, such as Noto, and delete the font list in {matplotlib.get_cachedir()}."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|.* does not support .* natively")
        figure.savefig(buffer, format=format, metadata=undated.get(format))
    return buffer.getvalue()


def add_fonts(figure: Figure) -> set[str]:
    """Give the figure's text whichever installed fonts it needs; return the letters none has."""
    texts = figure.findobj(Text)
    families = []
    missing = {letter for text in texts for letter in text.get_text() if not letter.isspace()}
    installed = sorted(set(font_manager.get_font_names()) - {BOXES})
    for family in (FONT, *installed):
        if not missing:
            break
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        if found := {letter for letter in missing if font.get_char_index(ord(letter))}:
            families.append(family)
            missing -= found
    if missing and BOXES in font_manager.get_font_names():
        families.append(BOXES)
    if families and families != [FONT]:
        for text in texts:
            text.set_fontfamily(families)
    return missing


def save(figure: Figure, path: Path) -> None:
    """Write whole or not at all, in the format of the suffix: png, svg or pdf."""
    with atomic(path) as partial:
        partial.write_bytes(render(figure, path.suffix[1:]))

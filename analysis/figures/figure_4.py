"""Fig. 4: which classes each domain holds in the open setting."""

from matplotlib.axes import Axes

from analysis.drawing import Figures, grid
from analysis.evidence import Evidence, data_title
from analysis.tables.table_3 import CREDIT, DATA, numbered_split
from edm_theory.theme import BLUE, GREEN, RED, caption
from edm_train.data.openset import CLASS_ORDER

LOOKS = {"Target, known": (GREEN, "o"), "Target, unknown": (RED, "X")}


def build(evidence: Evidence) -> Figures:
    figure, panels = grid(len(DATA), 1, (11.5, 2.7))
    for data, axes in zip(DATA, panels.flat, strict=True):
        plot(axes, data)
    caption(figure, [f"A mark means that the domain holds the class. {CREDIT}"])
    yield "", figure


def plot(axes: Axes, data: str) -> None:
    split, names = numbered_split(data), CLASS_ORDER[data]
    many = len(names) > 10
    for row, (role, numbers) in enumerate(split.items()):
        color, marker = LOOKS.get(role, (BLUE, "s"))
        axes.scatter(numbers, [row] * len(numbers), 60 if many else 160, color, marker=marker)
    ticks = [
        f"{name} {number}" if many else f"{number} {name}" for number, name in enumerate(names)
    ]
    axes.set_xticks(range(len(names)), ticks, rotation=90 * many, fontsize=8 if many else 10)
    axes.set_yticks(range(len(split)), list(split))
    axes.set(title=data_title(data), xlim=(-0.7, len(names) - 0.3), ylim=(len(split) - 0.4, -0.6))

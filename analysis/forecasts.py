"""`python -m analysis.forecasts`: how far the forecast misses, and how often its range holds."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

from analysis import PAPER_FIGS
from edm_theory.common.theme import INK, PALETTE, caption, panels, save, theme
from edm_theory.forecast.estimate import forecast
from edm_train.base.console import track
from edm_train.base.display import with_formats
from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_text
from edm_train.base.randomness import stream
from edm_train.base.tables import Table, print_tables, write_tables
from edm_train.cli.dispatch import run
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

FORMAT_VERSION = 2

# These sizes were set by hand. The committed records were made with them.
IMAGES = 600
"""The most images of a domain that a model is given."""
DEGRADED_IMAGES = 60
"""How many of a target's images are put under each degradation."""
SIDE = 224
"""Images are resized to this before they are degraded, so that a blur is the same in every set."""
DRAWS = 3
"""Random draws of each change in class shares, and of the class that a model lacks."""
SKEW = 20
"""With skewed shares, one class keeps all its images, and the rarest one in this many."""

WEAK: dict[str, Any] = {"backbone": "resnet18.tv_in1k", "frozen": True, "image_size": 64}
"""The settings of the weak model in the studies of second opinions."""
AS_IS = "as it is"
"""The name of a whole, unchanged target."""
UNDEGRADED = "undegraded"
"""The name of the sample of a target that is degraded, before it is."""
MAIN = "frozen"
"""The name of the main study."""
NOTE = (
    f"Points of accuracy, for the preset frozen on at most {IMAGES} images a domain. Every target "
    f"is met as it is, with a third of its classes and with skewed shares ({DRAWS} draws each), "
    f"and as {DEGRADED_IMAGES} of its images under each degradation. Miss and width count every "
    'forecast, "cannot tell" included; those marked "told" leave these out.'
)


def noisy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image) + np.random.default_rng(0).normal(0, 30, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


DEGRADATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "heavy blur": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
    "noise": noisy,
    "colour cast": lambda image: image.convert("RGB", (1.3, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.6, 0)),
}


def write_degraded(domain: Path, folder: Path) -> None:
    """A sample of the domain's images, as they are and degraded, named CLASS/HOW_NUMBER."""
    files = sorted(path for path in domain.rglob("*") if path.is_file())
    for at in np.random.default_rng(0).permutation(len(files))[:DEGRADED_IMAGES]:
        file = files[at]
        class_folder = folder / file.parent.name
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, class_folder / f"{UNDEGRADED}_{at}{file.suffix}")
        image = Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        for name, degrade in DEGRADATIONS.items():
            degrade(image).save(class_folder / f"{name}_{at}.png", compress_level=1)


def with_targets(subject: Subject, targets: Mapping[str, np.ndarray]) -> Subject:
    """The same sources, with each of these sets of rows as a target of its own."""
    sources = np.flatnonzero(subject.has_use(*SOURCE_USES, "taught"))
    rows = np.concatenate([sources, *targets.values()])
    names = np.repeat([*targets], [*map(len, targets.values())])
    domain = np.append(subject.domain[sources], names)
    return replace(subject.take(rows), domain=domain, digest=None)


def with_moved_shares(subject: Subject) -> Subject:
    """With the target as it is, and with random subsets of it that have other class shares."""
    target = subject.pick_target()
    rows = subject.rows(target)
    classes = len(subject.classes)
    keep_rates = {
        "a third of the classes": np.arange(classes) < round(classes / 3),
        "skewed shares": np.geomspace(1, 1 / SKEW, classes),
    }
    targets = {AS_IS: rows}
    for name, rates in keep_rates.items():
        for draw in range(DRAWS):
            rng = stream(draw, target, name)
            kept = rng.random(len(rows)) < rng.permutation(rates)[subject.label[rows]]
            targets[f"{name}_{draw}"] = rows[kept]
    return with_targets(subject, targets)


def by_degradation(subject: Subject) -> Subject:
    """With the folder that `write_degraded` wrote as one target for each degradation."""
    rows = subject.rows(subject.pick_target())
    how = np.array([Path(path).name.partition("_")[0] for path in subject.require("path")[rows]])
    return with_targets(subject, {name: rows[how == name] for name in (UNDEGRADED, *DEGRADATIONS)})


def without_a_class(subject: Subject, draw: int) -> Subject:
    """With a head that never learned one of the classes, which the target still holds."""
    target = subject.pick_target()
    classes = list(subject.classes)
    gone = stream(draw, target, "unknown").integers(len(classes))
    del classes[gone]
    is_gone = subject.label == gone
    label = np.where(is_gone, -1, subject.label - (subject.label > gone))
    # The sources' images of that class are marked as copies, which nothing fits or scores.
    use = np.where(is_gone & subject.has_use(*SOURCE_USES), "copy", subject.use)
    training = np.flatnonzero(subject.has_use("train") & ~is_gone)
    problem = subject.head_problem(training)
    head = replace(problem, labels=label[training], classes=len(classes)).solve()
    changes: dict[str, Any] = {"label": label, "use": use, "unknown": is_gone, "logits": None}
    unaware = replace(subject, head=head, classes=tuple(classes), **changes)
    return with_targets(unaware, {f"an unknown class_{draw}": subject.rows(target)})


def trials(data: Path, target: str, runs: Path) -> Iterator[tuple[str, Subject, Subject | None]]:
    """Each study's name, a model with its targets, and any second opinion."""
    from edm_train import fit

    settings: dict[str, Any] = {"target": target, "max_images": IMAGES}
    model = fit(data, runs / "frozen", preset="frozen", **settings)
    subject = as_subject(model)
    strong = with_moved_shares(subject)
    yield MAIN, strong, None
    write_degraded(data / target, runs / "degraded")
    yield MAIN, by_degradation(as_subject(model, runs / "degraded")), None
    if len(model.sources) == 1:
        return
    lone = fit(data, runs / "lone", preset="frozen", sources=model.sources[:1], **settings)
    yield MAIN, with_moved_shares(as_subject(lone)), None
    for draw in range(DRAWS):
        yield "frozen, lacking a class", without_a_class(subject, draw), None
    weak = with_moved_shares(as_subject(fit(data, runs / "weak", **WEAK, **settings)))
    yield "frozen, judged by weak", strong, weak
    yield "weak", weak, None
    yield "weak, judged by frozen", weak, strong


def cases(data: Path, runs: Path) -> Iterator[dict[str, Any]]:
    """A record of every forecast, with each domain as the target in turn."""
    for target in sorted(folder.name for folder in data.iterdir() if folder.is_dir()):
        for study, subject, judge in trials(data, target, runs / data.name / target):
            for name in subject.targets:
                found = forecast(subject, name, second_opinion=judge)
                case = {
                    "target": target,
                    "study": study,
                    "shift": name.partition("_")[0],
                    "sources": len(subject.sources),
                    "images": found.images,
                    "true": found.true_error_oracle,
                    "error": found.predicted_error,
                    "low": found.low,
                    "high": found.high,
                    "told": not found.cannot_tell,
                    "validation": found.validation_error,
                    "r": found.rehearsals.r,
                    "slope": found.rehearsals.slope,
                }
                if name == AS_IS:
                    case |= found.signs
                    case["left_out"] = [asdict(each) for each in found.rehearsals.left_out]
                yield case


def rounded(case: dict[str, Any]) -> dict[str, Any]:
    """With every float, however deeply nested, to four places."""
    return json.loads(json.dumps(case), parse_float=lambda text: round(float(text), 4))


def write_record(data: Path, runs: Path, path: Path) -> None:
    """One case to a line, rounded, so that a rerun's changes can be read."""
    listed = ",\n".join(json.dumps(rounded(case)) for case in cases(data, runs))
    write_text(path, f'{{"format_version": {FORMAT_VERSION}, "cases": [\n{listed}\n]}}\n')


def summary(title: str, found: pd.DataFrame, by: str, notes: Sequence[str] = ()) -> Table:
    miss = 100 * (found.error - found.true).abs()
    width = 100 * (found.high - found.low)
    columns = {
        "Holds": found.true.between(found.low, found.high),
        "Miss": miss,
        "Width": width,
        "Cannot tell": ~found.told,
        "Miss, told": miss.where(found.told),
        "Width, told": width.where(found.told),
    }
    each = pd.DataFrame(columns).astype(float)
    groups = each.groupby(found[by], sort=False)
    frame = groups.mean().assign(Cases=groups.size())
    if by != "study":
        frame.loc["All"] = [*each.mean(), len(each)]
    formats = dict.fromkeys(columns, "{:.1f}") | dict.fromkeys(["Holds", "Cannot tell"], "{:.0%}")
    frame = frame.astype({"Cases": int}).reset_index(names=by.capitalize())
    return Table.of(title, with_formats(frame, formats), notes)


def monotonicity(main: pd.DataFrame) -> str:
    """How often degrading a target made its forecast look better, which it should not."""
    key = ["data", "target"]
    before = main[main["shift"] == UNDEGRADED][[*key, "high", "true"]]
    both = main[main["shift"].isin(DEGRADATIONS)].merge(before, on=key, suffixes=("", "_before"))
    gain = 100 * (both.high_before - both.high)
    misleads = (gain > 0) & (both.true > both.true_before)
    return (
        f"Degrading raised the bottom of the range in {(gain > 0).sum()} of {len(both)} cases, by "
        f"at most {max(gain.max(), 0):.1f} points. In {misleads.sum()} of those, accuracy fell."
    )


def tables(found: pd.DataFrame) -> list[Table]:
    main = found[found.study == MAIN]
    scored = main[main["shift"] != UNDEGRADED]
    several = scored[scored.sources > 1]
    return [
        summary("Two or more sources", several, "data", [NOTE]),
        summary("One source or more", scored, "data"),
        summary("Two or more sources, by shift", several, "shift", [monotonicity(main)]),
        summary(
            "Unknown classes and second opinions",
            found[found.study != MAIN],
            "study",
            ["Weak is a head on a frozen ResNet-18 at 64 px. No image is degraded here."],
        ),
    ]


def draw_rise(axes: Axes, found: pd.DataFrame) -> None:
    for (target, of_target), color in zip(found.groupby("target"), PALETTE, strict=False):
        real = of_target[of_target["shift"] == AS_IS].iloc[0]
        degraded = of_target[of_target["shift"].isin(DEGRADATIONS)]
        axes.plot(
            real.r, 100 * (real.true - real.validation), "*", color=color, ms=13, label=target
        )
        axes.plot(degraded.r, 100 * (degraded.true - degraded.validation), ".", color=color)
        if left_out := [(each["r"], 100 * each["rise"]) for each in real.left_out]:
            axes.plot(*zip(*left_out, strict=True), "s", color=color, fillstyle="none")
            axes.axline((0, 0), slope=100 * real.slope, color=color, linewidth=1)
    axes.set(xlabel="r, from the sources", xlim=(0, None), ylim=(-15, 80))
    axes.legend(loc="upper left", frameon=True, markerscale=0.6)


def draw_forecasts(axes: Axes, found: pd.DataFrame) -> None:
    for told, color, label in (False, "#BBBBBB", "Cannot tell"), (True, PALETTE[0], "Forecast"):
        errors = found[found.told == told][["true", "error", "low", "high"]]
        accuracy = 100 * (1 - errors)
        linewidth = 0.6 if told else 0  # Where it cannot tell, the range would fill the figure.
        axes.vlines(
            accuracy.true, accuracy.high, accuracy.low, color=color, linewidth=linewidth, alpha=0.4
        )
        axes.plot(accuracy.true, accuracy.error, ".", color=color, label=label)
    axes.axline((0, 0), slope=1, color=INK, linewidth=1, linestyle="--")
    axes.set(xlabel="True accuracy, %", xlim=(-2, 102), ylim=(-2, 102))
    axes.legend(loc="lower right", frameon=True)


@theme()
def figure(
    found: pd.DataFrame, draw: Callable[[Axes, pd.DataFrame], None], label: str, words: str
) -> Figure:
    main = found[found.study == MAIN]
    has_every_source = main.sources == main.groupby("data").sources.transform("max")
    data_sets = main[has_every_source].groupby("data")
    drawn, row = panels(len(data_sets))
    for (name, of_data_set), axes in zip(data_sets, row, strict=True):
        draw(axes, of_data_set)
        axes.set_title(str(name))
    row[0].set_ylabel(label)
    caption(drawn, [words])
    return drawn


def command(
    data: tuple[Path, ...] = (),
    runs: Path = Path("runs/forecasts"),
    out: Path = PAPER_FIGS / "forecasts",
) -> None:
    """Draw the benchmark of the forecast from the records in OUT/records.

    Args:
        data: First record these data sets, each a folder with a folder for every domain.
        runs: Where to keep the runs and the degraded images.
        out: Where the records are and the output goes.
    """
    for folder in track(data, "Data sets", len(data)):
        write_record(folder.resolve(), runs, out / "records" / f"{folder.resolve().name}.json")
    if not (paths := sorted(out.glob("records/*.json"))):
        raise InputError(f"{out} has no records. Give --data to make them.")
    found = pd.DataFrame(
        case | {"data": path.stem}
        for path in paths
        for case in read_json(path, FORMAT_VERSION)["cases"]
    )
    sheets = tables(found)
    write_tables(sheets, out / "benchmark")
    words = (
        "Stars are the real targets, and dots the same under a degradation. Squares are the "
        "rehearsals, each a left-out source, and their line is L·r. One source gives none."
    )
    save(figure(found, draw_rise, "Rise in error, points", words), out / "rise_against_r.png")
    words = "Each forecast with its range. Where it cannot tell, the dot is only its guess."
    save(figure(found, draw_forecasts, "Forecast accuracy, %", words), out / "benchmark.png")
    print_tables(sheets)


if __name__ == "__main__":
    run(command, "python -m analysis.forecasts")

"""The model behind a second opinion: fitted on the run's sources, or loaded."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.maths.class_trouble import ClassForecast
from edm_theory.maths.forecast import TEMPERATURES, Forecast, forecast_error
from edm_theory.site.labels import ImageFile, given_labels, image_files
from edm_theory.theme import BLUE, GREY, INK, SKY, caption, panels, plot_errors, short, theme
from edm_train.cache import digest, features_entry, weights_digest
from edm_train.config import Config
from edm_train.config.settings import EXECUTION_SETTINGS
from edm_train.console import note, progress, warn
from edm_train.data.cautions import HEAVY_IMBALANCE
from edm_train.data.spelling import counted, some
from edm_train.data.store import ImageStore
from edm_train.errors import InputError, unknown
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.file import from_features
from edm_train.features.subject import Subject
from edm_train.frozen.extraction import input_batches
from edm_train.inference.logits import map_images
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint
from edm_train.runs.folder import RunFolder
from edm_train.tables import Table
from edm_train.training.trainer import fit
from edm_train.training.warm_start import DATA_SETTINGS

PRESETS = ("frozen", "frozen-large")


@dataclass(frozen=True)
class Judge:
    name: str
    logits: Callable[[np.ndarray], np.ndarray]
    """Of some of the subject's rows."""
    adapted_on: frozenset[str] = frozenset()
    """The digests of the target images that it was trained on."""


_opened: WeakKeyDictionary[Subject, dict[str, Checkpoint]] = WeakKeyDictionary()


def open_judge(subject: Subject, which: str | Path | Subject) -> Judge:
    """`which` is a preset, a run, or a features file or subject with the same rows."""
    if isinstance(which, Subject):
        return _same_rows(subject, which)
    if Path(which).suffix == ".npz":
        lone_target = subject.targets[0] if len(subject.targets) == 1 else None
        return _same_rows(subject, from_features(which, target=lone_target))
    if which not in PRESETS and not Path(which).exists():
        raise InputError(
            f"--second-opinion {which} is neither {' nor '.join(PRESETS)}, and there is no such "
            "run folder or checkpoint."
        )
    if not isinstance(subject, Extractor) or subject.checkpoint is None:
        raise InputError(
            f"A second opinion has to see the images, which {subject.name} does not name. Give "
            "--ckpt, or as the second opinion another model's features file with the same rows."
        )
    own, opened = subject.checkpoint, _opened.setdefault(subject, {})
    if (name := str(which)) not in opened:
        run = _fitted(subject, own, name) if which in PRESETS else which
        judge = load_checkpoint(run, str(next(own.network.parameters()).device))
        _check(judge, own, subject, name)
        opened[name] = judge
    judge = opened[name]
    return Judge(name, partial(_logits, subject, judge), frozenset(judge.task.target_labels))


def _fitted(subject: Extractor, own: Checkpoint, preset: str) -> Path:
    """The run is kept in the cache, where it serves every model that has these sources."""
    settings = own.config.model_dump(
        include=DATA_SETTINGS
        - {"target", "labels", "holdout_domains", "max_sources", "target_informed"}
    ) | {
        "data": subject.pieces[0][0].catalog.location,
        "sources": own.task.sources,
        "device": str(next(own.network.parameters()).device),
    }
    # A judge that shares the model's taste for common classes would hide it.
    counts = Counter(subject.label[subject.trained_on()].tolist())
    is_imbalanced = max(counts.values()) >= HEAVY_IMBALANCE * min(counts.values())
    config = Config(**settings, preset=preset, balance=is_imbalanced)
    sources = {name: own.fingerprints[name] for name in own.task.sources}
    key = config.model_dump(exclude=set(EXECUTION_SETTINGS)), sources, own.task.classes
    folder = features_entry(digest("second opinion", *key))
    if not RunFolder(folder).result.exists():
        note(f"Fitting the second opinion, --preset {preset}, once for these sources.")
        fit(config, folder)
    return folder


def _check(judge: Checkpoint, own: Checkpoint, subject: Subject, name: str) -> None:
    remedy = f"Train it on the same data and sources, or give --second-opinion {PRESETS[0]}."
    if differing := set(judge.task.classes) ^ set(own.task.classes):
        raise InputError(
            f"Only one of {name} and {subject.name} has the class {some(sorted(differing))}. "
            + remedy
        )
    if seen := [target for target in subject.targets if target in judge.task.sources]:
        raise InputError(f"{name} was trained on {seen[0]}, the target itself. {remedy}")
    shared = [source for source in subject.sources if source in judge.task.sources]
    if other := [s for s in shared if judge.fingerprints[s] != own.fingerprints[s]]:
        raise InputError(
            f"{name} had other images or another split of {some(other)}, so it may have trained "
            f"on the validation images that tell how far to trust it. {remedy}"
        )


def _logits(subject: Extractor, judge: Checkpoint, rows: np.ndarray) -> np.ndarray:
    network, device = judge.network, next(judge.network.parameters()).device

    @cache
    def reopened(store: ImageStore) -> ImageStore:
        return ImageStore(store.catalog, judge.preprocessing, True, judge.config.cache_gb)

    def compute() -> np.ndarray:
        every = image_files(subject)
        files: list[ImageFile] = [every[row] for row in rows]
        logits = np.empty((len(rows), len(subject.classes)), np.float32)
        with progress("Asking the second opinion", len(rows)) as advance:
            for store in dict.fromkeys(file.store for file in files):
                at = [index for index, file in enumerate(files) if file.store is store]
                wanted = np.array([files[index].row for index in at])
                inputs = input_batches(judge.architecture.encoder, reopened(store), wanted, device)
                logits[at] = map_images(network, inputs, advance)
        return logits

    model = judge.architecture, judge.preprocessing, weights_digest(network)
    order = [judge.task.classes.index(name) for name in subject.classes]
    return subject.remember(rows, compute, "second opinion", *model)[:, order]


def _same_rows(subject: Subject, other: Subject) -> Judge:
    for column in ("classes", "domain", "split", "label"):
        if not np.array_equal(getattr(subject, column), getattr(other, column)):
            raise InputError(
                f"The second opinion, {other.name}, differs from {subject.name} in '{column}'. "
                "Both must list the same images and classes in the same order."
            )
    run = other.checkpoint if isinstance(other, Extractor) else None
    adapted_on = frozenset(run.task.target_labels if run else ())
    return Judge(other.name, partial(other.column, "logits"), adapted_on)


FEWEST_IMAGES, ENOUGH_IMAGES = 8, 100
TRUSTED, LARGE_SHIFT, LARGE_GAP = 0.9, 0.15, 0.1
UNVERIFIED = "valid only for a random sample"

Shares = Sequence[float] | Mapping[str, float]


def forecast(
    subject: Subject,
    *,
    target: str | None = None,
    class_shares: Shares | None = None,
    second_opinion: str | Path | Subject | None = None,
    labels: str | Path | None = None,
) -> Forecast:
    """The target's error, with a range. The arguments are the flags of `edm-theory forecast`.

    A partly labelled target's labels are used. If every image has one, they fill the oracle fields
    and nothing else.
    """
    result = quiet_forecast(subject, target, class_shares, second_opinion, labels)
    for caution in result.cautions:
        warn(caution)
    return result


def quiet_forecast(
    subject: Subject,
    target: str | None = None,
    class_shares: Shares | None = None,
    second_opinion: str | Path | Subject | None = None,
    labels: str | Path | None = None,
) -> Forecast:
    target = subject.pick_target(target)
    if subject.is_open_set(target):
        raise UnavailableError(
            f"{subject.name} is open-set: {target} holds classes that the model lacks, and the "
            "forecasts assume that it holds none. Use a closed-set run and target."
        )
    validation, rows = subject.held_out(), subject.rows(target)
    known = subject.labels(validation)
    counts = {"held-out source images": len(validation), f"images of {target}": len(rows)}
    for what, count in counts.items():
        if count < FEWEST_IMAGES:
            raise UnavailableError(
                f"A forecast needs at least {FEWEST_IMAGES} {what}, not {count}. Add images."
            )
    shares = None if class_shares is None else in_class_order(class_shares, subject.classes)
    given = given_labels(subject, target, labels)
    judge = None if second_opinion is None else open_judge(subject, second_opinion)
    if judge and judge.adapted_on and given.sample:
        raise InputError(
            f"{judge.name} was trained on labelled target images, so with labels it would void "
            "the guarantee. Give a second opinion that saw only the sources."
        )
    logits = subject.column("logits", rows)
    sample, settled = (
        {int(rows.searchsorted(row)): label for row, label in own.items()}
        for own in (given.sample, given.settled)
    )
    result = forecast_error(
        subject.column("logits", validation),
        known,
        logits,
        shares,
        judge=(judge.logits(validation), judge.logits(rows)) if judge else None,
        sample=sample,
        settled=settled,
    )
    names = subject.classes or [*result.classes]
    result = replace(
        result, target=target, classes=dict(zip(names, result.classes.values(), strict=True))
    )
    if judge and result.second_opinion:
        result = replace(result, second_opinion=replace(result.second_opinion, name=judge.name))
    if sample and not given.picked and result.labels < result.images:
        result = replace(result, range_kind=UNVERIFIED)
    result = replace(result, cautions=[*given.cautions, *cautions(result, counts)])
    truth = subject.label[rows]
    return result if (truth < 0).any() else with_oracle(result, logits.argmax(axis=1), truth)


def with_oracle(result: Forecast, predicted: np.ndarray, truth: np.ndarray) -> Forecast:
    right, count = predicted == truth, len(result.classes)
    images, hits = (np.bincount(own, minlength=count) for own in (truth, truth[right]))
    return replace(
        result,
        true_error_oracle=float(np.mean(~right)),
        share_mismatch_oracle=float(np.abs(images / len(truth) - result.class_shares).sum() / 2),
        classes={
            name: replace(own, images_oracle=int(images[at]), right_oracle=int(hits[at]))
            for at, (name, own) in enumerate(result.classes.items())
        },
    )


def cautions(result: Forecast, counts: Mapping[str, int]) -> Iterator[str]:
    if result.range_kind == UNVERIFIED:
        yield (
            f"`edm-theory label` did not pick these {counted(result.labels, 'label')}. Unless they "
            "are a random sample, the forecast may be biased and its range guarantees nothing."
        )
    if result.labels:
        return
    if (opinion := result.second_opinion) and opinion.trust < TRUSTED:
        yield (
            f"The second opinion is not clearly the stronger on the sources: it gets "
            f"{opinion.validation_error:.1%} wrong, and the model {result.validation_error:.1%}. "
            f"So it has only {opinion.trust:.0%} of the say."
        )
    yield from (
        f"With only {count} {what}, chance alone can move a forecast by ten points or more."
        for what, count in counts.items()
        if count < ENOUGH_IMAGES
    )
    if opinion and opinion.trust >= TRUSTED:
        return
    yield from share_cautions(result)
    # Without a mistake the best temperature is zero, wherever on the flat loss the search stopped.
    if not result.validation_error or np.isclose(result.temperature, TEMPERATURES, rtol=0.01).any():
        yield (
            f"The best temperature lies at a limit of its range, {TEMPERATURES[0]:g} to "
            f"{TEMPERATURES[1]:g}, so the forecasts are not calibrated. The held-out source "
            "images may be all read correctly or no better than chance, or the logits badly scaled."
        )


def share_cautions(result: Forecast) -> Iterator[str]:
    if result.basis == "class shares":
        return
    shares = np.array([own.source_share for own in result.classes.values()])
    by_chance = np.sqrt(shares * (1 - shares) / result.images).sum() / 2
    if (shift := result.share_shift or 0) > LARGE_SHIFT + by_chance:
        yield (
            f"The class shares seem to have moved, by {shift:.0%} of the images. Either they "
            "really have, or the model piles strange images into a few classes: confidence alone "
            "cannot tell. If you know the shares, give them to `forecast --class-shares`."
        )
    if result.balanced_error and result.balanced_error > result.validation_error + LARGE_GAP:
        yield (
            f"The sources' rare classes are read badly: with equal shares, the validation error "
            f"would be {result.balanced_error:.0%}. If those classes are common in the target, "
            "the model will not notice, and the error may be that high."
        )


def in_class_order(shares: Shares, classes: Sequence[str]) -> Sequence[float]:
    if isinstance(shares, Mapping):
        if strangers := shares.keys() - set(classes):
            raise unknown("class", min(strangers), classes)
        if missing := [name for name in classes if name not in shares]:
            raise InputError(
                f"--class-shares leaves out {len(missing)} of the {len(classes)} classes. Name "
                f"every one, as in {missing[0]}=0 for a class that the target lacks."
            )
        shares = [shares[name] for name in classes]
    if len(shares) != len(classes) or not (min(shares) >= 0 and 0 < sum(shares) < np.inf):
        raise InputError(
            f"--class-shares needs {len(classes)} numbers, none negative and not all zero, in the "
            f"order {', '.join(classes[:12])}{', …' if len(classes) > 12 else ''}; "
            "or NAME=SHARE pairs."
        )
    return shares


FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}
MOST_AT_RISK, MOST_CLASSES = 3, 12


def accuracy_range(result: Forecast) -> str:
    """Rounded outward, so that a guarantee stays one."""
    low, high = (100 * (1 - (end or 0)) for end in (result.high, result.low))
    return f"{math.floor(low + 1e-9)}–{math.ceil(high - 1e-9)}%"


def expectation(result: Forecast) -> str:
    sure = "certified at 95%" if result.range_kind == "certified" else "likely"
    return (
        f"Expect about {1 - result.predicted_error:.0%} accuracy on {result.target} "
        f"({sure}: {accuracy_range(result)})."
    )


def forecast_sentences(result: Forecast) -> Iterator[str]:
    yield expectation(result)
    truth = result.true_error_oracle
    yield f"Source validation accuracy is {1 - result.validation_error:.0%}." + (
        "" if truth is None else f" The target's own labels give {1 - truth:.1%} (oracle)."
    )
    yield evidence(result)


def evidence(result: Forecast) -> str:
    opinion = result.second_opinion
    if result.labels:
        helped = ", helped by the second opinion" * bool(opinion and opinion.trust)
        return (
            f"This rests on {counted(result.labels, 'label')}, of which the model got "
            f"{result.labels_wrong:,} wrong{helped}."
        )
    if opinion and opinion.trust >= 0.5:
        return (
            f"This rests on a second opinion, {opinion.name}, which disagrees on "
            f"{opinion.disagreement:.0%} of the images. Mistakes that both make go unseen, so the "
            "range is empirical and no guarantee."
        )
    shares = " and the class shares that you gave" * (result.basis == "class shares")
    return (
        f"This rests on the model's confidence{shares}, so the range is empirical and no guarantee."
    )


def at_risk(result: Forecast) -> dict[str, ClassForecast]:
    """The classes with any sign of trouble, the gravest first."""

    def gravity(item: tuple[str, ClassForecast]) -> tuple[bool, bool, float, float]:
        own = item[1]
        shift = abs(own.predicted_share - own.expected_share)
        return "never predicted" in own.trouble, fails_oracle(own), own.disputed_share or 0, shift

    flagged = (item for item in result.classes.items() if item[1].trouble or fails_oracle(item[1]))
    return dict(sorted(flagged, key=gravity, reverse=True))


def fails_oracle(own: ClassForecast) -> bool:
    return (own.images_oracle or 0) >= 4 and 2 * (own.right_oracle or 0) < (own.images_oracle or 0)


def trouble_words(own: ClassForecast) -> str:
    by = "in the sources" if own.disputed_share is None else "by the second opinion"
    shares = f"{own.predicted_share:.0%} of the images, against {own.expected_share:.0%} {by}"
    words = {
        "never predicted": "never predicted",
        "disputed": f"disputed on {own.disputed_share or 0:.0%} of its images",
        "weak on the sources": f"only {own.validation_accuracy or 0:.0%} right on the sources",
        "over-predicted": f"over-predicted ({shares})",
        "rarely predicted": f"rarely predicted ({shares})",
    }
    oracle = [f"{own.right_oracle} of {own.images_oracle} right (oracle)"] * fails_oracle(own)
    return "; ".join([*(words[name] for name in own.trouble), *oracle])


def at_risk_sentences(result: Forecast) -> list[str]:
    if not (risky := at_risk(result)):
        return ["No class shows a sign of trouble."]
    names = [*risky]
    lines = [f"At risk: {name}, {trouble_words(risky[name])}." for name in names[:MOST_AT_RISK]]
    return lines + [f"Also at risk: {some(names[MOST_AT_RISK:])}."] * (len(names) > MOST_AT_RISK)


def forecast_tables(result: Forecast) -> list[Table]:
    ends = f"{result.low or 0:.1%} to {result.high or 0:.1%}"
    rows = [[f"Forecast, from {result.basis}", f"{result.predicted_error:.1%}", result.kind]]
    rows += [["Its range", ends, result.range_kind]] * (result.low is not None)
    if opinion := result.second_opinion:
        rows.append([f"Disagreement with {opinion.name}", f"{opinion.disagreement:.1%}", "exact"])
    rows += [[FORECASTS[key], f"{x:.1%}", "proxy"] for key, x in result.estimates.items()]
    rows.append(["Source validation error, pooled", f"{result.validation_error:.1%}", "exact"])
    inflation = (
        "COT and COTT assume class shares, by default the sources', and can miss by far in either "
        "direction if the target's differ"
    )
    if result.true_error_oracle is not None:
        rows.append(["True error", f"{result.true_error_oracle:.1%}", "exact, oracle"])
        inflation += (
            f": here COT would give a perfect model {result.share_mismatch_oracle:.1%} (oracle)"
        )
    notes = [f"Temperature {result.temperature:.2f}, fitted on source validation. {inflation}."]
    if result.transported < result.images:
        notes.append(f"COT and COTT used a random {result.transported:,} of the images.")
    heading = f"Forecast error on {result.images:,} images of {result.target}"
    errors = Table(heading, ["Method", "Error", "Kind"], rows, notes)
    return [errors, class_table(result)] if result.classes else [errors]


def class_table(result: Forecast) -> Table:
    shown = [*(at_risk(result) | result.classes).items()][:MOST_CLASSES]
    rows = [
        [
            name,
            *(f"{x:.1%}" for x in (own.source_share, own.predicted_share, own.estimated_share)),
            ", ".join(own.trouble) or "–",
        ]
        for name, own in shown
    ]
    rest = len(result.classes) - len(shown)
    notes = [f"And {rest:,} more, which --json gives."] * bool(rest)
    columns = ["Class", "In the sources", "Predicted", "Estimated", "Trouble"]
    return Table("Shares of the classes, those at risk first", columns, rows, notes)


def plot_forecast(result: Forecast, axes: Axes) -> None:
    bars = {"Forecast": (result.predicted_error, BLUE)}
    bars |= {FORECASTS[key]: (error, SKY) for key, error in result.estimates.items()}
    bars["Source validation"] = result.validation_error, GREY
    if result.true_error_oracle is not None:
        bars["True (oracle)"] = result.true_error_oracle, INK
    plot_errors(axes, bars)
    if result.low is not None and result.high is not None:
        axes.plot([result.low, result.high], [0, 0], color=INK, marker="|", markeredgewidth=1.5)
        axes.texts[0].xy = result.high, 0  # type: ignore[attr-defined]
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.25 * result.high))
    axes.set(
        title=f"Forecast error ({result.kind})", xlabel=f"Error on {short(str(result.target))}"
    )


@theme()
def forecast_figure(result: Forecast) -> Figure:
    figure, (axes,) = panels()
    plot_forecast(result, axes)
    caption(figure, [expectation(result)])
    return figure

"""`python -m analysis.record`: reduce finished runs to their records."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import tyro

from analysis import PAPER_FIGS
from analysis.paper.probes import embed, probe
from analysis.paper.records import RunRecord, short_digest, without_paths
from edm_theory.api import Radius, Subject, bound, forecast, from_checkpoint, radius
from edm_theory.bound.show import Terms
from edm_theory.radius.style import STYLE_CURVES
from edm_train.augment import AUGMENTATIONS, Restyling
from edm_train.base.console import note, say
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError, UnavailableError
from edm_train.base.files import to_json, write_text
from edm_train.base.words import counted
from edm_train.cli.dispatch import run
from edm_train.run.result import RunResult, read_result
from edm_train.studies.results.comparison import target_of
from edm_train.studies.results.finding import finished_runs, read_record
from edm_train.studies.settings import DEFAULTS, data_name, file_name, settings_of

REPEATS = 3
"""Of the bound. Set by hand."""
DIGITS = 5
"""The significant digits that a record keeps of each measurement. Set by hand."""

Part = Literal["styles", "radius", "bound", "forecast", "probes", "embedding"]


def record_runs(
    runs: tyro.conf.Positional[Path],
    out: Path = PAPER_FIGS / "records",
    data: str | None = None,
    data_copy: str | None = None,
    device: str = "auto",
    scores_only: bool = False,
    without: tuple[Part, ...] = (),
) -> None:
    """Reduce each finished run to a record: its result, r, forecast, probes and a t-SNE.

    A run that already has its record is skipped.

    Args:
        runs: A run's folder, or a folder of runs.
        out: The folder of records.
        data: Where the runs' data has moved.
        data_copy: Which copy of the data it is, for the tables. By default its folder's name.
        device: auto, cpu, cuda or cuda:INDEX.
        scores_only: Keep only each run's result, which needs neither checkpoint nor data.
        without: Measurements to leave out, to save their time.
    """
    folders = finished_runs(runs)
    if not folders:
        raise InputError(f"No run under {runs} has finished. `edm-train results` shows why.")
    check_destination(out)
    written = 0
    for number, folder in enumerate(folders, 1):
        result = read_result(folder)
        path = out / record_name(result)
        if path.exists() and _scores(read_record(path, RunRecord)) == _scores(result):
            continue
        note(f"[{number}/{len(folders)}] Recording {folder}")
        subject = None if scores_only else from_checkpoint(folder, data=data, device=device)
        write_text(path, to_json(reduce_run(result, subject, data_copy, without)) + "\n")
        written += 1
    say(f"{out} has the records of the {counted(len(folders), 'run')} given ({written} new).")


def reduce_run(
    result: RunResult, subject: Subject | None, data_copy: str | None, without: Sequence[Part] = ()
) -> dict[str, Any]:
    config = result.config
    default_copy = (
        "built in, simulated" if config["data"] == "digits" else file_name(config["data"])
    )
    # Confusion matrices would be most of a record, and no table reads them.
    scores = {name: replace(score, confusion=None) for name, score in result.target_scores.items()}
    return {
        **vars(result),
        "target_scores": scores,
        "config": without_paths(config),
        "data": data_name(config),
        "data_copy": data_copy or default_copy,
        **{name: config[name] for name in ("preset", "method", "augment", "seed")},
        **(_measurements(result, subject, without) if subject else {}),
    }


def _measurements(result: RunResult, subject: Subject, without: Sequence[Part]) -> dict[str, Any]:
    config = result.config
    subject.name = "The run"  # Its path must not reach the record by way of a message.
    restyles = issubclass(AUGMENTATIONS.get(config["augment"], object), Restyling)
    curve = config["augment"] if restyles else "edm"
    domains = (*subject.sources, *subject.targets)
    parts: dict[Part, Callable[[], Any]] = {
        "styles": lambda: {name: subject.domain_style(name) for name in domains},
        "radius": lambda: _radius(subject, curve),
        "bound": lambda: _bound(subject, config),
        "forecast": lambda: forecast(subject),
        "probes": lambda: probe(subject),
        "embedding": lambda: embed(subject),
    }
    measured: dict[str, Any] = {}
    left_out = {}
    for name, measure in parts.items():
        try:
            if name in without:
                raise UnavailableError("It was left out to save time.")
            if len(result.targets) != 1:
                raise UnavailableError("It is measured on runs with exactly one target.")
            measured[name] = _rounded(measure())
        except UnavailableError as error:
            left_out[name] = str(error)
    return measured | {"left_out": left_out}


def record_name(result: RunResult) -> Path:
    config = result.config
    # Settings added after the run was made must not rename its record.
    added = DEFAULTS.keys() - config.keys()
    settings = {name: value for name, value in settings_of(result).items() if name not in added}
    parts = (
        f"{data_name(config)}-{config['setting']}-{config['preset']}",
        target_of(result),
        f"{config['method']}-{config['augment']}-seed{config['seed']}-" + short_digest(settings),
    )
    return Path(*(re.sub(r"[^\w+-]", "_", part) for part in parts)).with_suffix(".json")


def _radius(subject: Subject, curve: str) -> Radius:
    in_style = radius(subject, space="style", curves=[*STYLE_CURVES, curve])
    return replace(in_style, settings={}, plane=None)  # The settings hold the run's path.


def _bound(subject: Subject, config: dict[str, Any]) -> dict[str, Terms]:
    if (config["method"], config["augment"], config["seed"]) != ("erm", "none", 0):
        raise UnavailableError("It costs more than the rest, so only plain ERM at seed 0 has it.")
    return bound(subject, repeats=REPEATS).versions


def _scores(result: RunResult) -> tuple[Any, ...]:
    """Enough to tell whether a record was made of this very run."""
    losses = {name: score.loss for name, score in result.target_scores.items()}
    return result.val_accuracy, losses


def _rounded(value: Any) -> Any:
    """As plain JSON values, with every float in it rounded to `DIGITS`."""
    return json.loads(to_json(value), parse_float=lambda text: float(f"{float(text):.{DIGITS}g}"))


def main(argv: Sequence[str] | None = None) -> None:
    run(record_runs, "python -m analysis.record", argv)


if __name__ == "__main__":
    main()

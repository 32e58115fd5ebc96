"""`edm-train predict`."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.console import say
from edm_train.destination import check_output
from edm_train.errors import InputError
from edm_train.files import write_text
from edm_train.inference.predict import Prediction, predict
from edm_train.text import csv_text


def command(
    paths: list[Path],
    /,
    ckpt: Path,
    threshold: float | None = None,
    out: Path | None = None,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Class names for new images. Needs no training data.

    Args:
        paths: Image files, or folders to search for them.
        ckpt: A run folder or a checkpoint file.
        threshold: Answer "unknown" below this confidence. An open-set run brings its own.
        out: Also write the predictions to this CSV file.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print the predictions as JSON.
    """
    if out:
        check_output(out)
    predictions = predict(ckpt, paths, threshold, device)
    if out:
        columns = [field.name for field in fields(Prediction)]
        write_text(out, csv_text(columns, map(astuple, predictions)))
    if json:
        print_json({"predictions": predictions})
    else:
        for answer in predictions:
            if not answer.error:
                say(f"{answer.path}  {answer.label}  {answer.confidence:.3f}")
    if errors := [answer.error for answer in predictions if answer.error]:
        raise InputError("\n".join(errors))


def main(argv: Sequence[str]) -> None:
    run(command, "edm-train predict", argv)

"""`edm-train evaluate`."""

from pathlib import Path

from edm_train.base.console import print_frame, say
from edm_train.cli.dispatch import print_json
from edm_train.config.messages import with_flags


def command(
    ckpt: Path,
    data: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Accuracy per domain and class, on images that the model was not trained on.

    Args:
        ckpt: A run folder or a checkpoint file.
        data: Where the run's data has moved, or other data with the same class names.
        pixel_range: The values of black and white in 16-bit or float files, if not the run's.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print the scores as JSON, with every domain, class and confusion.
    """
    from edm_train.run.evaluate import evaluate

    scores = evaluate(ckpt, data, device, pixel_range)
    if json:
        return print_json(scores)
    say(with_flags(scores))
    for title, table in scores.tables().items():
        print_frame(table, "\n" + with_flags(title, ["json"]))

"""`edm-train export`."""

from pathlib import Path

from edm_train.base.console import say
from edm_train.cli.dispatch import print_json
from edm_train.config.messages import with_flags


def command(
    ckpt: Path,
    out: Path,
    check: Path | None = None,
    int8: bool = False,
    pixel_range: tuple[float, float] | None = None,
    site: str | None = None,
    json: bool = False,
) -> None:
    """Write a model as one ONNX file, and count how often it agrees with `predict`.

    It takes `images`, whole pictures as float32 RGB from 0 to 1 in N×3×H×W, and gives `logits`.
    Its metadata holds the class names, and its description the Python that reads an image file.

    Args:
        ckpt: A run folder or a checkpoint file.
        out: The file to write, such as model.onnx.
        check: A folder of images to compare on. By default, 100 of the run's own.
        int8: Round a transformer's weights to 8 bits: faster, but some answers change.
        pixel_range: The values of black and white in 16-bit or float files, if not the run's.
        site: Whose referral threshold to include, if the run is certified for several sites.
        json: Print what was written as JSON.
    """
    from edm_train.run.export import export

    result = export(ckpt, out, check, int8, pixel_range, site)
    if json:
        print_json(result)
    else:
        say(with_flags(result, ["check"]))

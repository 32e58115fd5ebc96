"""`edm-train export`."""

from collections.abc import Sequence
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.console import say


def command(ckpt: Path, out: Path, json: bool = False) -> None:
    """Write a model as one ONNX file, checked against torch with onnxruntime.

    It takes `images`, float32 RGB from 0 to 1 as N×3×H×W, resizes and normalises them as
    `predict` does, and gives `logits`. Its metadata holds the class names.

    Args:
        ckpt: A run folder or a checkpoint file.
        out: The file to write, such as model.onnx.
        json: Print what was written as JSON.
    """
    from edm_train.inference.export import export  # Seconds to import, which --help does without.

    result = export(ckpt, out)
    if json:
        print_json(result)
        return
    say(
        f"Wrote {result.path} ({result.size_bytes / 1e6:,.1f} MB). Its logits match torch's to "
        f"{result.max_difference:.1e}.\n"
        "  Input `images`: float32 RGB from 0 to 1, N×3×H×W of any size, which it resizes to "
        f"{result.image_size} px\n"
        f"  Output `logits`: N×{len(result.classes)}, in the order of `classes` in its metadata"
    )
    if result.threshold is not None:
        say(f"  Below a softmax probability of {result.threshold:.3f} (`threshold`), say unknown")


def main(argv: Sequence[str]) -> None:
    run(command, "edm-train export", argv)

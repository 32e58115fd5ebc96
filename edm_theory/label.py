"""`edm-theory label`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from edm_theory.flags import record
from edm_theory.site.labels import check_unused, image_files, pick_images, sheet_of, write_sheet
from edm_train.commands.dispatch import print_json, run
from edm_train.console import say, warn
from edm_train.data.spelling import counted
from edm_train.features.runs import from_checkpoint


def command(
    ckpt: Path,
    target: str | None = None,
    data: str | None = None,
    count: int = 50,
    out: Path = Path("to-label.csv"),
    seed: int = 0,
    json: bool = False,
) -> None:
    """Pick target images at random for you to label, so that `forecast --labels` can certify.

    Args:
        ckpt: A run folder or a checkpoint file.
        target: One of the run's targets, or a new folder of images.
        data: Where the run's data has moved.
        count: How many images. Four times as many halve the range.
        out: The table to fill in. Its contact sheet goes beside it, ending in .html.
        seed: Which random sample, from 0 to 99.
        json: Print the result as JSON.
    """
    check_unused(out)
    subject = from_checkpoint(ckpt, data=data, target=target, device="cpu")
    files, name = image_files(subject), subject.pick_target(None)
    images = [files[row] for row in pick_images(subject, count, seed=seed)]
    if len(images) < count:
        warn(f"{name} has only {counted(len(images), 'image')} to label, so all are listed.")
    write_sheet(images, subject.classes, out)
    if json:
        found = {"target": name, "count": len(images), "table": out, "sheet": sheet_of(out)}
        return print_json(record(found))
    flags = {"--ckpt": ckpt, "--target": target, "--data": data, "--labels": out}
    words = [str(word) for pair in flags.items() if pair[1] is not None for word in pair]
    say(f"Picked {counted(len(images), 'image')} of {name} at random.")
    say(f"Look at them in {sheet_of(out)}, and fill in the column 'label' of {out}. Then run:")
    say(f"  edm-theory forecast {shlex.join(words)}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory label", argv)


if __name__ == "__main__":
    main()

"""`edm-theory adapt`."""

import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from edm_theory.cli.flags import Source, command_line
from edm_train.base.console import note, say
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import run


def command(
    ckpt: Path,
    out: Path,
    target: str | None = None,
    data: str | None = None,
    device: str = "auto",
    port: int = 0,
    browser: bool = True,
) -> None:
    """Label in the browser: teach the model, check it, and download the statement.

    Args:
        ckpt: The run to start from.
        out: The folder for the taught run and your labels. The same command resumes.
        target: One of the run's targets, or a new folder of images.
        data: Where the run's data has moved.
        device: auto, cpu, cuda or cuda:INDEX.
        port: The port to listen on, at 127.0.0.1. By default, any that is free.
        browser: Open the page. Otherwise its link is only printed.
    """
    from filelock import FileLock, Timeout

    from edm_theory.site.job import Job
    from edm_theory.site.server import serving

    check_destination(out)
    job = Job(ckpt, out, target=target, data=data, device=device)
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(job.folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another `edm-theory adapt` is using {out}. Use its link.") from error
    # Other users can read a browser's command line, so the link goes through a private file.
    private = NamedTemporaryFile("w", prefix="edm-", suffix=".html")  # noqa: SIM115
    with lock, private, serving(job, port) as link, suppress(KeyboardInterrupt):
        print(f"Label at {link}", flush=True)
        used = urlsplit(link).port
        note(f"From another machine, first run there: ssh -L {used}:127.0.0.1:{used} THIS-MACHINE")
        note("Every answer is saved at once. Ctrl-C stops, and the same command resumes.")
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            print(f'<meta http-equiv="refresh" content="0; url={link}">', file=private, flush=True)
            address = Path(private.name).as_uri()
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while True:
            job.work()
    say(f"Stopped. Your labels are in {job.folder}.")
    if job.shown.get("issued"):
        say("Next, classify new images:")
        say(command_line("edm-train predict", Source(ckpt=out), "FOLDER", "--out", "classes.csv"))


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory adapt", argv)

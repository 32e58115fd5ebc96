"""`edm-theory adapt`."""

import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from edm_theory.cli.flags import Source, command_line
from edm_train.base.console import note, say
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import run

REDIRECT_SECONDS = 60
"""How long the file that opens the page is kept, for a browser that starts slowly. Set by hand."""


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
    with lock, serving(job, port) as link, ExitStack() as opened, suppress(KeyboardInterrupt):
        print(f"Label at {link}", flush=True)
        used_port = urlsplit(link).port
        tunnel = f"ssh -L {used_port}:127.0.0.1:{used_port} THIS-MACHINE"
        note(f"From another machine, first run there: {tunnel}")
        note("Every answer is saved at once. Ctrl-C stops, and the same command resumes.")
        if browser and _has_display():
            opened.callback(_open_privately(link).unlink, missing_ok=True)
        while True:
            job.work()
    say(f"Stopped. Your labels are in {job.folder}.")
    if job.state().get("downloads"):
        say("Next, classify new images:")
        say(command_line("edm-train predict", Source(ckpt=out), "FOLDER", "--out", "classes.csv"))


def _has_display() -> bool:
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def _open_privately(link: str) -> Path:
    """Open the link through a file that only this user can read, and return that file.

    The link holds the token, and other users can read a browser's command line. A browser that is
    installed as a snap can read only the home folder, and no hidden file there.
    """
    folder = Path.home() if os.access(Path.home(), os.W_OK) else None
    with NamedTemporaryFile("w", prefix="edm-", suffix=".html", dir=folder, delete=False) as file:
        print(f'<meta http-equiv="refresh" content="0; url={link}">', file=file)
    path = Path(file.name)
    threading.Thread(target=webbrowser.open, args=[path.as_uri()], daemon=True).start()
    removal = threading.Timer(REDIRECT_SECONDS, path.unlink, kwargs={"missing_ok": True})
    removal.daemon = True
    removal.start()
    return path


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory adapt", argv)

"""What a job writes into its folder, and takes back: the run, the statement and the ONNX file.

Whether the files hold is never remembered. It is read from the site's certificate each time.
"""

import shutil
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any, Literal

from edm_theory.site.certificate import Certificate, certify
from edm_theory.site.job.answers import LabelFile
from edm_theory.site.job.record import RecordFile
from edm_theory.site.job.site import Site
from edm_theory.site.sample.stored import stored_certificates
from edm_train.base.errors import RunError
from edm_train.base.files import atomic
from edm_train.data.labels import CANNOT_TELL, NONE_OF_THESE
from edm_train.run import referral
from edm_train.run.checkpoint import BEST
from edm_train.run.model import Model
from edm_train.run.referral import SiteCertificate, Withdrawal, weights_hash
from edm_train.training.trainer import fit

LABELS = "labels"
EARLIER = "earlier"
STATEMENT = "statement.html"
MODEL = "model.onnx"
HANDED_OUT = STATEMENT, "statement.json", MODEL


def write_run(start: Model, file: LabelFile, out: Path, where: Mapping[str, Any]) -> None:
    """The run to be checked: the taught model, or a copy of the first if nothing was taught."""
    given = set(file.answers.values()) - {file.words[CANNOT_TELL]}
    if not start.task.target_labels:  # By itself, it would teach the model to refer every image.
        given -= {file.words[NONE_OF_THESE]}
    if given:
        added = [name for name in file.classes if name in given and name not in start.classes]
        # Only the head learns, as on the page, and from the images that could be shown.
        settings = {"frozen": True, "skip_unreadable": True, "new_classes": added or None, **where}
        fit(from_run=start.path, labels=[file.path], out=out, **settings)
        return
    left_out = shutil.ignore_patterns(LABELS, EARLIER, "result.json", *HANDED_OUT)
    shutil.copytree(start.folder, out, ignore=left_out, dirs_exist_ok=True)
    # This file marks a run as finished, so it is copied last.
    with atomic(out / "result.json") as result:
        shutil.copy(start.folder / "result.json", result)


def retire_run(out: Path, site: str) -> None:
    """Withdraw what the run promised, and move it to `earlier/N` to make room for the next."""
    take_back(out)
    if (out / BEST).exists():
        withdraw(out, site, "taught_again")
    entries = [path for path in out.glob("[!.]*") if path.name not in (LABELS, EARLIER)]
    if not entries:
        return
    folders = (out / EARLIER / str(number) for number in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir(parents=True)
    for path in entries:
        path.rename(folder / path.name)


def certificate_of(site: Site) -> SiteCertificate:
    return stored_certificates(site.subject).get(site.name, SiteCertificate(site.name))


def record_check(site: Site, labels: Path, accuracy: float | None) -> SiteCertificate:
    """Add the check to the site's certificate, without handing out a statement."""
    with _scratch(site) as scratch:
        _certify(site, labels, accuracy, scratch)
    return certificate_of(site)


def issue(site: Site, labels: Path, record: RecordFile) -> None:
    """Write both files or neither. Without a promise, there is only a statement that says so."""
    out = site.subject.origin.folder
    model = site.subject.origin.model
    assert model is not None
    accuracy = record.now.accuracy
    take_back(out)
    if not record_check(site, labels, accuracy).checks[-1].passed:
        _certify(site, labels, accuracy)
        return
    try:
        with _scratch(site) as scratch:
            exported = model.export(scratch / MODEL, site=site.name)
            record.update(onnx=exported.sha256)
            # Once more, so that the statement gives the ONNX file's hash.
            if exported.sha256 not in _certify(site, labels, accuracy).exports:
                raise RunError("Another command changed the promise meanwhile. Write them again.")
            exported.path.replace(out / MODEL)
    except BaseException:
        take_back(out)
        raise


def downloads(
    site: Site,
    stored: SiteCertificate,
    sample: str,
    labels: Mapping[str, str],
    accuracy: float | None,
) -> tuple[str, ...]:
    """The files that were written from just these labels, and that still hold."""
    out = site.subject.origin.folder
    if not (stored.checks and (out / STATEMENT).exists()):
        return ()
    check = stored.checks[-1]
    statement = (out / STATEMENT).read_bytes()
    kept = out / f"{check.files}.html"
    is_latest = kept.exists() and kept.read_bytes() == statement
    if not is_latest or (check.sample, check.labels, check.accuracy) != (sample, labels, accuracy):
        return ()
    if not check.passed:
        return (STATEMENT,)
    if not (stored.promise and (out / MODEL).exists()):
        return ()
    return (STATEMENT, MODEL) if weights_hash(out / MODEL).encode() in statement else ()


def drop_outdated_model(site: Site, stored: SiteCertificate, ours: str | None) -> None:
    """Delete the job's ONNX file once `certify` has replaced or withdrawn its promise."""
    path = site.subject.origin.folder / MODEL
    is_promised = stored.promise is not None and ours in stored.exports
    if ours and not is_promised and path.exists() and weights_hash(path) == ours:
        path.unlink()


def stamps(site: Site) -> Hashable:
    """Changes whenever the certificate or one of the files does."""
    found = {}
    for name in referral.FILE, STATEMENT, MODEL:
        with suppress(FileNotFoundError):
            status = (site.subject.origin.folder / name).stat()
            found[name] = status.st_ino, status.st_mtime_ns, status.st_size
    return tuple(found.items())


def take_back(out: Path) -> None:
    """The run's `certificates` still keeps a copy of every statement."""
    for name in HANDED_OUT:
        (out / name).unlink(missing_ok=True)


def rests_on(stored: SiteCertificate, images: Collection[str]) -> bool:
    """Whether a promise stands that may rest on one of these images' labels."""
    if not (stored.promise and images):
        return False
    if stored.promised_by is None:  # Version 0.2 kept no labels.
        return True
    return any(image in stored.checks[stored.promised_by].labels for image in images)


def withdraw(out: Path, site: str, reason: Literal["labels_changed", "taught_again"]) -> None:
    weights = weights_hash(out / BEST)
    with referral.locked(out):
        certificates = referral.read_certificates(out, weights)
        if site in certificates and certificates[site].promise:
            withdrawal = Withdrawal(date.today().isoformat(), reason)
            certificates[site] = replace(certificates[site], withdrawal=withdrawal)
            referral.write_certificates(out, weights, certificates)


def _certify(
    site: Site, labels: Path, accuracy: float | None, out: Path | None = None
) -> Certificate:
    return certify(site.subject, labels, accuracy=accuracy, site=site.name, out=out)


@contextmanager
def _scratch(site: Site) -> Iterator[Path]:
    """It has one name, so that what a killed job left in it goes the next time."""
    folder = site.subject.origin.folder / ".writing"
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)

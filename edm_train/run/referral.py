"""A run's certificates, one for each site: `referral.json`, beside its weights.

That file is only ever replaced whole, and under a lock. The baselines and statements that it names
are written before it, under new names. So a reader sees a certificate entirely as it was before a
check, or entirely as it is after.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError, unknown, warn
from edm_train.base.files import read_json, write_json
from edm_train.base.precision import Precision
from edm_train.base.words import some

FILE = "referral.json"
FORMAT_VERSION = 2
ALARM_STATUS = 3
"""The exit status for drift or a withdrawn promise. 1 and 2 mean failed work and bad input."""


@dataclass(frozen=True)
class Referral:
    """A promise, and the threshold that keeps it. It holds for one set of weights, at one site."""

    threshold: float
    """An image is accepted if its calibrated confidence is at least this."""
    accuracy: float
    """The share of accepted images that are right is at least this."""
    accepted_share: float
    site: str
    date: str
    precisions: tuple[Precision, ...] = ("float32",)
    """Those that the labels were checked in. The model answers in no other."""

    def accepts(self, confidence: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """An image without a confidence, or one that is called unknown, is always referred."""
        return (confidence >= self.threshold) & ~unknown


@dataclass(frozen=True)
class Check:
    """One call of `certify`."""

    date: str
    sample: str
    """The id of the random sample."""
    labels: dict[str, str]
    """The labeller's answers in the order of the sample, by each image's identity."""
    accuracy: float | None
    """What was asked for."""
    attempt: int
    """Which attempt at a promise the sample was. Later ones need more evidence."""
    passed: bool
    files: str
    """In the run's folder, its statement is this name with .html, and its labels with .csv."""


@dataclass(frozen=True)
class Withdrawal:
    date: str
    reason: Literal["contradicted", "labels_changed", "taught_again"]
    by: str | None = None
    """The folder that contradicted it, as long as nobody has said which site that is."""


@dataclass(frozen=True)
class SiteCertificate:
    """All that is certified of one model at one site, and what it rests on."""

    site: str
    referral: Referral | None = None
    """The latest promise. It stays here when it is withdrawn."""
    promised_by: int | None = None
    """The place in `checks` of the one that made it. None if version 0.2 did."""
    withdrawal: Withdrawal | None = None
    contradicted_by: int | None = None
    """The latest check that contradicted a promise. Older labels can make no new one."""
    baseline: str | None = None
    """The file, in the run's folder, that `monitor` compares new images with."""
    missed_classes: tuple[str, ...] = ()
    """Those that the model mostly missed in the check that set the baseline."""
    exports: tuple[str, ...] = ()
    """The SHA-256 of each ONNX file that was written with this promise's threshold."""
    checks: tuple[Check, ...] = ()
    is_named: bool = False
    """Whether a user has given it as `site`, and so said that it is one."""

    @property
    def promise(self) -> Referral | None:
        """The promise that stands, if one does."""
        return None if self.withdrawal else self.referral


Certificates = dict[str, SiteCertificate]
"""By site."""


def weights_hash(checkpoint: Path) -> str:
    """What `sha256sum` prints for the file, which holds all that decides an answer."""
    with checkpoint.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait to be the only one who reads the folder's certificates in order to change them."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".certify.lock"):
        yield


def write_certificates(
    folder: Path, model: str, certificates: Mapping[str, SiteCertificate]
) -> None:
    """`model` is the hash of the weights."""
    record = {"format_version": FORMAT_VERSION, "model": model, "sites": [*certificates.values()]}
    write_json(folder / FILE, record)


def read_certificates(folder: Path, model: str) -> Certificates:
    """Empty unless the weights with this very hash were checked."""
    path = folder / FILE
    record: dict[str, Any] = {"format_version": 1, "model": model}
    if path.exists():
        record = read_json(path, FORMAT_VERSION)
    if record.get("model") != model:
        warn(f"{path} is for other weights, so it is not used. Certify this model.")
        return {}
    try:
        sites = record["sites"] if record["format_version"] > 1 else _from_format_1(path, record)
        certificates = TypeAdapter(list[SiteCertificate]).validate_python(sites)
    except (ValidationError, KeyError) as error:
        raise InputError(f"{path} is damaged. Restore it, or remove it and certify.") from error
    return {certificate.site: certificate for certificate in certificates}


def _from_format_1(path: Path, record: dict[str, Any]) -> list[dict[str, Any]]:
    """Format 1 held one threshold at most, and the last check of any site wrote `site.npz`."""
    sites = {}
    if path.exists():
        sites[record["site"]] = {"site": record["site"], "referral": record}
    baseline = path.with_name("site.npz")
    if baseline.exists():
        try:
            with baseline.open("rb") as file, np.load(file) as stored:
                site = str(stored["name"]).removesuffix(" as it was certified")
                is_for_these_weights = stored["model"] == record["model"]
        except Exception as error:  # numpy's and zipfile's errors share no base class.
            raise InputError(f"{baseline} is damaged ({error}). Restore it from a copy.") from error
        if is_for_these_weights:
            sites.setdefault(site, {"site": site})["baseline"] = baseline.name
    return list(sites.values())


def certificates_of(checkpoint: Path) -> Certificates:
    folder = checkpoint.parent
    if not any((folder / name).exists() for name in (FILE, "config.json")):
        warn(
            f"{checkpoint} lies outside its run's folder, so it has no certificate and no image is "
            f"referred. If it was certified, put that run's {FILE} beside it."
        )
    return read_certificates(folder, weights_hash(checkpoint))


def pick_site(
    certificates: Certificates, site: str | None, images: object = None
) -> SiteCertificate | None:
    """The one for `site`, or else the only one, or the one that the folder `images` is named as."""
    if site is not None:
        if not certificates:
            raise InputError(f"The run has no certificate, for {site} or another. Drop `site`.")
        if site not in certificates:
            raise unknown("certified site", site, certificates)
        return certificates[site]
    if len(certificates) <= 1:
        return next(iter(certificates.values()), None)
    if isinstance(images, str | Path) and Path(images).name in certificates:
        return certificates[Path(images).name]
    raise InputError(f"The run is certified for {some(certificates)}. Pick one with `site`.")


def promising(
    checkpoint: Path, site: str | None = None, images: object = None
) -> SiteCertificate | None:
    """The certificate whose promise applies, even if that was withdrawn."""
    every = certificates_of(checkpoint)
    if site is None and not any(each.referral for each in every.values()):
        return None
    # A folder that was only checked may be of any site, so it is no reason to ask which.
    sites = {name: each for name, each in every.items() if each.referral or each.is_named}
    picked = pick_site(every if site else sites, site, images)
    if picked and not picked.referral:
        warn(f"Nothing is promised for {picked.site}, so no threshold refers its images.")
        return None
    return picked


def withdrawal_notice(certificate: SiteCertificate) -> str:
    assert certificate.referral and certificate.withdrawal
    why = {
        "contradicted": "a later check contradicted it",
        "labels_changed": "the labels that it rested on were changed",
        "taught_again": "its model was replaced by one that is taught more",
    }
    notice = (
        f"The promise of {100 * certificate.referral.accuracy:g}% for {certificate.site} was "
        f"withdrawn on {certificate.withdrawal.date}, since {why[certificate.withdrawal.reason]}."
    )
    if folder := certificate.withdrawal.by:
        notice += (
            f" That check was of {folder}. If that is another site, certify it again with its own "
            "name as `site`, which restores this promise."
        )
    return notice

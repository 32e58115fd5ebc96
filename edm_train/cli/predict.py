"""`edm-train predict`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from edm_train.base.console import note, say
from edm_train.base.destination import check_output
from edm_train.base.errors import InputError
from edm_train.base.files import write_text
from edm_train.cli.dispatch import print_json

if TYPE_CHECKING:
    from pandas import DataFrame

    from edm_train.run.referral import Referral

MOST_NAMED = 8
"""Classes in the summary, and unreadable files in the error. Set by hand."""


def command(
    paths: list[Path],
    /,
    ckpt: Path,
    threshold: float | None = None,
    out: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    site: str | None = None,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Class names for new images. A certified model also refers the doubtful ones to a person.

    It exits with 3 if the site's promise was withdrawn.

    Args:
        paths: Image files, or folders or zips to search for them.
        ckpt: A run folder or a checkpoint file.
        threshold: Answer "unknown" below this confidence, in place of an open-set run's own rule.
        out: Write a row for each file to this CSV file, and print only a summary.
        pixel_range: The values of black and white in 16-bit or float files, if not the run's.
        site: Which certified site the images are from, if the run has several.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print the predictions as JSON.
    """
    if out:
        check_output(out)
    from edm_train.base.text import csv_text
    from edm_train.run.model import load_checkpoint
    from edm_train.run.predict import predict
    from edm_train.run.referral import ALARM_STATUS, promising

    model = load_checkpoint(ckpt, device)
    answers = predict(model, paths, threshold, pixel_range=pixel_range, site=site)
    cells = answers.astype(object).where(answers.notna(), None)
    certificate = None
    refers = "referred" in answers
    if refers:
        certificate = promising(model.path, site, paths[0] if len(paths) == 1 else None)
    referral = certificate.referral if certificate else None
    is_withdrawn = bool(certificate and certificate.withdrawal)
    if out:
        write_text(out, csv_text(list(cells), cells.to_numpy()))
    if json:
        count = {"referred": answers["referred"].sum(), "withdrawn": is_withdrawn} if refers else {}
        print_json({"predictions": cells.to_dict("records")} | count)
    elif out:
        say(f"Wrote {out}: {_summary(answers)}.")
    else:
        for row in answers[answers["error"].isna()].itertuples():
            mark = "  referred" if refers and row.referred else ""
            say(f"{row.path}  {row.label}  {row.confidence:.3f}{mark}")
    # If the rows went to standard output, the rest goes to standard error, to keep pipes clean.
    tell = say if out and not json else note
    if is_withdrawn:
        tell("The promise was withdrawn, so every image is referred to a person.")
    elif referral:
        tell(_referrals(answers, referral))
    elif refers:
        tell(f"Referred to a person: {answers['referred'].sum():,}. No accuracy is promised.")
    if (referral or out) and len(paths) == 1 and paths[0].is_dir():
        words = ["edm-theory", "monitor", "--ckpt", str(ckpt), "--target", str(paths[0])]
        words += ["--site", site] if site else []
        tell(f"Next, check that these images have not drifted:\n  {shlex.join(words)}")
    if errors := answers["error"].dropna().tolist():
        more = len(errors) - MOST_NAMED
        if (out or json) and more > 0:
            errors[MOST_NAMED:] = [f"And {more:,} more, each named in its row."]
        if not is_withdrawn:
            raise InputError("\n".join(errors))
        note("\n".join(errors))
    if is_withdrawn:
        sys.exit(ALARM_STATUS)


def _summary(answers: "DataFrame") -> str:
    counts = answers["label"].value_counts()
    parts = [f"{count:,} {label}" for label, count in counts.head(MOST_NAMED).items()]
    rest = {"others": counts.iloc[MOST_NAMED:].sum(), "unreadable": answers["error"].count()}
    return ", ".join(parts + [f"{count:,} {what}" for what, count in rest.items() if count])


def _referrals(answers: "DataFrame", referral: "Referral") -> str:
    referred = answers["referred"]
    return (
        f"Referred to a person: {referred.sum():,} of {len(referred):,} ({referred.mean():.0%}), "
        f"against {1 - referral.accepted_share:.0%} when certified on {referral.date}.\n"
        f"On images like those of {referral.site}, the accepted ones are at least "
        f"{100 * referral.accuracy:g}% right."
    )

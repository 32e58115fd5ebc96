"""`edm-theory demo`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_theory.cli.flags import tell
from edm_theory.cli.radius import write_radius
from edm_theory.common.results import record
from edm_train.cli.dispatch import print_json, run

if TYPE_CHECKING:
    from edm_train.features.subject import Subject

TARGET = "faded"

# The numbers of the story were all set by hand.
TEACHING_LABELS = 60
CHECKING_LABELS = 80
ACCURACY_TO_CERTIFY = 0.8
SLANT = -0.3
"""The shear that makes the new site's digits lean over."""
PAPER_COLOR = 215, 205, 220
"""Fills the corners that the shear leaves empty."""

# The folders of images that the demo lays out.
SITE = "site"
LATER = "next-month"
BLURRED = "out-of-focus"


def command(out: Path = Path("runs/demo"), device: str = "auto", json: bool = False) -> None:
    """Train a tiny network on the built-in digits, analyse it, and take it live. Works offline.

    Args:
        out: The run folder, which also gets the radius's figure, the report and the new site.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print every result as JSON.
    """
    from edm_theory.api import from_checkpoint, radius, write_report
    from edm_train import fit

    def show(heading: str, *results: object) -> None:
        if json:
            return
        lines = [line for result in results for line in str(result).splitlines()]
        tell("\n  ".join([heading, *lines]) + "\n")

    show("The digits are real handwriting, but their four domains are simulated.")
    model = fit("digits", target=TARGET, preset="demo", augment="edm", device=device, out=out)
    show(f"1. Train with EDM on three domains, and not on {TARGET} (edm-train fit)", model)
    subject = from_checkpoint(model)
    curves = radius(subject)
    write_radius(curves, subject, out)
    show("2. Do synthetic domains reach the target? (edm-theory radius)", curves)
    report = write_report(subject, out / "report.html")
    show("3. How well will it do there? (edm-theory report)", *report.analyses[0].answer())
    live = go_live(subject, out / "live", show)
    if json:
        return print_json(record(report) | record(live))
    tell(f"Open the statement: {live['certificate'].statement}\nOpen the report: {report.path}")


def go_live(subject: Subject, folder: Path, show: Callable[..., None]) -> dict[str, Any]:
    """Teach, certify, refer and monitor at a new site. Returns those results, by their JSON key."""
    from edm_theory.site.certificate import certify
    from edm_theory.site.monitor import monitor
    from edm_theory.site.picking import label
    from edm_train import fit

    true_classes = lay_out(subject, folder)
    site = folder / SITE

    def true_labels(paths: Iterable[str]) -> list[str]:
        return [true_classes[Path(path).name] for path in paths]

    def label_file(model: Any, count: int, purpose: Any) -> Path:
        table = label(model, count, purpose=purpose, target=site)
        table["label"] = true_labels(table["path"])
        file = folder / f"{purpose}.csv"
        table.to_csv(file, index=False)
        return file

    show(
        f"Now go live at a harder site, where the {TARGET} digits lean over: {site}.",
        "No person labels anything here: the digits' own labels play the labeller.",
    )
    taught = label_file(subject, TEACHING_LABELS, "training")
    model = fit(
        from_run=subject.origin.folder, target=site, labels=taught, frozen=True, out=folder / "run"
    )
    show("4. Teach (edm-theory label --for training; edm-train fit --from)", model.teaching)

    checked = label_file(model, CHECKING_LABELS, "checking")
    certificate = certify(model, checked, accuracy=ACCURACY_TO_CERTIFY)
    show("5. Certify (edm-theory label; edm-theory certify --accuracy)", certificate)

    answers = model.predict(folder / LATER)
    is_right = answers["label"] == true_labels(answers["path"])
    accepted = is_right[~answers["referred"]] if "referred" in answers else is_right
    show(
        "6. Refer, on images that came later (edm-train predict)",
        f"Of {len(answers)} new images, {len(answers) - len(accepted)} are referred to a person. "
        f"By their own labels, {accepted.sum()} of the others are right ({accepted.mean():.0%}).",
    )

    checks = [monitor(model, folder / batch) for batch in (LATER, BLURRED)]
    show("7. Monitor those images, and then blurred copies (edm-theory monitor)", *checks)
    return {"teaching": model.teaching, "certificate": certificate, "monitor": checks}


def lay_out(subject: Subject, folder: Path) -> dict[str, str]:
    """Write the target as flat folders of slanted images, and return each file's true class."""
    import numpy as np
    from PIL import Image, ImageFilter

    def save(picture: Image.Image, batch: str, name: str) -> None:
        (folder / batch).mkdir(parents=True, exist_ok=True)
        picture.save(folder / batch / name)

    assert subject.origin.pictures
    true_classes = {}
    rows = np.random.default_rng(0).permutation(subject.rows(TARGET))
    for index, row in enumerate(rows):
        name = f"{index:03}.png"
        true_classes[name] = subject.classes[subject.label[row]]
        upright = subject.origin.pictures.original(row)
        shear = 1, SLANT, -SLANT * upright.height / 2, 0, 1, 0
        slanted = upright.transform(
            upright.size, Image.Transform.AFFINE, shear, fillcolor=PAPER_COLOR
        )
        # Two images in three are the site's. The third comes later, once sharp and once blurred.
        if index % 3:
            save(slanted, SITE, name)
        else:
            save(slanted, LATER, name)
            save(slanted.filter(ImageFilter.BLUR), BLURRED, name)
    return true_classes


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory demo", argv)

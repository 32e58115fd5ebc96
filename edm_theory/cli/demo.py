"""`edm-theory demo`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_theory.cli.flags import tell, write
from edm_theory.common.results import record
from edm_train.cli.dispatch import print_json, run

if TYPE_CHECKING:
    from edm_train.features.subject import Subject

TARGET = "faded"
TEACHING, CHECKING, ACCURACY = 60, 80, 0.8
SLANT, PAPER = -0.3, (215, 205, 220)
BATCHES = "next-month", "out-of-focus"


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
        if not json:
            tell("\n  ".join([heading, *"\n".join(map(str, results)).splitlines()]) + "\n")

    show("The digits are real handwriting, but their four domains are simulated.")
    model = fit("digits", target=TARGET, preset="demo", augment="edm", device=device, out=out)
    show(f"1. Train with EDM on three domains, and not on {TARGET} (edm-train fit)", model)
    subject = from_checkpoint(model)
    write(curves := radius(subject), out, "radius")
    show("2. Do synthetic domains reach the target? (edm-theory radius)", curves)
    report = write_report(subject, out / "report.html")
    show("3. How well will it do there? (edm-theory report)", *report.analyses[0].answer())
    loop = go_live(subject, out / "live", show)
    if json:
        return print_json(record(report) | record(loop))
    tell(f"Open the statement: {loop['certificate'].statement}\nOpen the report: {report.path}")


def go_live(subject: Subject, folder: Path, show: Callable[..., None]) -> dict[str, Any]:
    from edm_theory.site.certificate import certify
    from edm_theory.site.monitor import monitor
    from edm_theory.site.picking import label
    from edm_train import fit

    truth, site = lay_out(subject, folder), folder / "site"

    def labelled(model: Any, count: int, purpose: Any) -> Path:
        table = label(model, count, purpose=purpose, target=site)
        table["label"] = [truth[Path(path).name] for path in table["path"]]
        table.to_csv(file := folder / f"{purpose}.csv", index=False)
        return file

    show(
        f"Now go live at a harder site, where the {TARGET} digits lean over: {site}.",
        "No person labels anything here: the digits' own labels play the labeller.",
    )
    lesson = labelled(subject, TEACHING, "training")

    model = fit(
        from_run=subject.origin.folder, target=site, labels=lesson, frozen=True, out=folder / "run"
    )
    show("4. Teach (edm-theory label --for training; edm-train fit --from)", model.teaching)
    certificate = certify(model, labelled(model, CHECKING, "checking"), accuracy=ACCURACY)
    show("5. Certify (edm-theory label; edm-theory certify --accuracy)", certificate)
    answers = model.predict(folder / BATCHES[0])
    is_right = answers["label"] == [truth[Path(path).name] for path in answers["path"]]
    accepted = is_right[~answers["referred"]] if "referred" in answers else is_right
    show(
        "6. Refer, on images that came later (edm-train predict)",
        f"Of {len(answers)} new images, {len(answers) - len(accepted)} are referred to a person. "
        f"By their own labels, {accepted.sum()} of the others are right ({accepted.mean():.0%}).",
    )
    checks = [monitor(model, folder / name) for name in BATCHES]
    show("7. Monitor those images, and then blurred copies (edm-theory monitor)", *checks)
    return {"teaching": model.teaching, "certificate": certificate, "monitor": checks}


def lay_out(subject: Subject, folder: Path) -> dict[str, str]:
    """Write the target as flat folders of slanted images, and return each file's true class."""
    import numpy as np
    from PIL import Image, ImageFilter

    assert subject.origin.pictures
    truth = {}
    for place, row in enumerate(np.random.default_rng(0).permutation(subject.rows(TARGET))):
        picture, name = subject.origin.pictures.original(row), f"{place:03}.png"
        shear = 1, SLANT, -SLANT * picture.height / 2, 0, 1, 0
        picture = picture.transform(picture.size, Image.Transform.AFFINE, shear, fillcolor=PAPER)
        truth[name] = subject.classes[subject.label[row]]
        later = dict(zip(BATCHES, (picture, picture.filter(ImageFilter.BLUR)), strict=True))
        for batch, own in ({"site": picture} if place % 3 else later).items():
            (folder / batch).mkdir(parents=True, exist_ok=True)
            own.save(folder / batch / name)
    return truth


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory demo", argv)

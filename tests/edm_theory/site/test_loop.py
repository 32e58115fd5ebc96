"""Teach, check, certify and refer on images, by pasting each command that the last one names."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from edm_theory.site.preview import HeadPreview
from edm_theory.site.sample import checked
from edm_train import fit, from_checkpoint, load_checkpoint
from edm_train.__main__ import main as edm_train
from edm_train.networks.extraction import Extractor
from edm_train.run.referral import promising

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def first(tmp_path, monkeypatch, write_stripes, quick):
    """A barely trained run, and a flat folder whose files' names tell their classes."""
    monkeypatch.chdir(tmp_path)
    write_stripes(Path("new"), ["site"], images=60)
    Path("my site").mkdir()
    for image in Path("new").rglob("*.png"):
        shutil.move(image, "my site")
    fit(quick.replace(target="my site", steps=1, lr=1e-6), "first")
    return "--ckpt", "first"


def fill_in(table):
    header, *rows = csv.reader(Path(table).read_text().splitlines())
    assert all(Path(path).is_absolute() and Path(path).exists() for path, _ in rows)
    answers = [(path, Path(path).stem.rstrip("0123456789")) for path, _ in rows]
    with Path(table).open("w", newline="") as file:
        csv.writer(file).writerows([header, *answers])
    return {path for path, _ in rows}


def next_command(printed):
    return shlex.split(printed.splitlines()[-1])[1:]


def test_the_whole_loop(edm_theory, refusal, first):
    printed = edm_theory("label", *first, "--for", "training", "--out", "teach.csv")
    assert Path("teach.html").read_text().count("<img") == 20
    assert "no labels yet" in refusal("certify", *first, "--labels", "teach.csv")
    taught = fill_in("teach.csv")
    assert "would be lost" in refusal("label", *first, "--out", "teach.csv")
    assert "random sample" in refusal("certify", *first, "--labels", "teach.csv")
    edm_train(next_command(printed))
    subject = from_checkpoint("first-2")
    solved = subject.head.weight.ravel()
    foreseen = HeadPreview(subject, {}).head().weight.ravel()
    assert np.corrcoef(solved, foreseen)[0, 1] > 0.999
    assert "random sample" in refusal("certify", "--ckpt", "first-2", "--labels", "teach.csv")

    edm_theory("label", "--ckpt", "first-2", "--for", "training", "--count", 50, "--out", "2.csv")
    printed = edm_theory("label", "--ckpt", "first-2", "--count", 20, "--out", "check.csv")
    assert not fill_in("check.csv") & (taught | fill_in("2.csv"))
    printed = edm_theory(*next_command(printed))
    assert promising(Path("first-2/best.safetensors")) is None
    # How many more labels would do is an estimate, and the sample's order varies with the weights.
    for table in ("check-2.csv", "check-3.csv", "check-4.csv"):
        certify = next_command(edm_theory(*next_command(printed)))
        fill_in(table)
        printed = edm_theory(*certify)
        if promising(Path("first-2/best.safetensors")):
            break
    found = edm_theory(*certify, "--json")
    assert found["labels"] > 20 and found["accepted_low"] == 0.9
    assert found["model_hash"] in Path("first-2/statement.html").read_text()

    answers = load_checkpoint("first-2").predict("my site")
    unseen = answers[[str(Path(path).resolve()) not in taught for path in answers.path]]
    assert 1 - unseen.referred.mean() == pytest.approx(found["accepted_share"], abs=0.01)


def test_a_file_that_version_0_1_drew_is_still_a_random_sample(tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    for index in range(60):
        pixels = bytes((index * 7 + at * at * (index + 3)) % 256 for at in range(48))
        (site / f"{index}.ppm").write_bytes(b"P6 4 4 255 " + pixels)
    subject = from_checkpoint(
        FIXTURES / "format-2/finished", data=FIXTURES / "format-1/data", target=site
    )
    sample = checked(subject, "site", FIXTURES / "labels-1/to-label.csv")
    assert (sample.certified, len(sample.rows)) == (True, 15)


def test_labelling_and_certifying_pass_no_source_image(edm_theory, first, monkeypatch):
    monkeypatch.setenv("EDM_CACHE", str(Path("empty cache").resolve()))
    sizes = []
    encode = Extractor.__call__

    def counting(self, images):
        sizes.append(len(images))
        return encode(self, images)

    monkeypatch.setattr(Extractor, "__call__", counting)
    edm_theory("label", *first, "--count", 20, "--out", "check.csv")
    assert not sizes
    fill_in("check.csv")
    edm_theory("certify", *first, "--labels", "check.csv")
    edm_theory("label", *first, "--for", "training", "--out", "teach.csv")
    assert 150 < sum(sizes) <= 180  # The site's images, each at most once.

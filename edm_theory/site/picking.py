"""Images to label: those that teach most, or a random sample to check the model on."""

import base64
import io
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jinja2
import numpy as np
import pandas as pd
from PIL.Image import Image
from scipy.special import softmax

from edm_theory.site.sample import (
    LabelFiles,
    checked,
    class_names,
    is_reserved,
    names_of,
    own_answers,
    random_order,
)
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError, unknown, warn
from edm_train.base.files import write_text
from edm_train.base.text import csv_text
from edm_train.base.words import counted
from edm_train.data.labels import BLANK, COLUMNS, read_labels
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.networks.head import Head
from edm_train.networks.head_problem import HeadProblem

if TYPE_CHECKING:
    from edm_train.run.model import Model

COUNTS = {"checking": 50, "training": 20}
MOST_CLUSTERED = 3000
SHORTLIST = 3
"""After the first round, this many doubtful images are considered for each that is picked."""
THUMBNAIL_SIDE = 384
BLANK_ROW = r'("([^"]|"")*"|[^,]*),'
MARK = '<meta name="generator" content="edm-theory label">'
PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("edm_theory"), autoescape=True, trim_blocks=True
)


def label(
    subject: "Model | Subject",
    count: int | None = None,
    *,
    purpose: Literal["checking", "training"] = "checking",
    target: str | Path | None = None,
    labels: LabelFiles | None = None,
    out: str | Path | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Pick images of the target to label: a table of `path`, and an empty `label`.

    For "checking" they are a random sample, for `certify`; for "training", those that teach most.
    It goes on from the files `labels`, if any. `out` gets the table, beside a contact sheet.
    """
    if purpose not in COUNTS:
        raise unknown("purpose", purpose, COUNTS)
    if (count := COUNTS[purpose] if count is None else count) < 1:
        raise InputError("Give a `count` of 1 or more.")
    if out is not None:
        _check_unused(Path(out))
    subject = as_subject(subject, target, on_demand=True)
    site = subject.pick_target(target)
    rows = unlabelled(subject, site, seed)
    if labels and purpose == "checking":
        rows = _continued(subject, site, labels, rows)
    elif labels:
        given = read_labels(labels, names_of(subject).tolist(), class_names(subject)).answers
        rows = rows[[given.get(row, BLANK) == BLANK for row in rows.tolist()]]
    if not len(rows):
        raise InputError(f"Every image of {site} is labelled already. Add images to it.")
    if len(rows) < count:
        warn(f"{site} has only {counted(len(rows), 'image')} to label, so all are listed.")
    if purpose == "training":
        taught = subject.label[subject.use == "taught"]
        rows = teaching_order(subject, rows, subject.logits_of(rows), taught, count, seed)
    rows = rows[:count]
    if out is not None:
        _write(subject, rows, Path(out))
    return pd.DataFrame({"path": [place_of(subject, row) for row in rows], "label": ""})


def unlabelled(subject: Subject, site: str, seed: int = 0) -> np.ndarray:
    """The site's rows that have no label of their own, in this model's random order."""
    rows, order = subject.rows(site), random_order(subject, site, seed)
    return order[np.isin(order, rows[own_answers(subject, rows) == BLANK])]


def _continued(subject: Subject, site: str, labels: LabelFiles, fresh: np.ndarray) -> np.ndarray:
    """The rest of the sample that `labels` begin, whichever model or seed it was drawn for."""
    if (sample := checked(subject, site, labels)) is None:
        return fresh
    if sample.following is None:
        raise InputError(
            "These labels do not begin a random sample that this model can be checked on. "
            "Drop `labels` to start one."
        )
    return sample.following


def teaching_order(
    subject: Subject,
    rows: np.ndarray,
    logits: np.ndarray,
    taught: np.ndarray,
    count: int,
    seed: int = 0,
) -> np.ndarray:
    """`rows`, led by the `count` that teach most, with those kept for checking last."""
    is_kept = is_reserved(subject, rows)
    free = rows[~is_kept]
    has_features = subject.features is not None or subject.origin.passes is not None
    points = subject.features_of(free) if has_features and len(free) else logits[~is_kept]
    best = most_instructive(points, logits[~is_kept], taught, count, seed)
    return np.concatenate([free[best], np.delete(free, best), rows[is_kept]])


def most_instructive(
    features: np.ndarray, logits: np.ndarray, taught: np.ndarray, count: int, seed: int = 0
) -> np.ndarray:
    """The images nearest to `count` k-means centres, those of the largest clusters first.

    With no labels yet, the whole site is clustered. Once `taught` holds some, only the images
    in most doubt are, and doubt counts for more where an image may be of a class with few labels.
    """
    from sklearn.cluster import KMeans

    if len(features) <= count:
        return np.arange(len(features))
    candidates = np.random.default_rng(seed).permutation(len(features))[:MOST_CLUSTERED]
    if len(taught):
        chances = softmax(logits, axis=1)
        second, first = np.sort(chances, axis=1)[:, -2:].T
        rarity = chances @ (1 / (1 + np.bincount(taught, minlength=chances.shape[1])))
        candidates = np.argsort((first - second - 1) * np.sqrt(rarity))[: SHORTLIST * count]
    clusters = KMeans(min(count, len(candidates)), n_init=4, random_state=seed)
    distance, picked = clusters.fit_transform(features[candidates]), []
    for cluster in np.argsort(-np.bincount(clusters.labels_, minlength=distance.shape[1])):
        picked.append(distance[:, cluster].argmin())
        distance[picked[-1]] = np.inf
    return candidates[picked]


class Lesson:
    """The head that `fit` would solve with `answers` added, on about `most` source rows."""

    def __init__(self, subject: Subject, answers: dict[int, int], most: int | None = None) -> None:
        problem = subject.head_problem(np.flatnonzero(subject.has_use("train", "taught")), answers)
        self.problem = problem.with_sources_sampled(most) if most else problem
        self.answers = len(answers)
        """They are the problem's last rows."""

    @property
    def taught_labels(self) -> np.ndarray:
        return self.problem.labels[self.problem.is_taught]

    def head(self, count: int | None = None) -> Head:
        """After the first `count` answers, or all."""
        return self._after(self.answers if count is None else count).solve()

    def accuracy(self, count: int) -> float:
        """On all the answers, by cross-validation, after learning from the first `count`."""
        return float(self._after(count).taught_right()[-self.answers :].mean())

    def _after(self, count: int) -> HeadProblem:
        rows = len(self.problem.labels)
        is_learnt = np.arange(rows) < rows - self.answers + count
        return replace(self.problem, counts=self.problem.counts * is_learnt)


def place_of(subject: Subject, row: int) -> str:
    """Absolute for a file on disk, and otherwise its name in the archive or table."""
    name, data = str(names_of(subject)[row]), Path(subject.origin.data or "")
    places = (folder / name for folder in (data, data.parent, Path()))
    return next(map(os.path.abspath, filter(os.path.isfile, places)), name)


def as_jpeg(picture: Image, largest_side: int) -> bytes:
    picture.thumbnail((largest_side, largest_side))
    picture.save(buffer := io.BytesIO(), "jpeg", quality=95, subsampling=0)
    return buffer.getvalue()


def _write(subject: Subject, rows: np.ndarray, table: Path) -> None:
    paths, page = [place_of(subject, row) for row in rows], None
    if subject.origin.pictures is not None:
        # From the originals, since the model's view may be too small or cropped for a person.
        jpegs = (as_jpeg(subject.origin.pictures.original(row), THUMBNAIL_SIDE) for row in rows)
        pictures = [
            (Path(path).name, base64.b64encode(jpeg).decode())
            for path, jpeg in zip(paths, jpegs, strict=True)
        ]
        page = PAGES.get_template("sheet.html").render(
            mark=MARK, table=table.name, classes=subject.classes, pictures=pictures
        )
    _check_unused(table)  # Someone may have saved it while the images were read.
    if page:
        write_text(table.with_suffix(".html"), page)
    write_text(table, csv_text(COLUMNS, [(path, "") for path in paths]))


def _check_unused(table: Path) -> None:
    """Only a table that nobody has written in, and a contact sheet, may be replaced."""
    if table.suffix.lower() != ".csv":
        raise InputError(f"{table} does not end in .csv. Give an `out` such as to-label.csv.")
    sheet = table.with_suffix(".html")
    check_destination(table.parent, table.name, sheet.name)
    if table.exists() and not _is_blank(table.read_text("utf-8-sig", errors="replace")):
        raise InputError(
            f"{table} holds labels or other work, which would be lost. Change `out`. To go on "
            "from those labels, give that file as `labels`."
        )
    if sheet.exists() and MARK.encode() not in sheet.read_bytes():
        raise InputError(f"{sheet} exists and is no contact sheet. Change `out`.")


def _is_blank(text: str) -> bool:
    header, *rows = text.splitlines() or [",".join(COLUMNS)]
    return header == ",".join(COLUMNS) and all(re.fullmatch(BLANK_ROW, row) for row in rows)

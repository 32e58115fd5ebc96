"""A small site, and `adapt` jobs on it."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from edm_theory.site.job import Job
from edm_theory.site.server import serving
from edm_train import fit
from edm_train.run.export import trace
from edm_train.run.referral import certificates_of, weights_hash

CLASSES = {"across": "<i>across", "checked": "checked", "down": "down"}


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, write_stripes, quick):
    """A run, and beside it a flat folder whose files' names tell their classes."""
    root = tmp_path_factory.mktemp("adapt")
    data = write_stripes(root / "data", ["dawn", "dusk"])
    for folder in [*data.glob("*/across")]:
        folder.rename(folder.with_name(CLASSES["across"]))
    (root / "site").mkdir()
    for image in [*write_stripes(root / "new", ["site"], images=70).rglob("*.png")]:
        image.rename(root / "site" / f"<b>{image.name}")
    (root / "site" / "broken.png").write_bytes(b"no image")
    fit(quick.replace(data=data, target=(), steps=30, eval_every=30), root / "first")
    return root / "first"


@pytest.fixture(scope="session")
def graphs():
    return {}


@pytest.fixture
def desk(first_run, tmp_path, monkeypatch, graphs):
    """Tracing takes seconds, so each set of weights is traced only once."""

    def traced_once(model, int8):
        key = b"".join(weight.numpy().tobytes() for weight in model.weights.values())
        if key not in graphs:
            graphs[key] = trace(model, int8).SerializeToString()
        return onnx.load_from_string(graphs[key])

    monkeypatch.setattr("edm_train.run.export.trace", traced_once)
    return Desk(first_run, first_run.with_name("site"), tmp_path / "out")


# One thread for all tests, since torch 2.11 crashes in an export once an earlier one's thread ends.
WORKER = ThreadPoolExecutor(1)


class Desk:
    """Drives a job as a labeller would, and reads what it leaves on disk."""

    def __init__(self, run, site, out):
        self.run, self.site, self.out = run, site, out

    def own_site(self, count=None):
        """A copy that the test may change."""
        site = self.out.with_name("site")
        site.mkdir()
        for image in sorted(self.site.glob("<b>*"), key=lambda path: path.name[::-1])[:count]:
            shutil.copy(image, site)
        self.site = site

    def open(self):
        """As after a restart."""
        self.job = Job(self.run, self.out, target=str(self.site))
        return self.settle()

    def settle(self):
        state = self.job.state()
        while not self.job.tasks.empty():
            self.job.work()
            state = self.job.state()
        return state

    def do(self, action, *arguments):
        getattr(self.job, action)(*arguments)
        return self.settle()

    @staticmethod
    def truth(name):
        return CLASSES[name.removeprefix("<b>").removesuffix(".png").rstrip("0123456789")]

    def wrong(self, name):
        return "down" if self.truth(name) == "checked" else "checked"

    def answer(self, count, label_of=None):
        for _ in range(count):
            image = self.settle()["next"][0]
            label = (label_of or self.truth)(image["name"])
            self.job.answer(self.job.phase, {image["id"]: label})
        return self.settle()

    def undo(self, count=1):
        for _ in range(count):
            self.job.undo(self.job.phase, self.settle()["last"]["id"])
        return self.settle()

    def check(self, accuracy):
        self.do("fix")
        return self.do("begin", accuracy)

    def certified(self):
        """Untaught, with both files written for 80%."""
        self.open()
        self.answer(self.check(0.8)["goal"])
        return self.do("issue")

    def labels(self, name):
        file = self.out / "labels" / name
        if not file.exists():
            return []
        with file.open(newline="") as lines:
            return [(Path(row["path"]).name, row["label"]) for row in csv.DictReader(lines)]

    def promise(self):
        certificate = certificates_of(self.out / "best.safetensors").get("site")
        return certificate and certificate.promise

    def require_agreement(self):
        """The state that the page draws, the label files, the statement and the ONNX file."""
        state = self.job.state()
        file = "training.csv" if state["phase"] == "teach" else "check.csv"
        assert len(self.labels(file)) == state.get("count", 0)
        written = [name for name in ("statement.html", "model.onnx") if (self.out / name).exists()]
        assert written == list(state.get("downloads", ()))
        if not written:
            return
        statement = json.loads((self.out / "statement.json").read_text())
        assert (statement["labels"], statement["right"]) == (
            state["count"],
            state["progress"]["right"],
        )
        text = (self.out / "statement.html").read_text()
        assert state["result"]["headline"] in text
        assert ("model.onnx" in written) == (statement["threshold"] is not None)
        if "model.onnx" in written:
            properties = onnx.load(self.out / "model.onnx").metadata_props
            about = {each.key: json.loads(each.value) for each in properties}
            assert about["referral_threshold"] == statement["threshold"] == self.promise().threshold
            assert about["model"] == weights_hash(self.out / "best.safetensors")
            assert weights_hash(self.out / "model.onnx") in text

    @contextmanager
    def serving(self):
        """The job at work behind its link, as `adapt` runs it."""
        flags = SimpleNamespace(is_over=False)

        def work():
            while not flags.is_over:
                self.job.work()

        working = WORKER.submit(work)
        with ExitStack() as stack:
            stack.callback(working.result)
            stack.callback(self.job.tasks.put, lambda: setattr(flags, "is_over", True))
            yield stack.enter_context(serving(self.job))

"""A certified run, its sample's labels and an unfinished `adapt` job, as version 0.2 wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from edm_theory.api import certify, from_checkpoint, monitor
from edm_theory.site.job import Job
from edm_train import predict
from edm_train.run.referral import certificates_of

FIXTURES = Path(__file__).parents[2] / "fixtures"
RUN = Path("site-3/certified")
DATA = "site-3/data"


@pytest.fixture(autouse=True)
def among_copies(tmp_path, monkeypatch):
    """The run names its encoder's weights by a relative path."""
    for name in "site-3", "format-3/finished":
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def test_a_certified_run_keeps_its_threshold_its_baseline_and_its_history():
    assert predict(RUN, f"{DATA}/noon")["referred"].tolist() == [False] * 36
    result = monitor(RUN, f"{DATA}/noon")
    assert (result.reference, result.drift) == ("noon as it was certified", False)
    assert [batch.drift for batch in result.history] == [True, False]


def test_its_labels_give_the_same_certificate():
    stored = json.loads((RUN / "statement.json").read_text())
    found = certify(from_checkpoint(RUN, data=DATA), "site-3/check.csv", accuracy=0.7)
    for name in "labels", "right", "low", "high", "threshold", "accepted_share":
        assert getattr(found, name) == pytest.approx(stored[name])


def test_checking_it_again_keeps_the_released_promise_and_baseline():
    found = certify(from_checkpoint(RUN, data=DATA), "site-3/check.csv", accuracy=0.95)
    assert (found.threshold, found.standing.accuracy) == (None, 0.7)
    assert [batch.drift for batch in monitor(RUN, f"{DATA}/noon").history] == [True, False]


def test_a_stored_sample_and_certificate_of_version_0_3_open():
    shutil.copytree(FIXTURES / "site-4", RUN, dirs_exist_ok=True)
    (stored,) = certificates_of(RUN / "best.safetensors").values()
    assert (stored.promise.accuracy, len(stored.checks[0].labels)) == (0.75, 18)
    assert not monitor(RUN, f"{DATA}/noon").drift
    found = certify(from_checkpoint(RUN, data=DATA), RUN / f"{stored.checks[0].files}.csv")
    assert (found.scope, found.attempt, found.threshold) == (
        "accepted",
        1,
        stored.promise.threshold,
    )


def test_an_unfinished_job_resumes_with_its_answers():
    job = Job(RUN, Path("site-3/job"), data=DATA)
    job.work()
    state = job.state()
    assert (state["phase"], state["count"], state["last"]["label"]) == ("teach", 5, "down")


def test_a_job_in_its_check_resumes_with_its_answers_and_its_promise():
    shutil.copytree(RUN, "site-3/job", dirs_exist_ok=True)
    stored = json.loads((RUN / "statement.json").read_text())
    labels = Path("site-3/job/labels")
    (labels / "training.csv").unlink()
    shutil.copy("site-3/check.csv", labels)
    (labels / "job.json").write_text((labels / "job.json").read_text().replace("false", "true"))
    job = Job(RUN, labels.parent, data=DATA)
    job.work()
    state = job.state()
    assert (state["phase"], state["count"], state["accuracy"]) == ("check", stored["labels"], 0.7)
    assert state["progress"]["outcome"] == "certified"
    assert state["progress"]["range"]["low"] == pytest.approx(1 - stored["high"])

    job.undo("check", state["last"]["id"])
    assert certificates_of(Path("site-3/job/best.safetensors"))["noon"].promise is None
    assert not Path("site-3/job/statement.html").exists()


def test_a_job_of_version_0_3_resumes_its_check():
    shutil.copytree(RUN, "job", ignore=shutil.ignore_patterns("statement.*"))
    shutil.copytree(FIXTURES / "job-2", "job", dirs_exist_ok=True)
    job = Job(RUN, Path("job"), data=DATA)
    job.work()
    state = job.state()
    assert (state["phase"], state["accuracy"], state["progress"]["right"]) == ("check", 0.7, 8)
    assert job.record.now.new_classes == ("plain",)

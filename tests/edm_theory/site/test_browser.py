"""`edm-theory adapt`: its server, and the page in headless Chromium."""

import csv
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from edm_theory.site.job import Job
from edm_theory.site.server import application, serving
from edm_train import InputError, fit, load_checkpoint
from edm_train.run.referral import weights_hash

CLASSES = "<i>across", "checked", "down"
KINDS = "across", "checked", "down"


@pytest.fixture(scope="module")
def first(tmp_path_factory, write_stripes, quick):
    """A run, and beside it a flat folder whose files' names tell their classes."""
    root = tmp_path_factory.mktemp("adapt")
    data = write_stripes(root / "data", ["dawn", "dusk"])
    for folder in [*data.glob("*/across")]:
        folder.rename(folder.with_name(CLASSES[0]))
    (root / "site").mkdir()
    for image in [*write_stripes(root / "new", ["site"], images=40).rglob("*.png")]:
        image.rename(root / "site" / f"<b>{image.name}")
    (root / "site" / "broken.png").write_bytes(b"no image")
    fit(quick.replace(data=data, target=(), steps=30, eval_every=30), root / "first")
    return root / "first"


def class_of(name):
    return KINDS.index(re.fullmatch(r"<b>(\D+)\d+\.png", name)[1])


def stored(file):
    with file.open(newline="") as lines:
        return [(Path(row["path"]).name, row["label"]) for row in csv.DictReader(lines)]


def opened(first, out):
    job = Job(first, out, target=str(first.with_name("site")))
    job.work()
    return job, TestClient(application(job, "secret"), "http://127.0.0.1:1234")


def test_only_the_link_gets_in_and_only_to_this_jobs_images(first, tmp_path):
    job, client = opened(first, tmp_path)
    image = f"/image/{job.state()['next'][0]['id']}"
    for path in "/", "/state", "/page/app.js", image:
        assert client.get(f"{path}?token=secret").status_code == 200
        assert client.get(path).status_code == client.get(f"{path}?token=é").status_code == 403
    assert client.get("/?token=secret", headers={"host": "other.invalid"}).status_code == 400
    elsewhere = {"origin": "http://127.0.0.1:1235"}
    assert client.post("/fix?token=secret", json={}, headers=elsewhere).status_code == 403
    for path in "/image/0", "/image/broken.png", "/download/job.json":
        assert client.get(f"{path}?token=secret").status_code == 409
    assert client.post("/answer?token=secret", json=[1]).status_code == 400
    assert job.phase == "teach"


def test_no_answer_is_lost_or_counted_twice(first, tmp_path):
    job, client = opened(first, tmp_path)
    one, two, _ = job.state()["next"]

    def send(image, answer):
        body = {"phase": "teach", "id": image["id"], "answer": answer}
        return client.post("/answer?token=secret", json=body).status_code

    assert [send(one, 1), send(one, 1), send(one, 2), send(two, 9)] == [200, 200, 409, 409]
    aside = job.folder.rename(tmp_path / "aside")
    job.folder.touch()  # Nothing can be written now, as on a full disk.
    assert (send(two, 2), job.state()["count"], job.state()["next"][0]) == (409, 1, two)
    job.folder.unlink()
    aside.rename(job.folder)
    assert send(two, -3) == 200
    assert stored(job.file) == [(one["name"], "checked"), (two["name"], "cannot tell")]
    assert opened(first, tmp_path)[0].state()["count"] == 2


def test_without_teaching_the_model_itself_is_checked(first, tmp_path):
    job, _ = opened(first, tmp_path)
    job.fix()
    job.work()
    assert job.phase == "check"
    assert load_checkpoint(tmp_path).path.read_bytes() == load_checkpoint(first).path.read_bytes()
    for out in tmp_path, first:
        with pytest.raises(InputError, match="another `out`"):
            Job(first, out, target="elsewhere")


def answer_rightly(job, count):
    for _ in range(count):
        image = job.state()["next"][0]
        job.answer(job.phase, image["id"], class_of(image["name"]))
        while not job.tasks.empty():
            job.work()


def test_a_job_teaches_checks_and_previews_without_a_browser(first, tmp_path):
    job, _ = opened(first, tmp_path)
    answer_rightly(job, 21)
    last = job.state()["last"]["id"]
    assert [job.undo("teach", last)["count"] for _ in range(2)] == [20, 20]
    state = job.state()
    assert state["next"][0]["id"] == last and state["settled"] is not None
    assert [count for count, _ in state["curve"]] == [0, 10, 20]

    job.fix()
    while not job.tasks.empty():
        job.work()
    assert len(load_checkpoint(tmp_path).task.target_labels) == 20
    assert job.state()["range"] is None
    answer_rightly(job, 10)
    shown = job.state()["range"]
    assert shown["labels"] == 10 and shown["text"] in job.preview(0.9)["lines"][0]

    answer_rightly(job, 10)
    job.issue(0.5)
    job.work()
    assert job.state()["downloads"] == ["statement.html", "model.onnx"]
    assert weights_hash(tmp_path / "model.onnx") in (tmp_path / "statement.html").read_text()


@contextmanager
def server(first, out):
    """Yields the link, and then kills the server."""
    flags = ["--ckpt", first, "--target", first.with_name("site"), "--out", out, "--no-browser"]
    command = [sys.executable, "-m", "edm_theory", "adapt", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(180_000)
        yield page


def label_images(page, start, stop):
    for count in range(start, stop):
        expect(page.locator("#count")).to_contain_text(re.compile(f"^{count} label"))
        page.locator("#image").evaluate("image => image.decode()")
        page.keyboard.press(str(class_of(page.inner_text("#name")) + 1))
    expect(page.locator("#count")).to_contain_text(re.compile(f"^{stop} label"))


def test_among_many_classes_a_typed_name_is_never_taken_for_a_shortcut(first, tmp_path, page):
    job, _ = opened(first, tmp_path)
    site = job.site()
    site["classes"] += [{"name": f"more {index}", "examples": []} for index in range(10)]
    page.route("**/site?*", lambda route: route.fulfill(json=site))
    with serving(job) as link:
        page.goto(link)
        for count, keys in enumerate([["Escape", "c"], [*"che", "Enter"]], 1):
            expect(page.locator("#name")).to_have_text(job.state()["next"][0]["name"])
            page.locator("#image").evaluate("image => image.decode()")
            page.click("#zoom-in")
            for key in keys:
                page.keyboard.press(key)
            expect(page.locator("#count")).to_contain_text(f"{count} label")
    assert [label for _, label in stored(job.file)] == ["cannot tell", "checked"]


def test_from_the_first_label_to_the_downloads(first, tmp_path, page):
    out = tmp_path / "site"
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with server(first, out) as link:
        page.goto(link)
        label_images(page, 0, 3)
        assert CLASSES[0] in page.inner_text("#classes") and not page.locator("i, b").count()
        assert "broken.png" in page.text_content("#notices")
        fourth = page.inner_text("#name")
        page.click("#unsure")
        expect(page.locator("#last")).to_contain_text("cannot tell")
        page.keyboard.press("u")
        expect(page.locator("#name")).to_have_text(fourth)
        page.reload()
        label_images(page, 3, 12)
        expect(page.locator("#curve circle")).to_have_count(3)
    expect(page.locator("#alert")).to_be_visible()
    taught = stored(out / "labels/training.csv")
    assert len(dict(taught)) == 12
    assert all(CLASSES[class_of(name)] == label for name, label in taught)

    with server(first, out) as link:
        page.goto(link)
        label_images(page, 12, 14)
        page.click("#fix")
        page.keyboard.press("Enter")
        label_images(page, 0, 20)
        expect(page.locator("#range-text")).to_contain_text("20 labels")
        shown = page.inner_text("#range")
        page.click("#finish")
        page.fill("#accuracy", "50")
        expect(page.locator("#accepted-text")).to_contain_text("%")
        page.click("#issue")
        for name in "statement.html", "model.onnx":
            with page.expect_download() as download:
                page.click(f'[data-file="{name}"]')
            assert download.value.path().read_bytes() == (out / name).read_bytes()

    assert shown in (out / "statement.html").read_text()
    assert (
        json.loads((out / "referral.json").read_text())["sites"][0]["referral"]["accuracy"] == 0.5
    )
    assert weights_hash(out / "model.onnx") in (out / "statement.html").read_text()
    assert len(load_checkpoint(out).task.target_labels) == 14
    assert not dict(stored(out / "labels/check.csv")).keys() & dict(taught).keys()
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in requests)

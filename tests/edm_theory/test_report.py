import base64
import importlib.metadata
import json
import re
import shlex
import shutil
import socket
import subprocess
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from edm_theory.api import (
    bound,
    forecast,
    from_checkpoint,
    from_features,
    lipschitz,
    radius,
    write_report,
)
from edm_train import fit
from edm_train.base.version import VERSION

TARGET = "<img src=x onerror=alert(1)>"
SOURCE = r"$\bad{$ & <b>"
CLASS = "<script>alert($1$)"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def figures(self):
        encoded = [source.split(",")[1] for source in self.sources if "svg+xml" in source]
        return [ElementTree.fromstring(base64.b64decode(svg)) for svg in encoded]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, write_stripes, quick):
    """The report of a run whose names look like markup and formulas."""
    root = tmp_path_factory.mktemp("hostile")
    data = write_stripes(root / "data", (SOURCE, "plain", TARGET), images=15)
    for domain in data.iterdir():
        (domain / "down").rename(domain / CLASS)
    fit(quick.replace(data=data, target=TARGET), root / "run")
    return write_report(root / "run", root / "report.html", full=True, max_synthetic=1, repeats=2)


def check_names_are_text(html):
    page = Page(html)
    assert not page.tags & {"script", "b"}
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    assert all(name in page.text for name in (TARGET, SOURCE, CLASS))
    drawn = {text for figure in page.figures() for text in figure.itertext()}
    assert {TARGET, SOURCE} <= drawn


def test_names_stay_text_in_the_page_and_its_figures(hostile):
    check_names_are_text(hostile.path.read_text())


def test_the_answer_opens_the_page_and_every_part_is_there(hostile):
    (analysis,), page = hostile.analyses, Page(hostile.path.read_text())
    assert analysis.left_out == {} and len(page.figures()) == 7
    opening = page.text.partition("In detail")[0]
    assert analysis.forecast.headline() in opening and analysis.novelty() in opening
    assert "Theorem" not in opening


def test_nothing_is_called_certified_without_labels_of_the_target(hostile):
    page = Page(hostile.path.read_text())
    drawn = "".join(text for figure in page.figures() for text in figure.itertext())
    assert f"{1 - hostile.analyses[0].certificates.environment.bound:.1%}" in page.text
    assert "certified" not in (page.text + drawn).lower()


def test_a_tree_that_is_not_installed_writes_a_report(features_file, tmp_path, monkeypatch):
    installed = importlib.metadata.distribution
    monkeypatch.setattr(
        importlib.metadata, "distribution", lambda name: installed(name.replace("edm", "absent"))
    )
    write_report(from_features(features_file), tmp_path / "report.html")
    assert f"Written by EDM {VERSION}." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_answer_comes_before_the_theory(features_file, tmp_path, monkeypatch):
    def stop(answer):
        raise KeyboardInterrupt(answer)

    monkeypatch.setattr(
        "edm_theory.report.write.add_theory", lambda *_: pytest.fail("The theory came first.")
    )
    subject = from_features(features_file)
    with pytest.raises(KeyboardInterrupt, match=re.escape(forecast(subject).headline())):
        write_report(subject, tmp_path / "report.html", announce=stop)


def test_one_verdict_one_validation_figure_and_steps_that_run(
    edm_theory, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags = "--ckpt", run, "--max-synthetic", 1, "--repeats", 2, "--json"
    (found,) = edm_theory("report", *flags, "--no-images")["analyses"]
    subject = from_checkpoint(run)
    assert found["radius"]["verdict"] == radius(subject, max_synthetic=1, repeats=2).verdict
    for error in found["forecast"]["validation_error"], found["bound"]["estimate"]["source_error"]:
        assert 1 - error == pytest.approx(subject.origin.model.val_accuracy)
    assert "image/png" not in (run / "report.html").read_text()
    assert "check" in [step["code"] for step in found["next_steps"]]
    for step in found["next_steps"]:
        edm_theory(*shlex.split(step["command"])[1:])
    assert len((tmp_path / "check.csv").read_text().splitlines()) == 61


def test_a_slow_network_makes_no_new_pass_but_the_cache_is_used(hostile, tmp_path, monkeypatch):
    monkeypatch.setattr("edm_theory.report.findings.CHEAP_SECONDS", 0)
    subject = from_checkpoint(hostile.path.parent / "run")
    report = partial(write_report, subject, tmp_path / "report.html", max_synthetic=1, repeats=2)
    (cached,), (fresh,) = report().analyses, report(seed=7).analyses
    assert cached.radius.verdict == hostile.analyses[0].radius.verdict and cached.certificates
    for part in fresh.radius, fresh.ranking, fresh.certificates, fresh.lipschitz.jacobian:
        assert part is None
    assert fresh.bound.as_printed.vacuous and "radius" in fresh.left_out


def test_many_targets_get_an_overview_and_the_worst_gets_the_rest(edm_theory, sites, tmp_path):
    printed = edm_theory("report", "--features", sites(16, 30))
    assert "like the 30 held-out ones" in printed and len(printed.splitlines()) < 35
    report = write_report([from_features(sites(16, 30)) for _ in "ab"], tmp_path / "two.html")
    worst = [analysis for analysis in report.analyses if analysis.in_full]
    highest = max(analysis.forecast.high for analysis in report.analyses)
    assert [analysis.forecast.high for analysis in worst] == [highest] * 2
    assert worst[0].new_domain.delta == 0.025


def test_every_table_is_printed_whole(hostile):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.goto(hostile.path.as_uri())
        tables = page.locator("table").count()
        assert tables > 5 and not page.locator("table:visible").count()
        page.locator("summary").first.click()
        assert 0 < page.locator("table:visible").count() < tables
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins.
        assert page.locator("table:visible").count() == tables
        assert page.evaluate("document.documentElement.scrollWidth") == 680


def test_a_bunched_target_is_called_far_by_the_distance_that_shows_it_so(npz, tmp_path):
    rng = np.random.default_rng(0)
    spreads = np.repeat([1, 1, 0.05], 200)[:, None]
    features = spreads * rng.normal(size=(600, 64)) + np.repeat([0, 0.3, 0.15], 200)[:, None]
    file = npz(
        features=features,
        label=np.arange(600) % 2,
        domain=np.repeat(["a", "b", "site"], 200),
        role=np.repeat(["source", "source", "target"], 200),
    )
    report = write_report(from_features(file), tmp_path / "report.html")
    matrix = report.analyses[0].distances["features"]
    assert max(matrix.distance[2]) < matrix.distance[0][1]
    page = Page(report.path.read_text())
    assert "site is very unusual: by the energy distance" in page.text
    figure = matrix.plot()
    assert [axes.get_title("left") or axes.get_title() for axes in figure.axes] == [
        "By energy distance",
        "By exact W1",
    ]


def test_a_browser_loads_it_without_a_request_or_an_error(hostile, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")

    def load(page):
        """The document, the console's messages, and the addresses that the page asked for."""
        log = tmp_path / "network.json"
        command = [
            *(browser, "--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"),
            *("--disable-component-update", "--disable-sync", "--no-first-run"),
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(f"--user-data-dir={tmp_path / 'profile'}", f"--log-net-log={log}"),
            *("--dump-dom", page.as_uri()),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
        events = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
        # The browser's own requests have no origin, and a file's have the origin "null".
        requests = [event["url"] for event in events if event.get("initiator") == "null"]
        return done.stdout, re.findall(r":CONSOLE.*", done.stderr), requests

    document, messages, requests = load(hostile.path)
    assert (messages, requests) == ([], [])
    check_names_are_text(document)

    faulty = tmp_path / "faulty.html"
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/x.png"
        faulty.write_text(f"<img src='{address}'><script>missing()</script>")
        _, messages, requests = load(faulty)
    assert messages and requests == [address]


def test_several_models_share_one_page_and_one_count_of_checkpoints(
    edm_theory, features_file, npz, tmp_path
):
    bare = npz(features=[[0.0], [1], [2], [3]] * 2, domain=["a"] * 4 + ["b"] * 4)
    flags = "--repeats", 2, "--max-synthetic", 1, "--out", tmp_path / "both.html", "--json"
    full, little = edm_theory("report", "--features", features_file, bare, *flags)["analyses"]
    assert full["certificates"]["tail"]["compared"] == from_features(features_file).compared + 1
    assert list(little["distances"]) == ["features"] and little["forecast"] is None
    text = Page((tmp_path / "both.html").read_text()).text
    assert "side by side" in text and "has no linear head" in text


@pytest.mark.parametrize(("command", "key"), [("report", "answers"), ("tsne", "embeddings")])
def test_a_model_flag_given_twice_adds_up(edm_theory, hostile, tmp_path, command, key):
    first = hostile.path.parent / "run"
    second = shutil.copytree(first, tmp_path / "second")
    few = ("--max-synthetic", 1, "--repeats", 2) if command == "report" else ()
    flags = "--ckpt", first, "--out", tmp_path, f"--ckpt={second}", *few, "--json"
    names = list(edm_theory(command, *flags)[key])
    assert len(names) == 2 and str(first) in names[0] and str(second) in names[1]


@pytest.mark.parametrize("command", ["bound", "lipschitz"])
@pytest.mark.parametrize("flag", ["--ckpt", "--features"])
def test_a_command_for_one_model_refuses_a_second(refusal, command, flag):
    assert f"takes one model, but {flag} is given twice" in refusal(command, flag, "a", flag, "b")


def test_an_open_set_ensemble_gets_every_part(tmp_path):
    small = {"preset": "demo", "steps": 4, "eval_every": 4, "image_size": 8, "device": "cpu"}
    model = fit("digits", target="faded", method="daml", setting="open", out=tmp_path, **small)
    constants = lipschitz(model, images=2)
    theorem = bound(model, max_synthetic=0, repeats=2, images=8)
    assert theorem.as_proved.vacuous and constants.left_out == theorem.left_out == {}
    assert max(norms.largest for norms in constants.jacobian.values()) < 10**constants.network_log10
    assert write_report(model, tmp_path / "r.html", max_synthetic=1, repeats=2).analyses[0].forecast


def test_the_demo_goes_live_under_the_current_folder(edm_theory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = edm_theory("demo", "--json")
    assert found["analyses"][0]["radius"]["target"] == "faded"
    assert found["certificate"]["labels"] == 80 and found["certificate"]["accuracy"] == 0.8
    assert [check["drift"] for check in found["monitor"]] == [False, True]
    written = {path.name for path in (tmp_path / "runs/demo").rglob("*")}
    assert {"radius.png", "report.html", "statement.html"} <= written

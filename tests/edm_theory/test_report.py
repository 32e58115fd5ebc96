import base64
import json
import re
import shutil
import socket
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from edm_theory import demo
from edm_theory.api import from_checkpoint, from_features, write_report
from edm_theory.registry import ESTIMATES
from edm_train import Config, fit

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
    subjects = [from_checkpoint(root / "run")]
    return write_report(subjects, root / "report.html", max_synthetic=1, repeats=2)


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
    assert analysis.left_out == {} and len(page.figures()) == 12
    opening = page.text.partition("In detail")[0]
    assert f"Expect about {1 - analysis.forecast.predicted_error:.0%} accuracy" in opening
    assert "To this model" in opening and "--second-opinion frozen" in opening
    assert "chance alone can move a forecast" in opening and "Theorem" not in opening


def test_a_new_estimate_is_one_folder_and_one_line(edm_theory, npz, tmp_path, monkeypatch):
    (folder := tmp_path / "rows").mkdir()
    (folder / "section.py").write_text(
        "from edm_theory.reporting.parts import Part, Section\n"
        "PARTS = [Part(key='rows', heading='How many rows', compute=lambda r: len(r.subject.label),"
        " section=lambda count, _: Section(f'There are {count}.'))]"
    )
    monkeypatch.setattr("edm_theory.__path__", [*sys.modules["edm_theory"].__path__, str(tmp_path)])
    monkeypatch.setitem(ESTIMATES, "rows", "The number of rows")
    bare = npz(features=[[0.0], [1], [2], [3]] * 2, domain=["a"] * 4 + ["b"] * 4)
    (found,) = edm_theory("report", "--features", bare, "--json")["analyses"]
    assert found["others"] == {"rows": 8}
    assert "How many rows\nThere are 8." in Page((tmp_path / "report.html").read_text()).text


def test_a_browser_loads_it_without_a_request_or_an_error(hostile, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")

    def load(page):
        """The document, the console's messages, and the addresses that the page asked for."""
        log = tmp_path / "network.json"
        command = [
            *(browser, "--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"),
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
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{own.getsockname()[1]}/x.png"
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
    assert "Side by side" in text and "has no linear head" in text


def test_an_open_set_ensemble_gets_all_but_a_forecast(tmp_path, monkeypatch):
    monkeypatch.setattr("edm_theory.reporting.build.draw", lambda *panels: [])
    small = {"preset": "demo", "steps": 4, "eval_every": 4, "image_size": 8, "device": "cpu"}
    fit(Config(data="digits", target="faded", method="daml", setting="open", **small), tmp_path)
    subjects = [from_checkpoint(tmp_path)]
    (found,) = write_report(subjects, tmp_path / "r.html", max_synthetic=1, repeats=2).analyses
    assert list(found.left_out) == ["forecast"] and "open-set" in found.left_out["forecast"][0]
    assert found.bound.as_proved.vacuous and found.lipschitz.left_out == {}
    steepest = max(norms.largest for norms in found.lipschitz.jacobian.values())
    assert steepest < 10**found.lipschitz.network_log10


def test_the_demo_writes_under_the_current_folder_and_names_its_report(
    edm_theory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    brief = {"steps": 4, "eval_every": 4, "image_size": 8}
    monkeypatch.setattr(demo, "fit", lambda config, out: fit(config.replace(**brief), out))
    monkeypatch.setattr(demo, "write_report", partial(write_report, max_synthetic=1, repeats=2))
    printed = edm_theory("demo")
    assert printed.rstrip().endswith("runs/demo/report.html") and "feature space" in printed
    assert (tmp_path / "runs/demo/radius.png").exists()
    assert "target faded" in (tmp_path / "runs/demo/report.html").read_text()

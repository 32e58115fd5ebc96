import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock

from edm_train.__main__ import main
from edm_train.data.benchmarks import PACS, download_folder
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import contents, expected, parquet

ROWS = [(domain, label, "1.png") for domain in PACS.domains for label in PACS.classes]
FILE = parquet(ROWS, PACS.classes)
SHA256 = hashlib.sha256(FILE).hexdigest()
HALF = len(FILE) // 2
SHARD = next(iter(PACS.mirror["files"]))
REVISION = PACS.mirror["revision"]


class Handler(BaseHTTPRequestHandler):
    """Like the hub, it redirects to storage, which gives the server's `answers` in turn."""

    def do_HEAD(self):
        if self.server.answers[:1] == ["html"]:
            return self.do_storage()
        return self.do_GET()

    def do_GET(self):
        if self.path == "/storage":
            return self.do_storage()
        if self.path != f"/datasets/flwrlabs/pacs/resolve/{REVISION}/data/{SHARD}":
            return self.send(404, b"")
        self.server.tokens.add(self.headers.get("Authorization"))
        facts = {"X-Linked-ETag": f'"{SHA256}"', "X-Linked-Size": len(FILE)}
        storage = f"http://localhost:{self.server.server_port}/storage"
        facts |= {"X-Repo-Commit": REVISION, "Location": storage}
        return self.send(302, b"", facts)

    def do_storage(self):
        self.server.storage_tokens.add(self.headers.get("Authorization"))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        answer = self.server.answers.pop(0) if self.server.answers else "whole"
        body = {"short": FILE[:HALF], "corrupt": FILE[:99] + b"??" + FILE[101:]}.get(answer, FILE)
        if answer == "403":
            return self.send(403, b"Forbidden")
        if answer == "html":
            return self.send(200, b"<!DOCTYPE html><p>Sign in</p>")
        if answer == "long":
            return self.send(200, FILE * 2)
        if answer == "cut":
            return self.send(200, FILE[:HALF], {"Content-Length": len(FILE)})
        if answer == "no ranges" or not start:
            return self.send(200, body)
        if start >= len(body):
            return self.send(416, b"")
        span = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return self.send(206, body[start:], {"Content-Range": span})

    def send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=["pinned digest", "digest from the hub"])
def hub(request, tmp_path, monkeypatch):
    pinned = SHA256 if request.param == "pinned digest" else ""
    monkeypatch.setitem(PACS.mirror, "files", {SHARD: pinned})
    monkeypatch.setitem(PACS.mirror, "size", len(FILE))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.starts = [], []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        server.tokens, server.storage_tokens = set(), set()
        monkeypatch.setenv("HF_TOKEN", "hf_example")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1)
        monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda seconds: None)
        monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["download", *(arguments or ["pacs"])])
    assert not download_folder("pacs").exists()
    return capsys.readouterr().err


def test_download_then_use_by_name(hub, capsys):
    main(["download", "PACS", "--json"])
    printed = capsys.readouterr()
    assert PACS.terms in printed.err
    assert json.loads(printed.out)["domains"] == dict.fromkeys(PACS.domains, 7)
    assert contents(open_catalog("pacs")) == expected(ROWS)
    assert list(download_folder("pacs").parent.iterdir()) == [download_folder("pacs")]
    main(["download", "pacs"])
    assert hub.starts == [0]
    assert (hub.tokens, hub.storage_tokens) == ({"Bearer hf_example"}, {None})


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["403"], "403"),
        (["html"], "--endpoint"),
        (["corrupt"], "checksum"),
        (["long"], "should be of size"),
        (["short"], "should be of size"),
    ],
)
def test_a_bad_answer_unpacks_nothing_and_the_next_try_works(hub, capsys, answers, message):
    hub.answers += answers
    error = refusal(capsys)
    assert message in error
    assert "--data" in error
    main(["download", "pacs"])
    assert contents(open_catalog("pacs")) == expected(ROWS)


def test_a_file_that_has_arrived_is_not_fetched_again(hub, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(PACS.mirror, "files", PACS.mirror["files"] | {"second.parquet": SHA256})
        assert "second.parquet" in refusal(capsys)
    hub.answers.append("403")
    main(["download", "pacs"])
    assert contents(open_catalog("pacs")) == expected(ROWS)


@pytest.mark.parametrize("then", ["whole", "no ranges"])
def test_a_dropped_connection_is_resumed_at_once(hub, tmp_path, then):
    hub.answers += ["cut", then]
    main(["download", "pacs", "--out", str(tmp_path / "mine")])
    assert hub.starts == [0, HALF]
    assert contents(open_catalog(tmp_path / "mine")) == expected(ROWS)


def test_refusals_before_any_request(hub, tmp_path, capsys, monkeypatch):
    assert "Did you mean office_home" in refusal(capsys, "office")
    (tmp_path / "thesis.tex").touch()
    assert "is not PACS" in refusal(capsys, "pacs", "--out", str(tmp_path))
    with FileLock(download_folder("pacs").with_name(".pacs.download") / "lock"):
        assert "Another process" in refusal(capsys)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100))
    assert "Free some space" in refusal(capsys)
    assert hub.starts == []

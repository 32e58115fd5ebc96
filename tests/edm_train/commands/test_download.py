import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock

from edm_train.commands.download import main
from edm_train.data.benchmarks import DOWNLOADABLE, PACS, Shard
from edm_train.data.discover import open_catalog
from tests.edm_train.data.samples import contents, expected, parquet

ROWS = [(domain, label, "1.png") for domain in PACS.domains for label in PACS.classes]
FILE = parquet(ROWS, PACS.classes)
SHA256 = hashlib.sha256(FILE).hexdigest()
HALF = len(FILE) // 2
SHARD = PACS.mirror.shards[0].name


class Handler(BaseHTTPRequestHandler):
    """Like the hub, it redirects to storage, which gives the server's `answers` in turn."""

    def do_HEAD(self):
        if self.server.answers[:1] == ["html"]:
            return self.do_storage()
        return self.do_GET()

    def do_GET(self):
        if self.path != f"/datasets/flwrlabs/pacs/resolve/{PACS.mirror.revision}/data/{SHARD}":
            return self.do_storage()
        self.server.tokens.add(self.headers.get("Authorization"))
        facts = {"X-Linked-ETag": f'"{SHA256}"', "X-Linked-Size": len(FILE)}
        storage = f"http://localhost:{self.server.server_port}/storage"
        facts |= {"X-Repo-Commit": PACS.mirror.revision, "Location": storage}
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
        if answer == "silence":
            return None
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
    shard = Shard(SHARD, len(FILE), SHA256) if request.param == "pinned digest" else Shard(SHARD)
    mirror = replace(PACS.mirror, shards=(shard,), size=len(FILE))
    monkeypatch.setitem(DOWNLOADABLE, "pacs", replace(PACS, mirror=mirror))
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
        main(arguments or ["pacs"])
    assert not PACS.folder.exists()
    return capsys.readouterr().err


def test_download_then_use_by_name(hub, capsys):
    main(["PACS", "--json"])
    printed = capsys.readouterr()
    assert PACS.terms in printed.err
    assert json.loads(printed.out)["domains"] == dict.fromkeys(PACS.domains, 7)
    assert contents(open_catalog("pacs")) == expected(ROWS)
    assert list(PACS.folder.parent.iterdir()) == [PACS.folder]
    main(["pacs"])
    assert hub.starts == [0]
    assert (hub.tokens, hub.storage_tokens) == ({"Bearer hf_example"}, {None})


@pytest.mark.parametrize(
    ("answers", "message", "resumes_at"),
    [
        (["403"], "403", 0),
        (["html"], "web page", 0),
        (["corrupt"], "checksum", 0),
        (["long"], "should be of size", 0),
        (["short"], "should be of size", HALF),
        (["cut", *["silence"] * 5], "disconnected", HALF),
    ],
)
def test_a_bad_answer_unpacks_nothing_and_the_next_try_works(
    hub, capsys, answers, message, resumes_at
):
    hub.answers += answers
    error = refusal(capsys)
    assert message in error
    assert "--data" in error
    main(["pacs"])
    assert hub.starts[-1] == resumes_at
    assert contents(open_catalog("pacs")) == expected(ROWS)


def test_a_login_page_does_not_replace_what_has_arrived(hub, capsys):
    hub.answers += ["short", "html"]
    refusal(capsys)
    assert "web page" in refusal(capsys)
    main(["pacs"])
    assert hub.starts[-1] == HALF


@pytest.mark.parametrize("then", ["whole", "no ranges"])
def test_a_dropped_connection_is_resumed_at_once(hub, tmp_path, then):
    hub.answers += ["cut", then]
    main(["pacs", "--out", str(tmp_path / "mine")])
    assert hub.starts == [0, HALF]
    assert contents(open_catalog(tmp_path / "mine")) == expected(ROWS)


def test_refusals_before_any_request(hub, tmp_path, capsys, monkeypatch):
    assert "Did you mean office_home" in refusal(capsys, "office")
    (tmp_path / "thesis.tex").touch()
    assert "is not PACS" in refusal(capsys, "pacs", "--out", str(tmp_path))
    with FileLock(PACS.folder.with_name(".pacs.download") / "lock"):
        assert "Another process" in refusal(capsys)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100))
    assert "Free some space" in refusal(capsys)
    assert hub.starts == []

import gzip
import hashlib
import io
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import QMNIST

from edm_train.data.layouts.discover import open_catalog

WRITERS = np.repeat([7, 2100, 9], [100, 110, 99])
PIXELS = np.random.default_rng(0).integers(256, size=(len(WRITERS), 28, 28), dtype=np.uint8)


def idx(array, code):
    return gzip.compress(
        struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()
    )


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    """A small QMNIST, served from this machine."""
    labels = np.zeros((len(WRITERS), 8), ">i4")
    labels[:, 0], labels[:, 2] = np.arange(len(WRITERS)) % 10, WRITERS
    (served := tmp_path / "served").mkdir()
    resources = []
    for (url, _), content in zip(
        QMNIST.resources["train"], (idx(PIXELS, 8), idx(labels, 12)), strict=True
    ):
        (served / url.rpartition("/")[2]).write_bytes(content)
        resources.append((url, hashlib.md5(content).hexdigest()))
    monkeypatch.setitem(QMNIST.resources, "train", resources)
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_each_writer_of_a_hundred_digits_becomes_a_domain(edm_train, endpoint):
    found = edm_train("download", "writers", "--endpoint", endpoint, "--json")
    assert found["domains"] == {"w0007": 100, "w2100": 110}
    catalog = open_catalog("writers")
    assert catalog.classes == tuple("0123456789")
    assert np.array_equal(Image.open(io.BytesIO(catalog.files.read(1))), PIXELS[10])
    assert "--data writers" in edm_train("download", "writers", "--endpoint", f"{endpoint}/gone")


def test_a_damaged_or_missing_file_leaves_no_data_set(refusal, endpoint, tmp_path):
    flags = "download", "writers", "--out", tmp_path / "out", "--endpoint"
    assert "404" in refusal(*flags, f"{endpoint}/gone")
    next((tmp_path / "served").glob("*labels*")).write_bytes(b"<p>Sign in</p>")
    assert "corrupted" in refusal(*flags, endpoint)
    assert not (tmp_path / "out").exists()

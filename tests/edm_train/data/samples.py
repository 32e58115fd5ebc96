"""Small data sets in each form. Every image's pixels identify it."""

import hashlib
import io
import json
import zipfile
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

DOMAINS = ("art", "photo", "sketch")
CLASSES = ("cat", "dog", "train")
ROWS = [(domain, label, f"{n}.png") for domain in DOMAINS for label in CLASSES for n in range(3)]


@cache
def picture(*key):
    pixels = hashlib.sha384(repr(key).encode()).digest()
    encoded = io.BytesIO()
    Image.frombytes("RGB", (4, 4), pixels).save(encoded, "PNG")
    return encoded.getvalue()


def laid_out(pattern="{domain}/{label}/{name}", rows=ROWS):
    """Path → content. The first image of each class is in `val`."""
    return {
        pattern.format(domain=d, label=c, name=n, split=split_of(n)): picture(d, c, n)
        for d, c, n in rows
    }


def split_of(name):
    return "val" if name.startswith("0") else "train"


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def parquet(rows=ROWS, classes=CLASSES, domains=None):
    """As on the hub: integer labels, and with `domains` also integer domains and `image_path`."""
    columns = {
        "image": [{"bytes": picture(*row), "path": None if domains else row[2]} for row in rows],
        "label": [classes.index(label) for _, label, _ in rows],
        "domain": [domains.index(domain) if domains else domain for domain, _, _ in rows],
    }
    features = {"label": {"names": classes}}
    if domains:
        columns["image_path"] = ["/".join(row) for row in rows]
        features["domain"] = {"names": domains}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    encoded = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), encoded, row_group_size=10)
    return encoded.getvalue()


def contents(catalog):
    """Per row: domain, class and encoded image."""
    return [
        (catalog.domains[d], catalog.classes[c] if c >= 0 else None, catalog.files.read(row))
        for row, (d, c) in enumerate(zip(catalog.domain, catalog.label, strict=True))
    ]


def expected(rows=ROWS):
    return [(domain, label, picture(domain, label, name)) for domain, label, name in sorted(rows)]


def mentions(problems, *words):
    return any(all(word in problem for word in words) for problem in problems)

"""From a path or a name to a Catalog."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edm_train.data.benchmarks import BENCHMARKS
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.trees import Folder, TreeFiles
from edm_train.errors import InputError

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def open_catalog(data: str | Path) -> Catalog:
    if data == "digits":
        from edm_train.data.digits import digits_catalog

        return digits_catalog()
    root = Path(data).resolve()
    if not root.is_dir():
        raise InputError(f"{data} is not a folder. Check the path.")
    paths = [path for path in Folder(root).scan().paths(SUFFIXES) if path.count("/") == 2]
    if not paths:
        raise InputError(f"{data} holds no <domain>/<class>/<image>. Check the path.")
    return _catalog(root, paths, [p.split("/")[0] for p in paths], [p.split("/")[1] for p in paths])


def open_images(paths: Sequence[Path], domain: str) -> Catalog:
    names, labels = [], []
    for path in paths:
        for name in Folder(path).scan().paths(SUFFIXES) if path.is_dir() else [""]:
            names.append(str(path / name))
            labels.append(name.split("/")[0] if "/" in name else "")
    return _catalog(Path.cwd(), names, [domain] * len(names), labels)


def _catalog(root: Path, paths: list[str], domain: list[str], label: list[str]) -> Catalog:
    domains, classes = tuple(sorted(set(domain))), tuple(sorted(set(label) - {""}))
    return Catalog(
        location=str(root),
        layout="folders",
        classes=classes,
        domains=domains,
        names=paths,
        domain=np.array([domains.index(name) for name in domain]),
        label=np.array([classes.index(name) if name else UNLABELLED for name in label]),
        files=TreeFiles(Folder(root), paths),
        benchmark=next((b.name for b in BENCHMARKS.values() if b.domains == domains), None),
    )

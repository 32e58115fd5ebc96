"""Safetensors files with JSON metadata, a format version and a checksum. They hold no code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from edm_train.config.settings import FORMAT_VERSION
from edm_train.errors import InputError
from edm_train.files import atomic, check_version, to_json


class DamagedFile(InputError):
    pass


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    header = {name: to_json(value) for name, value in metadata.items()}
    header["format_version"] = str(FORMAT_VERSION)
    header["checksum"] = _checksum(plain, header)
    with atomic(path) as partial:
        # Not `save_file`, which ignores the umask and hides why a write failed.
        partial.write_bytes(save(plain, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    remedy = "Give a run folder or its best.safetensors, or restore the file from a copy."
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            if not header.get("format_version", "").isdecimal():
                raise DamagedFile(f"{path} is damaged, or EDM did not write it. {remedy}")
            check_version(path, header, FORMAT_VERSION)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedFile(f"{path} is not a readable checkpoint ({error}). {remedy}") from error
    if header.pop("checksum", None) != _checksum(tensors, header):
        raise DamagedFile(f"{path} is damaged: its checksum does not match. {remedy}")
    return tensors, {name: json.loads(text) for name, text in header.items()}


def _checksum(tensors: Mapping[str, Tensor], header: Mapping[str, str]) -> str:
    checksum = zlib.crc32(json.dumps([sorted(header.items()), sorted(tensors)]).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)

"""Finding a backbone's weights in a file, under whatever prefix their trainer gave them."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from edm_train.console import warn
from edm_train.data.spelling import counted
from edm_train.errors import InputError
from edm_train.models.state_files import read_state

LEAST_SHARE_FOUND = 0.25
"""With fewer of a backbone's names under any one prefix, the file is of another family."""


@dataclass(frozen=True)
class Candidate:
    """The tensors under one prefix, by the names that the backbone uses."""

    prefix: str
    tensors: dict[str, Tensor]


def load_weights(backbone: nn.Module, path: Path, name: str) -> None:
    """Load every tensor of `backbone` from `path`, which may hold a classifier and more besides."""
    stored = read_state(path)
    wanted = {k: v for k, v in backbone.state_dict().items() if "num_batches_tracked" not in k}
    candidates = _candidates(backbone, wanted, stored)
    if not candidates:
        raise InputError(
            f"{path} does not hold weights for {name}: its tensors have names such as "
            f"{next(iter(stored))}, and the backbone's such as {next(iter(wanted))}. Give the "
            "matching --backbone, which may be the folder of a saved timm or transformers model."
        )
    fitting = [each for each in candidates if not _mismatch(backbone, wanted, each)]
    if not fitting:
        mismatch = _mismatch(backbone, wanted, candidates[0])
        raise InputError(f"{path} does not hold weights for {name}: {mismatch}")
    chosen, *others = sorted(fitting, key=_preference)
    differing = [
        other.prefix.rstrip(".")
        for other in others
        if not all(torch.equal(other.tensors[key], chosen.tensors[key]) for key in wanted)
    ]
    if differing:
        warn(
            f"{path} holds several sets of weights for {name}. Those under "
            f"'{chosen.prefix.rstrip('.')}' are used, not {', '.join(map(repr, differing))}; "
            "to use another, save it as a file of its own."
        )
    backbone.load_state_dict({key: chosen.tensors[key] for key in wanted}, strict=False)


def _candidates(
    backbone: nn.Module, wanted: dict[str, Tensor], stored: dict[str, Tensor]
) -> list[Candidate]:
    """Each prefix that much of the backbone is stored under, the most complete first."""
    # nn.Sequential(*model.children()) is a usual way to drop a classifier, and numbers the stages.
    numbered = {str(place): stage for place, (stage, _) in enumerate(backbone.named_children())}
    found = []
    for stages in ({}, numbered):
        counts = Counter(
            key[:start]
            for key in stored
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
            if _renamed(key[start:], stages) in wanted
        )
        for prefix, count in counts.items():
            if count >= LEAST_SHARE_FOUND * len(wanted):
                under = (key for key in stored if key.startswith(prefix))
                tensors = {_renamed(key.removeprefix(prefix), stages): stored[key] for key in under}
                found.append((count, Candidate(prefix, tensors)))
    by_prefix: dict[str, Candidate] = {}
    for _, candidate in sorted(found, key=lambda pair: -pair[0]):
        by_prefix.setdefault(candidate.prefix, candidate)
    return list(by_prefix.values())


def _renamed(key: str, stages: dict[str, str]) -> str:
    stage, dot, rest = key.partition(".")
    return stages.get(stage, stage) + dot + rest


def _preference(candidate: Candidate) -> tuple[bool, bool, bool, int]:
    """The model itself comes before its moving average and other copies."""
    prefix = candidate.prefix
    is_average = "ema" in re.split(r"[._]", prefix.lower())
    elsewhere = not prefix.startswith("state_dict."), not prefix.startswith("model.")
    return is_average, *elsewhere, prefix.count(".")


def _mismatch(backbone: nn.Module, wanted: dict[str, Tensor], candidate: Candidate) -> str | None:
    """Why the candidate does not fit, with the remedy; None if it does."""
    tensors, remedy = candidate.tensors, "Give the matching --backbone."
    if missing := [key for key in wanted if key not in tensors]:
        return f"it lacks {counted(len(missing), 'tensor')}, such as {missing[0]}. {remedy}"
    if reshaped := [key for key in wanted if tensors[key].shape != wanted[key].shape]:
        key = reshaped[0]
        if all(re.search(r"pos_embed|position|rel_pos|attention_biases", k) for k in reshaped):
            remedy = "Give the --image-size that the weights were trained at."
        return (
            f"it has {counted(len(reshaped), 'tensor')} of another shape, such as {key}, which is "
            f"{tuple(tensors[key].shape)} instead of {tuple(wanted[key].shape)}. {remedy}"
        )
    # A deeper network of the same family has all the right tensors, and more in the same stages.
    stages = {key.partition(".")[0] for key in wanted} - _classifier_stages(backbone)
    own = backbone.state_dict().keys() | dict(backbone.named_buffers()).keys()
    extra = [key for key in tensors if key.partition(".")[0] in stages and key not in own]
    if extra := [key for key in extra if not key.endswith("mask_token")]:
        return f"it has {counted(len(extra), 'tensor')} too many, such as {extra[0]}. {remedy}"
    return None


def _classifier_stages(backbone: nn.Module) -> set[str]:
    """The top-level modules in which timm keeps this model's classifier."""
    names = getattr(backbone, "pretrained_cfg", {}).get("classifier") or ()
    names = [names] if isinstance(names, str) else names
    return {"head", *(name.partition(".")[0] for name in names)}

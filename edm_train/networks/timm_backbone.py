"""timm's models as backbones. timm takes seconds to import, so each function does that itself."""

from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from torch import Tensor, nn

from edm_train.base.errors import InputError, unknown
from edm_train.networks import hub

# timm's prefixes for a model that is not named through its registry.
HUB = "hf-hub:"
FOLDER = "local-dir:"


class WithMeanPatch(nn.Module):
    """A vision transformer's class token, and beside it the mean of its patch tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.num_features = 2 * model.num_features

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.model.forward_features(images)
        patches = tokens[:, self.model.num_prefix_tokens :]
        return torch.cat([self.model.forward_head(tokens), patches.mean(1)], dim=1)


def with_mean_patch(model: Any) -> nn.Module:
    has_class_token = hasattr(model, "num_prefix_tokens") and model.global_pool == "token"
    return WithMeanPatch(model) if has_class_token else model


def is_registered(name: str) -> bool:
    import timm

    return timm.is_model(name)


def current_name(name: str) -> str:
    """A name in timm's registry, with its weight tag. A deprecated one gives its successor."""
    import timm

    model, dot, tag = name.partition(".")
    if not timm.is_model(model):
        raise unknown("backbone", model, ["tiny", *timm.list_models()])
    successor = timm.models.get_deprecated_models().get(model, model)
    if successor is None:
        raise InputError(f"timm has removed {model}. Give another `backbone`.")
    if successor != model:
        return current_name(f"{successor.partition('.')[0]}.{tag}" if dot else successor)
    if dot:
        tagged_names = timm.models.get_arch_pretrained_cfgs(model)
        if name not in tagged_names:
            raise unknown("backbone", name, tagged_names)
    tag = _pretrained_config(name).get("tag") or ""
    return f"{model}.{tag}" if tag else name


def expected_input(name: str) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """The channels' means and deviations, and whether images are resized bilinearly."""
    config = _pretrained_config(name)
    return tuple(config["mean"]), tuple(config["std"]), config["interpolation"] == "bilinear"


def config_file(name: str) -> dict[str, Any] | None:
    """The config.json of a model that is not named through the registry."""
    return hub.read_config(*_repo(name)) if ":" in name else None


def weight_files(name: str, revision: str | None) -> tuple[str | None, list[Path]]:
    config = _pretrained_config(name)
    if ":" not in name and not config.get("hf_hub_id"):
        return None, [_download(name, config.get("url"))]
    repo, named_revision = _repo(name if ":" in name else config["hf_hub_id"])
    # timm prefers the safetensors twin of the file that its configuration names.
    file = config.get("hf_hub_filename") or "pytorch_model.bin"
    twin = file.replace("pytorch_model.bin", "model.safetensors").replace(".bin", ".safetensors")
    path = hub.require_file(repo, [twin, file], revision or named_revision)
    return hub.commit_of(repo, path), [path]


def build(
    name: str,
    image_size: int,
    pretrained: bool,
    revision: str | None,
    stored_config: dict[str, Any] | None,
) -> nn.Module:
    import timm

    stored = stored_config or config_file(name) or {}
    config = stored.get("pretrained_cfg", stored) or _pretrained_config(name)
    options = (stored.get("model_args") or {}) | {"num_classes": 0}
    if config.get("fixed_input_size"):
        options["img_size"] = image_size
    if pretrained:
        (file,) = weight_files(name, revision)[1]
        is_custom = file.suffix == ".npz" and config.get("custom_load", False)
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": is_custom}
    try:
        return timm.create_model(stored.get("architecture", name), pretrained, **options)
    except Exception as error:  # Each model checks its options, and its file, in its own way.
        raise InputError(f"Cannot build {name} at {image_size} px: {error}") from error


def _repo(name: str) -> tuple[str, str | None]:
    """The folder, or the hub name and revision, after a name's prefix."""
    if name.startswith(FOLDER):
        return name.removeprefix(FOLDER), None
    repo, _, revision = name.removeprefix(HUB).partition("@")
    return repo, revision or None


def _pretrained_config(name: str) -> dict[str, Any]:
    from timm.models import PretrainedCfg, get_pretrained_cfg

    if config := config_file(name):
        return PretrainedCfg().to_dict() | config.get("pretrained_cfg", config)
    return (get_pretrained_cfg(name) or PretrainedCfg()).to_dict()


def _download(name: str, url: str | None) -> Path:
    """One of the few files that are not on the hub, to where timm itself would put it."""
    if not url:
        raise InputError(
            f"timm has no pretrained weights for {name}. Give another `backbone`, a file as "
            '`weights`, or `weights="none"` to train from scratch.'
        )
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), progress=False)
    except OSError as error:
        raise InputError(f"Cannot download {url}: {error}. Give its file as `weights`.") from error
    return path

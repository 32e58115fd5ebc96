"""timm's models as backbones. timm takes seconds to import, so each function does that itself."""

from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from torch import Tensor, nn

from edm_train.errors import InputError, unknown
from edm_train.models import hub

HUB, FOLDER = "hf-hub:", "local-dir:"


class WithMeanPatch(nn.Module):
    """A vision transformer's class token, and beside it the mean of its patch tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.num_features = model, 2 * model.num_features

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
    if dot and name not in (tagged := timm.models.get_arch_pretrained_cfgs(model)):
        raise unknown("backbone", name, tagged)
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
    config = _published_weights(name)
    if not config.get("hf_hub_id") and ":" not in name:
        return None, [_download(name, config["url"])]
    repo, named_revision = _repo(name if ":" in name else HUB + config["hf_hub_id"])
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

    options: dict[str, Any] = {}
    if stored_config:
        config = stored_config.get("pretrained_cfg", stored_config)
        name, options = stored_config["architecture"], dict(stored_config.get("model_args") or {})
    else:
        config = _published_weights(name) if pretrained else _pretrained_config(name)
    if config.get("fixed_input_size"):
        options["img_size"] = image_size
    source = name
    if revision and name.startswith(HUB):
        source = f"{HUB}{_repo(name)[0]}@{revision}"
    elif revision and config.get("hf_hub_id"):
        options["pretrained_cfg_overlay"] = {
            "hf_hub_id": f"{config['hf_hub_id'].partition('@')[0]}@{revision}",
            "custom_load": config["custom_load"],
        }
    options["num_classes"] = 0
    try:
        return timm.create_model(source, pretrained=pretrained, **options)
    except Exception as error:  # The hub's client raises its HTTP library's errors unwrapped.
        if pretrained and not isinstance(error, AssertionError | TypeError | ValueError):
            raise _download_error(name, error) from error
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


def _published_weights(name: str) -> dict[str, Any]:
    """The configuration of a model whose pretrained weights are wanted."""
    import timm

    config = _pretrained_config(name)
    if ":" in name or config.get("hf_hub_id") or config.get("url"):
        return config
    others = timm.list_pretrained(f"{name.partition('.')[0]}*")[:3]
    example = f" such as {' or '.join(others)}" if others else ""
    raise InputError(
        f"timm has no pretrained weights for {name}. Give another `backbone`{example}, "
        'a file as `weights`, or `weights="none"` to train from scratch.'
    )


def _download(name: str, url: str) -> Path:
    """To where timm looks for the few weights that are not on the hub."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    try:
        if not path.exists():
            torch.hub.load_state_dict_from_url(url, map_location="cpu", weights_only=True)
        return path
    except OSError as error:
        raise _download_error(name, error) from error


def _download_error(name: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot download the weights of {name} ({type(error).__name__}). Check the "
        "connection to huggingface.co, or give a file as `weights`, another `backbone`, "
        'or `weights="none"` to train from scratch.'
    )

"""Feature extractors, `tiny` or any of timm's, and their initial weights."""

from pathlib import Path
from typing import Any

from torch import nn

from edm_train.errors import InputError, unknown
from edm_train.models.preprocessing import Preprocessing
from edm_train.models.tiny import Tiny
from edm_train.models.weights import load_weights

NAMED_WEIGHTS = "pretrained", "none"


def tagged_name(name: str) -> str:
    """The name with its weight tag: timm's default one, if `name` has none."""
    if name == "tiny":
        return name
    import timm  # Seconds to import, and `tiny` does without.

    model = name.partition(".")[0]
    if not timm.is_model(model):
        raise unknown("backbone", model, ["tiny", *timm.list_models()])
    if name != model and name not in (tagged := timm.list_pretrained(f"{model}.*")):
        raise unknown("backbone", name, tagged)
    tag = _timm_config(name).tag
    return name if "." in name or not tag else f"{name}.{tag}"


def preprocessing_for(name: str, image_size: int, center_crop: float) -> Preprocessing:
    """With the channel means and deviations that the backbone's weights expect."""
    if name == "tiny":
        return Preprocessing(image_size, center_crop)
    return Preprocessing(image_size, center_crop, _timm_config(name).mean, _timm_config(name).std)


def has_pretrained_weights(name: str, weights: str) -> bool:
    return weights != "none" and (name, weights) != ("tiny", "pretrained")


def create_backbone(name: str, image_size: int, weights: str = "none") -> nn.Module:
    """A module from images to pooled features. `weights` is "pretrained", "none" or a file."""
    if name == "tiny":
        backbone: nn.Module = Tiny()
    else:
        backbone = _timm_backbone(tagged_name(name), image_size, weights == "pretrained")
    if weights not in NAMED_WEIGHTS:
        load_weights(backbone, Path(weights), name)
    return backbone


def feature_width(backbone: Any) -> int:
    return getattr(backbone, "head_hidden_size", None) or backbone.num_features


def _timm_config(name: str) -> Any:
    from timm.models import PretrainedCfg, get_pretrained_cfg

    return get_pretrained_cfg(name) or PretrainedCfg()


def _timm_backbone(name: str, image_size: int, pretrained: bool) -> nn.Module:
    import timm

    size: dict[str, Any] = {"img_size": image_size} if _timm_config(name).fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **size)
    except Exception as error:  # The hub's client raises its HTTP library's errors unwrapped.
        if not pretrained:
            raise InputError(f"Cannot build {name} at {image_size} px: {error}") from error
        raise InputError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Check the "
            "connection to huggingface.co, or give --weights FILE, another --backbone, "
            "or --weights none to train from scratch."
        ) from error

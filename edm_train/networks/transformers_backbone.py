"""The image encoders of transformers as backbones. No code comes from the hub.

transformers takes seconds to import, so names, files and preprocessing are read without it.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from edm_train.base.errors import InputError, warn
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.networks import hub

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
LOADING: dict[str, Any] = {"dtype": torch.float32, "trust_remote_code": False}


class TransformersBackbone(nn.Module):
    """From images to the encoder's pooled output; without one, its class token or its mean."""

    def __init__(self, model: Any, image_size: int) -> None:
        super().__init__()
        self.model = model
        self.has_class_token = any("cls_token" in name for name in model.state_dict())
        self.takes_bgr = model.config.model_type.startswith("mobilevit")
        self.adds_mean_patch = False
        self.options = {}
        resized = getattr(model.config, "image_size", image_size) != image_size
        if resized and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True
        with torch.no_grad():
            self.num_features = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        images = images.flip(1) if self.takes_bgr else images
        output = self.model(pixel_values=images, return_dict=True, **self.options)
        hidden = output.get("last_hidden_state")
        pooled = output.get("pooler_output")
        if pooled is None and hidden.ndim == 4:
            pooled = hidden.mean((2, 3))
        elif pooled is None:
            pooled = hidden[:, 0] if self.has_class_token else hidden.mean(1)
        if not self.adds_mean_patch:
            return pooled.flatten(1)
        first_patch = 1 + getattr(self.model.config, "num_register_tokens", 0)
        return torch.cat([pooled, hidden[:, first_patch:].mean(1)], dim=1)


def with_mean_patch(backbone: TransformersBackbone) -> nn.Module:
    if "embeddings.cls_token" in backbone.model.state_dict():
        backbone.adds_mean_patch = True
        backbone.num_features += backbone.model.config.hidden_size
    return backbone


def expected_input(name: str) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """The image processor's mean and deviation on values from 0 to 1, and if it is bilinear."""
    path = hub.find_file(name, ["preprocessor_config.json", "processor_config.json"])
    if path is None:
        warn(f"{name} has no preprocessor_config.json, so ImageNet's mean and deviation are used.")
        return Preprocessing.mean, Preprocessing.std, True
    settings = hub.read_settings(path)
    settings = settings.get("image_processor", settings)
    if not {"image_mean", "image_std"} <= settings.keys():
        settings = _processor_with_defaults(name, path.parent)
    mean, std = np.zeros(3), np.ones(3)
    if settings.get("do_normalize", True) and settings.get("image_mean") is not None:
        mean = mean + settings["image_mean"]
        std = std * settings["image_std"]
    if settings.get("include_top"):  # EfficientNet's processor divides twice.
        std = std * settings["image_std"]
    if settings.get("rescale_offset"):
        mean = mean + 1
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    scale = round(255 * factor, 6)
    is_bilinear = settings.get("resample") in (None, Image.Resampling.BILINEAR)
    return tuple((mean / scale).tolist()), tuple((std / scale).tolist()), is_bilinear


def config_file(name: str) -> dict[str, Any]:
    return hub.read_config(name)


def weight_files(name: str, revision: str | None) -> tuple[str | None, list[Path]]:
    commit = hub.commit_of(name, hub.require_file(name, ["config.json"], revision))
    path = hub.require_file(name, WEIGHT_FILES, commit)
    if path.suffix != ".json":
        return commit, [path]
    shards = sorted(set(hub.read_settings(path)["weight_map"].values()))
    return commit, [hub.require_file(name, [shard], commit) for shard in shards]


def build(
    name: str,
    image_size: int,
    pretrained: bool,
    revision: str | None,
    stored_config: dict[str, Any] | None,
) -> nn.Module:
    with _quiet():
        config = _encoder_config(name, stored_config or hub.read_config(name, revision))
        model = _pretrained(name, revision, config) if pretrained else _untrained(config)
        try:
            return TransformersBackbone(model, image_size)
        except Exception as error:  # Each model checks its input in its own way.
            native = getattr(model.config, "image_size", None)
            remedy = f" Give `image_size={native}`." if native not in (None, image_size) else ""
            raise InputError(
                f"{name} cannot encode RGB images of {image_size} px ({error}).{remedy}"
            ) from error


def _encoder_config(name: str, settings: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    kind = settings.get("model_type")
    if kind not in CONFIG_MAPPING:
        raise InputError(
            f"transformers does not know the model type of {name} ({kind}), and code that comes "
            "with a model is never run. Give another `backbone`, or upgrade transformers."
        )
    config = CONFIG_MAPPING[str(kind)].from_dict(dict(settings))
    takes_images = hasattr(config, "vision_config") or (
        type(config) in MODEL_MAPPING
        and not config.is_encoder_decoder
        and getattr(MODEL_MAPPING[type(config)], "main_input_name", None) == "pixel_values"
    )
    if not takes_images:
        raise InputError(f"{name} is a {kind} model, not an image encoder. Change `backbone`.")
    if kind == "vit_mae":
        config.mask_ratio = 0.0  # It would otherwise hide most patches, at random.
    return config


def _untrained(config: Any) -> Any:
    from transformers import MODEL_MAPPING, AutoModel

    if type(getattr(config, "vision_config", None)) in MODEL_MAPPING:
        config = config.vision_config  # Spares initialising a text tower.
    return _image_tower(AutoModel.from_config(config, **LOADING))


def _pretrained(name: str, revision: str | None, config: Any) -> Any:
    from transformers import AutoModel

    folder = weight_files(name, revision)[1][0].parent
    try:
        model, report = AutoModel.from_pretrained(
            folder, config=config, use_kernels=False, output_loading_info=True, **LOADING
        )
    except Exception as error:  # Reading a damaged file can raise anything.
        raise InputError(f"Cannot load the weights of {name} from {folder}: {error}") from error
    tower = _image_tower(model)
    used = set(tower.parameters())
    # What is left of a pooler is a normalisation, whose initial weights are not random.
    missing = [
        key
        for key, parameter in model.named_parameters()
        if key in report["missing_keys"] and parameter in used and "pooler." not in key
    ]
    if missing:
        raise InputError(
            f"The weights of {name} lack {len(missing)} of its tensors, such as {missing[0]}. "
            "Give another `backbone`."
        )
    return tower


def _image_tower(model: Any) -> Any:
    """The part that encodes images, without the layers that only its pretraining used."""
    tower = getattr(model, "vision_model", None) or getattr(model, "vision_tower", model)
    # Classification checkpoints lack ViT's dense pooler, which would then be random.
    if hasattr(getattr(tower, "pooler", None), "dense"):
        tower.pooler = None
    if hasattr(getattr(tower, "embeddings", None), "mask_token"):
        tower.embeddings.mask_token = None
    return tower


def _processor_with_defaults(name: str, folder: Path) -> dict[str, Any]:
    with _quiet():
        from transformers import AutoImageProcessor

        try:
            return AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
        except (OSError, ValueError) as error:
            raise InputError(f"{name} has no image processor that transformers knows.") from error


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers import logging

    verbosity = logging.get_verbosity()
    shows_progress = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()

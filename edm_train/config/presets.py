"""Named recipes: values that replace `Config`'s defaults, and that any setting overrides."""

from collections.abc import Collection
from typing import Any

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
SIGLIP2 = "google/siglip2-base-patch16-224"
ENCODER_NAMES = {DINOV2: "DINOv2", SIGLIP2: "SigLIP 2"}
CHOSEN = "auto"
"""As a backbone: whichever of those two does better on the sources. A run records its name."""

# Gentle enough to keep what a pretrained transformer knows. It applies with --no-frozen.
FINE_TUNING: dict[str, Any] = {"steps": 300, "batch_size": 8, "evaluations": 5, "lr": 1e-5}

# Under --frozen, this replaces any preset's way of training.
HEAD_TRAINING: dict[str, Any] = {
    "steps": 1_000,
    "batch_size": 64,
    "evaluations": 20,
    "optimizer": "sgd",  # Adam scales up directions of little variance, which transfer badly.
    "lr": 3e-3,
    "weight_decay": 0.01,
    "warmup": 0.1,
    "decay_at": (),
    "basic_augment": False,
    "cache_gb": 0.0,  # Each image is decoded for the encoder only once.
    "compile": "off",
    "save_interval": 30.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "auto": {"backbone": CHOSEN, "frozen": True},
    "frozen": {"backbone": DINOV2, "frozen": True},
    "frozen-large": {"backbone": "google/siglip-base-patch16-224", "frozen": True},
    # The published closed-set protocol: 120 epochs of 100 steps.
    "paper": {
        "backbone": "resnet18.tv_in1k",
        "steps": 12_000,
        "evaluations": 120,
        "optimizer": "sgd",
        "lr": 5e-3,
        "weight_decay": 5e-4,
        "warmup": 0.0,
        "decay_at": (0.7, 0.9),
        "crop_originals": True,
        "precision": "float32",
    },
    "fast": {"evaluations": 15},
    # The paper's network and weights at its image size, on an eightieth as many images.
    "cpu": {
        "backbone": "resnet18.tv_in1k",
        "batch_size": 8,
        "steps": 600,
        "evaluations": 2,
        "lr": 1.5e-4,
        "linear_probe": True,
        "trivial_augment": 1.0,
        "compile": "off",
    },
    "small": {
        "image_size": 64,
        "batch_size": 16,
        "steps": 300,
        "evaluations": 5,
        "lr": 1e-3,
        "compile": "off",
        "save_interval": 0,
    },
    "demo": {
        "backbone": "tiny",
        "image_size": 32,
        "batch_size": 16,
        "steps": 200,
        "evaluations": 4,
        "lr": 5e-3,
        "compile": "off",
        "save_interval": 0,
    },
}

# These replace the defaults of each method that has such a setting.
METHOD_PRESETS: dict[str, dict[str, Any]] = {"cpu": {"batch_norm": "frozen"}}

# The published open-set protocol: 30 epochs of 101 steps.
PAPER_OPEN: dict[str, Any] = {
    "batch_size": 24,
    "steps": 3_030,
    "evaluations": 30,
    "lr": 1e-3,
    "weight_decay": 1e-4,
    "nesterov": False,
    "decay_at": (0.8,),
    "basic_augment": False,
    "ema_decay": 0.99,
}
PAPER_OPEN_OFFICE_HOME: dict[str, Any] = {
    "weight_decay": 5e-4,
    "nesterov": True,
    "center_crop": 224 / 256,
    "keep_aspect": True,
    "val_fraction": 0.1,
}


def preset_values(
    preset: str, setting: str, benchmark: str | None, data: str, frozen: bool | None = None
) -> dict[str, Any]:
    """What a preset gives in these circumstances. `frozen` is None unless the user has set it."""
    values = dict(PRESETS[preset])
    if preset == "paper" and setting == "open":
        values |= PAPER_OPEN
        if benchmark == "office_home":
            values |= PAPER_OPEN_OFFICE_HOME
    preset_is_frozen = values.get("frozen", False)
    is_frozen = preset_is_frozen if frozen is None else frozen
    if is_frozen:
        values |= HEAD_TRAINING
    elif preset_is_frozen:
        values |= FINE_TUNING
    if data == "digits":
        values["flip"] = 0.0  # A mirrored digit is no longer that digit.
    return values


def method_values(preset: str, names: Collection[str]) -> dict[str, Any]:
    """What a preset gives to a method whose settings have these names."""
    return {name: value for name, value in METHOD_PRESETS.get(preset, {}).items() if name in names}

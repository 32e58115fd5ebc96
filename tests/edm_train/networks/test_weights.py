import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from edm_train.base.errors import InputError, InputWarning
from edm_train.networks.backbones import create_backbone

STATE, OTHER = (create_backbone("tiny", 16).state_dict() for _ in range(2))
CLASSIFIER = {"weight": torch.zeros(3, 64), "bias": torch.zeros(3)}


def under(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


@pytest.fixture
def load(tmp_path):
    def through_a_file(stored, name="tiny", size=16, **options):
        torch.save(stored, tmp_path / "weights.ckpt", **options)
        return create_backbone(name, size, str(tmp_path / "weights.ckpt")).state_dict()

    return through_a_file


LAYOUTS = {
    "DataParallel": under("module."),
    "Lightning": {"state_dict": under("model.") | under("classifier.", CLASSIFIER), "epoch": 1},
    "compiled in DDP": under("module._orig_mod."),
    "compiled by stage": {k.replace("layer1.", "layer1._orig_mod."): v for k, v in STATE.items()},
    "DomainBed": {"model_dict": under("featurizer.network.") | under("network.0.network.")},
    "tutorial": {"model": "tiny", "model_state_dict": STATE, "optimizer": {0: torch.ones(1)}},
    "a pair": [STATE, {"lr": 0.1}],
    "children in a row": under(
        "encoder.",
        {
            f"{place}.{key.partition('.')[2]}": value
            for place, (stage, _) in enumerate(create_backbone("tiny", 16).named_children())
            for key, value in STATE.items()
            if key.startswith(f"{stage}.")
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_usual_trainers_files_load(layout, load, recwarn):
    torch.testing.assert_close(load(LAYOUTS[layout]), STATE, rtol=0, atol=0)
    assert not [each for each in recwarn if each.category is InputWarning]


def test_a_safetensors_file_loads(tmp_path):
    save_file(under("backbone."), tmp_path / "w.safetensors")
    loaded = create_backbone("tiny", 16, str(tmp_path / "w.safetensors")).state_dict()
    torch.testing.assert_close(loaded, STATE)


@pytest.mark.parametrize(
    ("stored", "unused"),
    [
        ({"state_dict_ema": OTHER, "state_dict": STATE}, "state_dict_ema"),
        ({"ema": OTHER, "net": STATE}, "ema"),
        ({"teacher": OTHER, "model": STATE}, "teacher"),
        (under("encoder_q.") | under("encoder_k.", OTHER), "encoder_k"),
    ],
)
def test_of_several_sets_of_weights_the_one_used_is_named(stored, unused, load):
    with pytest.warns(InputWarning, match=f"not '{unused}'"):
        torch.testing.assert_close(load(stored), STATE)


class AttributeDict(dict):
    pass


class Settings:
    """Counts the times that unpickling runs its code."""

    restored = 0

    def __getstate__(self):
        return 1, 2

    def __setstate__(self, state):
        Settings.restored += 1


def test_stored_settings_are_passed_over_without_running_their_code(load):
    settings = {
        "args": argparse.Namespace(data=Path("images")),
        "hyper_parameters": AttributeDict(lr=0.1, more=Settings()),
        "best": np.float64(0.9),
        "history": defaultdict(list, loss=[np.arange(3)]),
    }
    torch.testing.assert_close(load(settings | {"state_dict": STATE}), STATE)
    assert Settings.restored == 0


def test_the_format_before_zip_archives_loads(load):
    stored = {"args": argparse.Namespace(lr=0.1), "model": STATE}
    torch.testing.assert_close(load(stored, _use_new_zipfile_serialization=False), STATE)


@pytest.mark.parametrize("name", ["efficientvit_b0", "test_convnext", "test_efficientnet"])
def test_the_classifier_may_have_any_name(name, load):
    theirs = timm.create_model(name, num_classes=5).state_dict()
    assert all(torch.equal(value, theirs[key]) for key, value in load(theirs, name).items())


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({k: v for k, v in STATE.items() if k != "bn1.bias"}, "lacks bn1.bias"),
        (STATE | {"bn1.bias": torch.ones(5)}, r"bn1.bias is \(5,\) instead of \(16,\)"),
        (
            nn.LSTM(1, 1).state_dict(),
            "such as weight_ih_l0, not conv1",
        ),
    ],
)
def test_a_refusal_names_the_mismatch(stored, cause, load):
    with pytest.raises(InputError, match=cause):
        load(stored)


@pytest.mark.parametrize("more", [{}, {"mask_token": torch.zeros(1, 64)}])
def test_a_transformers_positions_are_resized_as_timm_resizes_them(more, load, tmp_path):
    """DINOv2 is published for 518 px. Its authors' file also has a mask token."""
    published = create_backbone("test_vit", 64).state_dict()
    torch.save(published, file := tmp_path / "published.pth")
    options = {"img_size": 32, "num_classes": 0, "pretrained_cfg_overlay": {"file": file}}
    timms = timm.create_model("test_vit", pretrained=True, **options).state_dict()
    torch.testing.assert_close(load(published | more, "test_vit", 32), timms)


def test_a_torchvision_state_dict_loads_into_its_own_backbone_only(tmp_path):
    theirs, file = torchvision.models.resnet18(), tmp_path / "weights.pth"
    torch.save(theirs.state_dict(), file)
    ours = create_backbone("resnet18", 64, str(file))
    assert torch.equal(ours.layer4[1].conv2.weight, theirs.layer4[1].conv2.weight)
    with pytest.raises(InputError, match="does not hold weights for tiny"):
        create_backbone("tiny", 64, str(file))


def test_a_deeper_networks_weights_are_refused(tmp_path):
    deeper = create_backbone("tiny", 16).state_dict() | {"layer1.1.conv1.weight": torch.zeros(1)}
    torch.save(deeper, tmp_path / "deeper.pth")
    with pytest.raises(InputError, match=r"layer1\.1\.conv1\.weight"):
        create_backbone("tiny", 16, str(tmp_path / "deeper.pth"))


def test_a_pickled_object_is_not_run(tmp_path):
    torch.save(create_backbone("tiny", 16), tmp_path / "whole.pth")
    with pytest.raises(InputError, match="plain state dict"):
        create_backbone("tiny", 16, str(tmp_path / "whole.pth"))

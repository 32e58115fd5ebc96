import shutil

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

from edm_train import InputError, fit, load_checkpoint
from edm_train.networks.backbones import (
    backbone_config,
    create_backbone,
    preprocessing_for,
    tagged_name,
    weights_file,
)


def test_a_timm_backbone_trains_and_loads_offline(quick, tmp_path):
    result = fit(quick.replace(backbone="test_resnet", weights="none", steps=2), tmp_path)
    assert result.config.backbone == "test_resnet.r160_in1k"
    checkpoint = load_checkpoint(tmp_path, "cpu")
    assert checkpoint.preprocessing.mean == timm.get_pretrained_cfg("test_resnet").mean
    assert checkpoint.network(torch.zeros(2, 3, 16, 16)).shape == (2, 3)


def test_a_transformer_takes_the_runs_image_size():
    assert create_backbone("test_vit", 32)(torch.zeros(1, 3, 32, 32)).shape == (1, 64)


@pytest.mark.parametrize(
    ("name", "frozen", "expected"),
    [
        ("vit_small_patch14_dinov2", True, "bicubic"),
        ("resnet18.tv_in1k", True, "bilinear"),
        ("resnet18.a1_in1k", False, "bilinear"),
    ],
)
def test_a_frozen_encoder_gets_its_own_interpolation(name, frozen, expected):
    assert preprocessing_for(name, 224, 1.0, frozen).interpolation == expected


def test_the_mean_patch_follows_the_class_token():
    both, images = create_backbone("test_vit", 32, mean_patch=True), torch.rand(2, 3, 32, 32)
    tokens = both.model.forward_features(images)
    torch.testing.assert_close(both(images), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    assert create_backbone("test_resnet", 32, mean_patch=True)(images).shape == (2, 96)


def test_weights_that_cannot_be_downloaded_name_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"Cannot download.*`weights`"):
        create_backbone("test_resnet", 32, "pretrained")


@pytest.mark.parametrize("name", ["resnet19", "resnet18.tv_1k"])
def test_an_unknown_backbone_names_the_nearest(name):
    with pytest.raises(InputError, match="Did you mean resnet1"):
        tagged_name(name)


def test_every_deprecated_name_gets_its_successors_preprocessing():
    current = {*timm.list_models(), *timm.list_models(include_tags=True)}
    for old, new in timm.models.get_deprecated_models().items():
        if new in current:  # A few point to weights that timm has since renamed.
            theirs, ours = timm.get_pretrained_cfg(new), preprocessing_for(old, 224, 1.0)
            assert (ours.mean, ours.std) == (tuple(theirs.mean), tuple(theirs.std))
    assert tagged_name("xception") == "legacy_xception.tf_in1k"
    assert preprocessing_for("vit_base_patch16_224_in21k", 224, 1.0).mean == (0.5, 0.5, 0.5)


def test_a_model_without_weights_says_so():
    with pytest.raises(InputError, match="timm has no pretrained weights for resnet200"):
        create_backbone("resnet200", 32, "pretrained")


def cache_timm_model(cache, repo, commit):
    """Puts a `test_vit` into a hub cache, as the latest revision of `repo`."""
    folder, model = cache / f"models--{repo.replace('/', '--')}", timm.create_model("test_vit")
    model.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    save_for_hf(model, folder / "snapshots" / commit, safe_serialization=True)
    (folder / "refs").mkdir(exist_ok=True)
    (folder / "refs" / "main").write_text(commit)
    return model


@pytest.fixture
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["hf-hub:lab/vit", "lab/vit", "FOLDER", "local-dir:FOLDER"])
def test_a_timm_model_comes_from_the_hub_or_a_folder(name, offline_hub):
    model = cache_timm_model(offline_hub, "lab/vit", "a" * 40)
    folder = offline_hub / "models--lab--vit" / "snapshots" / ("a" * 40)
    name = tagged_name(name.replace("FOLDER", str(folder)))
    assert name in ("hf-hub:lab/vit", f"local-dir:{folder}")
    assert preprocessing_for(name, 32, 1.0).mean == (0.1, 0.2, 0.3)
    assert weights_file(name, "pretrained")[1] == [folder / "model.safetensors"]
    backbone, config = create_backbone(name, 32, "pretrained"), backbone_config(name)
    assert torch.equal(backbone.cls_token, model.cls_token)
    shutil.rmtree(folder)
    create_backbone(name, 32, config=config).load_state_dict(backbone.state_dict())


@pytest.mark.parametrize("name", ["test_vit", "hf-hub:timm/test_vit.r160_in1k"])
def test_a_revision_pins_timms_weights(name, offline_hub):
    old = cache_timm_model(offline_hub, "timm/test_vit.r160_in1k", "a" * 40)
    cache_timm_model(offline_hub, "timm/test_vit.r160_in1k", "b" * 40)
    assert weights_file(name, "pretrained")[0] == "b" * 40
    assert weights_file(name, "pretrained", "a" * 40)[0] == "a" * 40
    assert torch.equal(create_backbone(name, 32, "pretrained", "a" * 40).cls_token, old.cls_token)

import pytest
import timm
import torch
import torchvision

from edm_train import InputError, fit, load_checkpoint
from edm_train.models.backbones import create_backbone, tagged_name


def test_a_timm_backbone_trains_and_loads_offline(quick, tmp_path):
    result = fit(quick.replace(backbone="test_resnet", weights="none", steps=2), tmp_path)
    assert result.config["backbone"] == "test_resnet.r160_in1k"
    checkpoint = load_checkpoint(tmp_path, "cpu")
    assert checkpoint.preprocessing.mean == timm.get_pretrained_cfg("test_resnet").mean
    assert checkpoint.network(torch.zeros(2, 3, 16, 16)).shape == (2, 3)


def test_a_transformer_takes_the_runs_image_size():
    assert create_backbone("test_vit", 32)(torch.zeros(1, 3, 32, 32)).shape == (1, 64)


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


def test_weights_that_cannot_be_downloaded_name_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"Cannot download.*--weights FILE"):
        create_backbone("test_resnet", 32, "pretrained")


@pytest.mark.parametrize("name", ["resnet19", "resnet18.tv_1k"])
def test_an_unknown_backbone_names_the_nearest(name):
    with pytest.raises(InputError, match="Did you mean resnet1"):
        tagged_name(name)

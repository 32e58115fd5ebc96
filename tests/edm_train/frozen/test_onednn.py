import pytest
import timm
import torch

from edm_train.frozen.onednn import OneDnnLinear


@pytest.mark.parametrize(
    "name",
    [
        "test_vit",
        "test_convnext",
        "swin_tiny_patch4_window7_224",
        "mixer_s32_224",
        "beit_base_patch16_224",
    ],
)
def test_features_are_those_of_the_plain_pass(name):
    small = {"depth": 1} if name.startswith("beit") else {}
    encoder = timm.create_model(name, num_classes=0, **small).eval()
    images = torch.rand(2, *encoder.pretrained_cfg["input_size"])
    with torch.no_grad():
        plain = encoder(images)
        with OneDnnLinear():
            torch.testing.assert_close(encoder(images), plain, atol=1e-4, rtol=1e-4)

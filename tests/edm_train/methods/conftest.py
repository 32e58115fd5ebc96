import pytest
import safetensors.torch

from edm_train.networks.tiny import Tiny


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Configuration under which `tiny` counts as pretrained, so that BatchNorm can be frozen."""
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    safetensors.torch.save_file(Tiny().state_dict(), path)
    return {"weights": path}

import pytest
import torch

from edm_train.networks.tiny import Tiny


@pytest.fixture
def encoded_images(tmp_path, monkeypatch):
    """The size of each batch that passes through an encoder, starting from an empty cache."""
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))
    sizes = []

    def forward(self, images):
        sizes.append(len(images))
        return torch.nn.Sequential.forward(self, images)

    monkeypatch.setattr(Tiny, "forward", forward)
    return sizes


@pytest.fixture(scope="session")
def frozen(quick, tmp_path_factory):
    """A head on a frozen `tiny` whose weights are in a file."""
    weights = tmp_path_factory.mktemp("encoder") / "tiny.pt"
    torch.manual_seed(0)
    torch.save(Tiny().state_dict(), weights)
    return quick.replace(frozen=True, weights=weights, lr=0.05, steps=12, batch_size=8)

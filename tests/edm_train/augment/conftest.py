from pathlib import Path

import pytest

from edm_train.augment import AUGMENTATIONS
from edm_train.base import plugins


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    before = set(AUGMENTATIONS)
    yield
    for name in set(AUGMENTATIONS) - before:
        del AUGMENTATIONS[name]


@pytest.fixture
def example():
    return Path(__file__).parents[3] / "examples" / "custom_augmentation.py"

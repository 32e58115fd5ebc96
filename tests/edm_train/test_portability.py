"""What Windows, or a tree that is not installed, would trip over."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers

from edm_train import InputError
from edm_train.networks import backbones, encoder
from edm_train.networks.transformers_backbone import TransformersBackbone
from edm_train.run.checkpoint import read_tensors, write_tensors


def test_a_folder_with_backslashes_is_not_a_model_of_timm(tmp_path):
    small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    layout = transformers.SiglipVisionConfig(hidden_size=8, image_size=16, patch_size=8, **small)
    transformers.SiglipVisionModel(layout).save_pretrained(tmp_path)
    config = backbones.backbone_config(backbones.tagged_name(str(tmp_path)))
    assert "model_type" in json.loads(config)
    built = backbones.create_backbone(r"C:\models\encoder", 16, config=config)
    assert isinstance(built, TransformersBackbone)
    with pytest.raises(InputError, match="no backbone folder"):
        backbones.tagged_name(r"C:\models\encoder")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_a_checkpoint_is_not_mapped_once_it_is_read(tmp_path):
    write_tensors(tmp_path / "state", {"weights": torch.ones(10_000)}, {})
    tensors, _ = read_tensors(tmp_path / "state")
    assert str(tmp_path / "state") not in Path("/proc/self/maps").read_text()
    assert tensors["weights"].sum() == 10_000


def test_overwritten_weights_are_noticed_where_ctime_is_the_time_of_creation(tmp_path):
    class CreatedOnce(type(tmp_path)):
        def stat(self):
            status = super().stat()
            return SimpleNamespace(st_size=1, st_mtime_ns=status.st_mtime_ns, st_ctime_ns=0)

    file = CreatedOnce(tmp_path / "weights")
    digests = set()
    for number in 1, 2:
        file.write_bytes(bytes([number]))
        os.utime(file, (number, number))
        digests.add(encoder._digest_of([file]))
    assert len(digests) == 2

import json
import shutil
import subprocess
import sys

import pytest
import torch
import transformers as hf
from PIL import Image

from edm_train import InputError, fit, load_checkpoint
from edm_train.networks.backbones import (
    backbone_config,
    create_backbone,
    feature_width,
    preprocessing_for,
    tagged_name,
    weights_file,
)

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = SMALL | {"image_size": 16, "patch_size": 8}
TOWERS = {"vision_config": VISION, "text_config": SMALL | {"vocab_size": 8}}
# Each model, and where its own library finds the features.
MODELS = {
    "siglip": (
        lambda: hf.SiglipModel(hf.SiglipConfig(**TOWERS)),
        lambda model, x: model.vision_model(x).pooler_output,
    ),
    "clip": (
        lambda: hf.CLIPModel(hf.CLIPConfig(**TOWERS)),
        lambda model, x: model.vision_model(x).pooler_output,
    ),
    "vit": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)),
        lambda model, x: model.vit(x).last_hidden_state[:, 0],
    ),
    "dinov2": (
        lambda: hf.Dinov2Model(hf.Dinov2Config(**VISION)),
        lambda model, x: model(x).pooler_output,
    ),
    "resnet": (
        lambda: hf.ResNetForImageClassification(
            hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
        ),
        lambda model, x: model.resnet(x).pooler_output.flatten(1),
    ),
}


def save(kind, folder, **options):
    model = MODELS[kind][0]().eval()
    model.save_pretrained(folder, **options)
    settings = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.25]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model


@pytest.mark.parametrize("kind", MODELS)
def test_features_are_the_encoders_own(kind, tmp_path, capfd):
    model, images = save(kind, tmp_path), torch.randn(2, 3, 16, 16)
    capfd.readouterr()
    backbone = create_backbone(str(tmp_path), 16, "pretrained").eval()
    assert capfd.readouterr() == ("", "")
    assert torch.equal(backbone(images), MODELS[kind][1](model, images))
    assert feature_width(backbone) == 8
    backbone(images).sum().backward()
    assert [name for name, value in backbone.named_parameters() if value.grad is None] == []

    config = backbone_config(str(tmp_path))
    shutil.rmtree(tmp_path)
    rebuilt = create_backbone(str(tmp_path), 16, config=config).eval()
    rebuilt.load_state_dict(backbone.state_dict())
    assert torch.equal(rebuilt(images), backbone(images))


@pytest.mark.parametrize("kind", MODELS)
def test_other_image_sizes_work(kind, tmp_path):
    save(kind, tmp_path)
    assert create_backbone(str(tmp_path), 32, "pretrained")(torch.ones(2, 3, 32, 32)).shape == (
        2,
        8,
    )


@pytest.mark.parametrize(("kind", "width"), [("dinov2", 16), ("vit", 16), ("siglip", 8)])
def test_only_a_class_token_gets_the_mean_patch(kind, width, tmp_path):
    save(kind, tmp_path)
    backbone = create_backbone(str(tmp_path), 16, "pretrained", mean_patch=True)
    assert backbone(torch.ones(2, 3, 16, 16)).shape[1] == feature_width(backbone) == width


def test_an_image_smaller_than_a_patch_is_refused(tmp_path):
    save("vit", tmp_path)
    with pytest.raises(InputError, match=r"images of 4 px.*image_size=16"):
        create_backbone(str(tmp_path), 4)


@pytest.mark.parametrize(
    "processor",
    [
        lambda: hf.SiglipImageProcessor(),
        lambda: hf.ViTImageProcessor(image_mean=[0.1, 0.2, 0.3], image_std=[0.3, 0.2, 0.4]),
        lambda: hf.ViTImageProcessor(do_normalize=False),
        lambda: hf.ViTImageProcessor(do_rescale=False),
        lambda: hf.EfficientNetImageProcessor(rescale_offset=True, rescale_factor=1 / 127.5),
    ],
)
def test_images_are_normalised_as_by_the_image_processor(processor, tmp_path):
    hf.ViTConfig().save_pretrained(tmp_path)
    processor().save_pretrained(tmp_path)
    colour = 200, 90, 10
    theirs = processor()(Image.new("RGB", (8, 8), colour), return_tensors="pt").pixel_values
    pixel = torch.tensor(colour).view(1, 3, 1, 1) / 255
    ours = preprocessing_for(str(tmp_path), 16, 1.0, frozen=True)
    torch.testing.assert_close(ours.normalise(pixel), theirs[..., :1, :1])
    assert (ours.interpolation == "bilinear") == (processor().resample == Image.Resampling.BILINEAR)


def test_a_fine_tuned_checkpoint_opens_without_the_initial_weights(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("vit", tmp_path / "encoder")
    result = fit(quick.replace(backbone="encoder", weights="pretrained", steps=2), "run")
    assert result.config.backbone == str(tmp_path / "encoder")
    (tmp_path / "encoder" / "model.safetensors").unlink()
    checkpoint = load_checkpoint("run", "cpu")
    assert checkpoint.preprocessing.mean == (0.1, 0.2, 0.3)
    assert checkpoint.network(torch.zeros(2, 3, 16, 16)).shape == (2, 3)


def test_a_cached_model_is_found_offline_at_each_revision(tmp_path, monkeypatch):
    repo, old, new = tmp_path / "models--lab--encoder", "a" * 40, "b" * 40
    models = {commit: save("dinov2", repo / "snapshots" / commit) for commit in (old, new)}
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(new)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for revision, commit in ((None, new), (old, old)):
        file = repo / "snapshots" / commit / "model.safetensors"
        assert weights_file("lab/encoder", "pretrained", revision) == (commit, [file])
        ours = create_backbone("lab/encoder", 16, "pretrained", revision)
        assert torch.equal(ours.model.embeddings.cls_token, models[commit].embeddings.cls_token)


def test_names_and_files_are_read_without_importing_either_library(tmp_path):
    save("siglip", tmp_path, max_shard_size="2KB")
    program = (
        "import sys; from edm_train.networks import backbones as b; name = sys.argv[1];"
        "b.preprocessing_for(b.tagged_name(name), 16, 1);"
        "assert not {'timm', 'transformers'} & set(sys.modules);"
        "print(len(b.weights_file(name, 'pretrained')[1]))"
    )
    shards = int(subprocess.check_output([sys.executable, "-c", program, tmp_path]))
    assert shards == len(list(tmp_path.glob("*.safetensors"))) > 1


def test_what_is_not_an_image_encoder_is_refused(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="a bert model, not an image encoder"):
        create_backbone(str(tmp_path), 16, "pretrained")
    custom = {"model_type": "home_made", "auto_map": {"AutoModel": "model.HomeMade"}}
    (tmp_path / "config.json").write_text(json.dumps(custom))
    with pytest.raises(InputError, match="never run"):
        create_backbone(str(tmp_path), 16, "pretrained")
    with pytest.raises(InputError, match="no backbone folder"):
        tagged_name(str(tmp_path / "absent"))


def test_missing_weights_are_not_made_up(tmp_path):
    save("vit", tmp_path)
    hf.ViTConfig(**VISION | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lack 16 of its tensors"):
        create_backbone(str(tmp_path), 16, "pretrained")


@pytest.mark.parametrize("kind", MODELS)
def test_a_state_dict_of_the_whole_model_loads_as_weights(kind, tmp_path):
    save(kind, tmp_path)
    tuned, images = MODELS[kind][0]().eval(), torch.randn(2, 3, 16, 16)
    torch.save(tuned.state_dict(), tmp_path / "tuned.pt")
    backbone = create_backbone(str(tmp_path), 16, str(tmp_path / "tuned.pt")).eval()
    assert torch.equal(backbone(images), MODELS[kind][1](tuned, images))

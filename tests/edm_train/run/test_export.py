import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile
import torch
import transformers
from PIL import Image

from edm_train import export, fit, load_checkpoint, predict
from edm_train.base.errors import InputWarning, RunError
from edm_train.data.images.decode import decode
from edm_train.data.images.preprocessing import Preprocessing, unit_range
from edm_train.run import graph
from edm_train.run import onnx_input as recipe
from edm_train.run.export import reading

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def exported(run, certify, stripes, tmp_path_factory):
    certified = certify(run, predict(run, stripes / "night")["confidence"].median())
    return export(certified, tmp_path_factory.mktemp("export") / "model.onnx")


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def test_the_file_stands_alone_and_agrees_on_the_runs_images(exported):
    assert list(exported.path.parent.iterdir()) == [exported.path]
    assert b"site-packages" not in exported.path.read_bytes()
    assert onnx.load(exported.path).ir_version == 8
    assert (exported.checked, exported.agreeing) == (100, 100)
    assert metadata(exported.path)["referral_threshold"] == exported.referral.threshold


def test_it_takes_batches_of_any_shape(exported, run):
    model, session = load_checkpoint(run, "cpu"), onnxruntime.InferenceSession(exported.path)
    for shape in (1, 16, 16), (5, 40, 71), (2, 9, 23):
        pictures = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        views = np.stack([model.preprocessing.view(Image.fromarray(p)) for p in pictures])
        expected = model.network(model.preprocessing.normalise(unit_range(torch.tensor(views))))
        (logits,) = session.run(None, {"images": unit_range(torch.tensor(pictures)).numpy()})
        np.testing.assert_allclose(logits, expected.detach(), atol=0.02)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("crop", "keep_aspect"), [(1, False), (0.8, False), (0.875, True)])
def test_the_graph_keeps_the_recipes_pixels_and_resizes_others_as_pillow_does(
    interpolation, crop, keep_aspect
):
    preprocessing = Preprocessing(16, crop, keep_aspect=keep_aspect, interpolation=interpolation)
    for shape in (1, 1), (16, 16), (48, 97), (9, 23), (131, 77):
        picture = np.random.default_rng(0).integers(64, 192, size=(*shape, 3), dtype=np.uint8)
        expected = unit_range(torch.tensor(preprocessing.view(Image.fromarray(picture))[None]))
        read = recipe.read(imagecodecs.png_encode(picture), reading(preprocessing))
        assert torch.equal(graph.view(torch.tensor(read), preprocessing), expected)
        whole = graph.view(unit_range(torch.tensor(picture[None])), preprocessing)
        assert (whole - expected).abs().max() < 1.1 / 255


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Deep, transparent and rotated pictures."""
    folder, exif = tmp_path_factory.mktemp("awkward"), Image.Exif()
    exif[274] = 6
    deep = np.random.default_rng(0).integers(65536, size=(12, 20, 4), dtype=np.uint16)
    picture = Image.fromarray((deep >> 8).astype(np.uint8))
    picture.save(folder / "alpha.png")
    picture.quantize(16).save(folder / "palette.png")
    picture.convert("RGB").save(folder / "rotated.jpg", exif=exif)
    picture.convert("RGB").save(folder / "rotated.tif", exif=exif)
    picture.convert("CMYK").save(folder / "inks.jpg")
    Image.fromarray(deep[..., 0]).save(folder / "rotated 16.png", exif=exif)
    Image.fromarray(deep[..., 0] >> 4).save(folder / "rotated 12.tif", exif=exif)
    for bands in 1, 2, 3, 4:
        (folder / f"16 in {bands}.png").write_bytes(
            imagecodecs.png_encode(deep[..., :bands].copy())
        )
    tifffile.imwrite(folder / "12 in colour.tif", deep[..., :3] >> 4)
    tifffile.imwrite(folder / "float.tif", (deep[..., 0] / 65535).astype(np.float32))
    return folder


@pytest.mark.parametrize("pixel_range", [None, (100.0, 3000.0)])
def test_the_recipe_reads_the_pixels_that_predict_does(pixel_range, awkward):
    preprocessing = Preprocessing(16, pixel_range=pixel_range, depths=())
    for file in awkward.iterdir():
        found = recipe.read(file.read_bytes(), reading(preprocessing))[0].transpose(1, 2, 0)
        expected = preprocessing.view(decode(file.read_bytes(), preprocessing.scale))
        assert np.array_equal(np.rint(255 * found), expected), file.name


def test_the_recipe_refuses_what_it_would_misread():
    deep = np.arange(60, dtype=np.uint16).reshape(3, 4, 5)
    files = [
        imagecodecs.tiff_encode(deep[0], photometric="miniswhite"),
        imagecodecs.tiff_encode(deep, photometric="rgb", planarconfig="separate"),
        imagecodecs.tiff_encode(deep.astype(np.uint8), photometric="minisblack"),
        imagecodecs.tiff_encode(deep[..., :4].astype(np.uint8), photometric="rgb"),
        b"P5 5 12 4095 " + deep.astype(">u2").tobytes(),
        b"P6 5 4 65535 " + deep.astype(">u2").tobytes(),
    ]
    for encoded in files:
        with pytest.raises(ValueError, match="Save it as PNG"):
            recipe.read(encoded, reading(Preprocessing(16, depths=())))


def test_the_manuals_program_is_that_recipe_and_needs_nothing_of_ours(
    exported, run, stripes, tmp_path
):
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    (program,) = [block for block in blocks if "InferenceSession" in block]
    shutil.copy(exported.path, tmp_path)
    assert onnx.load(exported.path).doc_string.partition("def ")[2] in program
    Image.open(stripes / "dawn" / "down" / "down0.png").save(tmp_path / "photo.jpg")
    program += "import sys; assert not {'torch', 'edm_train'} & set(sys.modules)"
    answer = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert answer.split()[0] == predict(run, tmp_path / "photo.jpg")["label"][0] == "down"


def test_an_open_set_ensemble_exports_with_its_threshold(quick, edm_train, tmp_path):
    split = tmp_path / "split.toml"
    known = '["across", "down"]'
    split.write_text(f'known = {known}\nunknown = ["checked"]\nsources = [{known}, {known}]')
    settings = {"setting": "open", "class_split": split, "keep_aspect": True, "steps": 4}
    model = fit(
        quick.replace(method="daml", target=("night", "noon"), **settings), tmp_path / "run"
    )
    result = edm_train(
        "export", "--ckpt", model.folder, "--out", out := tmp_path / "a/b.onnx", "--json"
    )
    about = metadata(out)
    assert (about["classes"], about["threshold"]) == (["across", "down"], None)
    assert about["margin_threshold"] == model.margin_threshold > 0
    assert result["agreeing"] == result["checked"] == 100


def test_a_frozen_transformer_is_in_the_file_and_int8_has_no_certificate(
    quick, certify, stripes, tmp_path, monkeypatch
):
    small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    layout = transformers.SiglipVisionConfig(hidden_size=32, image_size=24, patch_size=8, **small)
    transformers.SiglipVisionModel(layout).save_pretrained(tmp_path / "encoder")
    encoder = {"backbone": str(tmp_path / "encoder"), "weights": "pretrained", "frozen": True}
    run = certify(fit(quick.replace(**encoder), tmp_path / "run").folder, 0.5)
    whole = export(run, tmp_path / "whole.onnx", stripes / "dawn")
    rounded = export(run, tmp_path / "int8.onnx", stripes / "dawn", int8=True)
    assert (whole.agreeing, rounded.checked) == (30, 30)
    assert rounded.size_bytes < whole.size_bytes and rounded.max_difference > whole.max_difference
    assert [metadata(e.path)["referral_threshold"] for e in (whole, rounded)] == [0.5, None]

    session = onnxruntime.InferenceSession(rounded.path)
    images = np.random.default_rng(0).random((4, 3, 16, 16), np.float32)
    images[1:] *= np.array([0, 0.2, 0.6], np.float32)[:, None, None, None]
    alone = [session.run(None, {"images": image[None]})[0][0] for image in images]
    np.testing.assert_allclose(session.run(None, {"images": images})[0], alone, atol=1e-4)
    assert rounded.agreeing >= 28

    # The check refuses the quantiser's own graph, which has one scale for a batch.
    monkeypatch.setattr(graph, "_round_each_token_alone", lambda graph: None)
    with pytest.raises(RunError, match="other images in its batch"):
        export(run, tmp_path / "mixed.onnx", stripes / "dawn", int8=True)


@pytest.fixture
def traced_once(exported, monkeypatch):
    """Every export gets the graph of `run`, whatever its model."""
    monkeypatch.setattr(
        sys.modules[export.__module__], "trace", lambda *_: onnx.load(exported.path)
    )


def test_a_file_that_differs_from_its_model_replaces_nothing(run, traced_once, tmp_path):
    model = load_checkpoint(run)
    other = replace(model, preprocessing=replace(model.preprocessing, center_crop=0.8))
    (out := tmp_path / "model.onnx").write_text("the last good one")
    with pytest.raises(RunError, match="differ from torch's"):
        other.export(out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "the last good one")


def test_a_file_that_the_recipe_cannot_read_counts_against_it(run, traced_once, stripes, tmp_path):
    folder = shutil.copytree(stripes / "dawn" / "down", tmp_path / "check")
    tifffile.imwrite(
        odd := folder / "odd.tif",
        np.random.default_rng(0).random((9, 9, 3), np.float32),
        photometric="rgb",
    )
    with pytest.warns(InputWarning, match="odd.tif"):
        result = export(run, tmp_path / "model.onnx", check=folder)
    assert (result.checked, result.agreeing, result.disagreeing) == (11, 10, [str(odd)])


def test_a_model_whose_data_is_gone_still_exports(run, traced_once, tmp_path):
    model = load_checkpoint(run)
    moved = replace(model, config=model.config.replace(data=tmp_path / "gone"))
    assert moved.export(tmp_path / "model.onnx").checked == 0


@pytest.mark.parametrize("command", [["export"], ["predict", "photo.jpg"]])
def test_the_destination_is_checked_before_the_checkpoint(command, run, refusal):
    for out in (run, run / "config.json" / "out", run / "best.safetensors", run / "result.json"):
        assert "Change --out" in refusal(*command, "--ckpt", "absent", "--out", out)

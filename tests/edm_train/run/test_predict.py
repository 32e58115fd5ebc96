import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from edm_train import InputError, evaluate, fit, load_checkpoint, predict
from edm_train.base.errors import InputWarning


@pytest.fixture(scope="module")
def frozen_run(quick, tmp_path_factory):
    return fit(quick.replace(frozen=True), tmp_path_factory.mktemp("frozen")).folder


@pytest.fixture(scope="module")
def files(stripes):
    return [stripes / "dawn" / name / f"{name}0.png" for name in ("down", "across", "checked")]


def test_paths_pictures_and_tensors_get_the_same_answers_in_the_order_given(run, files):
    model = load_checkpoint(run)
    expected = model.predict(files)
    assert expected["path"].tolist() == [*map(str, files)]
    assert expected["label"].tolist() == ["down", "across", "checked"]
    pictures = [*map(Image.open, files)]
    tensor = torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2)
    for given in pictures, tensor, tensor / 255, [files[0], pictures[1], tensor[2]]:
        found = model.predict(given)
        pd.testing.assert_frame_equal(found.drop(columns="path"), expected.drop(columns="path"))
    for one in str(files[0]), files[0], pictures[0], tensor[0]:
        assert model.predict(one)["label"].tolist() == ["down"]


@pytest.mark.parametrize(
    "given", [torch.ones(3, 8, 8) - 2, torch.ones(8, 8, 3), np.ones((8, 8, 3)), [], None]
)
def test_what_is_no_picture_is_refused(given, run):
    with pytest.raises(InputError):
        predict(run, given)


@pytest.mark.parametrize("kind", ["run", "frozen_run"])
def test_it_gives_the_answers_that_were_scored_even_without_a_cache(
    kind, request, stripes, monkeypatch
):
    ckpt = request.getfixturevalue(kind)
    scored = evaluate(ckpt).domains["night"]
    monkeypatch.setenv("EDM_CACHE", str(ckpt / "config.json" / "no folder"))
    answers = predict(ckpt, stripes / "night")
    truth = answers["path"].str.extract(r"(\w+).\w+\.png")[0]
    assert (answers["label"] == truth).sum() == scored.correct_images


@pytest.mark.parametrize("kind", ["run", "frozen_run"])
def test_every_file_gets_a_row(kind, request, files, tmp_path, refusal):
    ckpt, out = request.getfixturevalue(kind), tmp_path / "answers.csv"
    (folder := tmp_path / "phone").mkdir()
    Image.open(files[0]).save(folder / "1.avif")
    for name in "2.HEIC", "3.dng", "4.png":
        (folder / name).write_text("no picture")
    assert "4.png" in refusal("predict", "--ckpt", ckpt, folder, "--out", out)
    rows = pd.read_csv(out)
    assert rows["error"].isna().tolist() == rows["label"].notna().tolist() == [1, 0, 0, 0]
    assert [bool(row.error) for row in predict(ckpt, folder).itertuples()] == [0, 1, 1, 1]
    assert predict(ckpt, folder / "4.png")["error"].tolist() == [rows["error"][3]]


def test_a_pixel_range_reads_another_cameras_files(run, files, tmp_path):
    Image.open(files[0]).convert("L").save(tmp_path / "8.png")
    grey = np.asarray(Image.open(tmp_path / "8.png"), np.uint16)
    Image.fromarray(1000 + 2 * grey).save(tmp_path / "16.png")
    answers = predict(run, tmp_path, pixel_range=(1000, 1510))
    assert answers["confidence"][0] == pytest.approx(answers["confidence"][1])


def test_a_certified_model_refers_the_doubtful_and_the_unreadable(
    run, certify, stripes, tmp_path, edm_train
):
    plain = predict(run, night := stripes / "night")
    assert "referred" not in plain
    certified = certify(run, threshold := plain["confidence"].median())
    answers = edm_train("predict", "--ckpt", certified, night, "--json")
    assert [a["referred"] for a in answers["predictions"]] == list(plain["confidence"] < threshold)
    assert answers["referred"] == 15
    summary = edm_train("predict", "--ckpt", certified, night, "--out", tmp_path / "out.csv")
    assert "15 of 30" in summary and ".png" not in summary
    assert pd.read_csv(tmp_path / "out.csv")["referred"].sum() == 15
    (tmp_path / "broken.png").touch()
    assert predict(certified, tmp_path / "broken.png")["referred"].all()


def test_a_threshold_does_not_pass_to_other_weights(run, frozen_run, certify, files):
    shutil.copy(frozen_run / "best.safetensors", certified := certify(run, 0.5))
    with pytest.warns(InputWarning, match="other weights"):
        assert "referred" not in predict(certified, files)


def test_below_a_given_threshold_the_answer_is_unknown(run, files):
    plain = predict(run, files)
    answers = predict(run, files, threshold=plain["confidence"].median())
    assert answers.index[answers["label"] == "unknown"].tolist() == [plain["confidence"].argmin()]
    assert answers["nearest"].tolist() == plain["label"].tolist()

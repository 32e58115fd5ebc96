import io
import json
import random
import subprocess
import sys

import pytest
import torch
from PIL import Image

from edm_train import Config, fit
from edm_train.__main__ import main
from edm_train.networks.tiny import Tiny
from tests.edm_train.data.samples import laid_out, mentions, picture, write


def checked(capsys, data, *flags):
    main(["check", "--data", str(data), "--json", *flags])
    return json.loads(capsys.readouterr().out)


def test_clean_data(tmp_path, capsys):
    found = checked(capsys, write(tmp_path, laid_out()))
    assert found["classes"] == ["cat", "dog", "train"]
    assert found["domains"] == {"art": 9, "photo": 9, "sketch": 9}
    assert found["problems"] == []


def test_every_problem_at_once(tmp_path, capsys):
    files = laid_out("{domain}/{split}/{label}/{name}")
    as_bitmap = io.BytesIO()
    Image.open(io.BytesIO(files["art/train/cat/1.png"])).save(as_bitmap, "BMP")
    files |= {
        "art/train/cat/half.png": picture(0)[:60],
        "art/train/cat/page.jpg": "<html>",
        "art/train/horse/1.png": picture(1),
        "sketch/train/cat/copy.bmp": as_bitmap.getvalue(),
        "photo/val/dog/copy.png": files["photo/train/dog/1.png"],
        "photo/train/dog/mislabelled.png": files["photo/train/cat/2.png"],
    }
    (write(tmp_path, files) / "photo/train/empty").mkdir()
    (tmp_path / "art/train/dog/link.png").symlink_to("gone")
    found = checked(capsys, tmp_path, "--target", "Sketch")
    for words in [
        ("half.png", "truncated"),
        ("page.jpg", "not an image"),
        ("link.png", "No such file"),
        ("photo has no image of horse",),
        ("photo/train/empty",),
        ("source art and the target sketch", "art/train/cat/1.png = sketch/train/cat/copy.bmp"),
        ("across the train and val splits", "photo/val/dog/copy.png"),
        ("different labels", "mislabelled.png"),
    ]:
        assert mentions(found["problems"], *words), words
    assert (len(found["unreadable"]), len(found["identical"])) == (3, 3)
    code_of = dict(zip(found["problems"], found["problem_codes"], strict=True))
    assert set(code_of.values()) == {"listing", "unreadable", "identical"}
    assert all(("Cannot read" in text) == (code == "unreadable") for text, code in code_of.items())
    assert mentions(checked(capsys, tmp_path)["problems"], "in art and sketch", "copy.bmp")
    with_photo = checked(capsys, tmp_path, "--target", "photo")["problems"]
    assert mentions(with_photo, "in art and sketch", "copy.bmp")
    assert not mentions(with_photo, "splits", "photo/val/dog/copy.png")

    main(["check", "--data", str(tmp_path), "--target", "sketch"])
    printed = capsys.readouterr().out
    assert all(problem in printed for problem in found["problems"])


def test_a_wrong_target(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        checked(capsys, write(tmp_path, laid_out()), "--target", "skech")
    assert "Did you mean sketch" in capsys.readouterr().err


def test_imbalance_is_judged_on_the_sources(tmp_path, capsys):
    write(tmp_path, laid_out() | {f"art/cat/x{n}.png": picture(n) for n in range(60)})
    heavy = checked(capsys, tmp_path, "--target", "sketch")["problems"]
    assert mentions(heavy, "66 images of cat and 6 of dog", "--balance")
    assert checked(capsys, tmp_path, "--target", "art")["problems"] == []
    assert checked(capsys, tmp_path, "--sources", "photo", "sketch")["problems"] == []


def test_a_copy_in_an_unused_domain_is_no_leak(tmp_path, capsys):
    write(tmp_path, laid_out() | {"art/cat/copy.png": picture("sketch", "cat", "0.png")})
    assert checked(capsys, tmp_path, "--target", "sketch")["problems"]
    assert not checked(capsys, tmp_path, "--target", "sketch", "--sources", "photo")["problems"]


def test_domains_named_like_splits(tmp_path, capsys):
    rows = [(d, c, "0.png") for d in ("train", "validation", "test") for c in ("cat", "dog")]
    write(tmp_path, laid_out(rows=rows))
    problems = checked(capsys, tmp_path, "--target", "validation")["problems"]
    assert mentions(problems, "will not train on test", "--sources")
    assert checked(capsys, tmp_path, "--target", "validation", "test")["problems"] == []


def test_a_pixel_range_must_rise(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        checked(capsys, tmp_path, "--pixel-range", "400", "-1000")
    assert "then a larger one" in capsys.readouterr().err


def test_a_target_may_be_a_folder_elsewhere(tmp_path, capsys):
    data = write(tmp_path / "data", laid_out())
    site = write(tmp_path / "site", {"1.png": picture("art", "cat", "0.png"), "2.png": ""})
    found = checked(capsys, data, "--target", str(site))
    assert (found["domains"]["site"], found["unreadable"]) == (2, [str(site / "2.png")])
    assert found["identical"] == [["art/cat/0.png", str(site / "1.png")]]


def test_a_recompressed_copy_is_a_near_copy(tmp_path, capsys):
    for name in (f"{d}/{c}/{n}" for d in "ab" for c in "xy" for n in range(5)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.frombytes("L", (12, 12), random.Random(name).randbytes(144))
        image = image.resize((96, 96))
        image.save(tmp_path / f"{name}.png")
    image.resize((64, 64)).save(tmp_path / "a/y/small.jpg", quality=80)
    found = checked(capsys, tmp_path)
    assert (found["near_copies"], found["identical"]) == ([["a/y/small.jpg", "b/y/4.png"]], [])


def test_a_frozen_run_finds_the_wrong_label(tmp_path, capsys, write_stripes):
    data = write_stripes(tmp_path / "data", domains=("dawn", "dusk"))
    (data / "dawn/down/down3.png").rename(data / "dawn/across/down3.png")
    torch.manual_seed(0)
    torch.save(Tiny().state_dict(), weights := tmp_path / "tiny.pt")
    settings = {"preset": "demo", "frozen": True, "weights": weights, "image_size": 16, "steps": 4}
    fit(Config(data=data, **settings), out=tmp_path / "run")
    main(["check", "--ckpt", str(tmp_path / "run"), "--json"])
    first = json.loads(capsys.readouterr().out)["doubted_labels"][0]
    assert (first["path"], first["predicted"]) == ("dawn/across/down3.png", "down")


def test_check_needs_no_torch(tmp_path):
    code = (
        "import sys; from edm_train.__main__ import main; main(); assert 'torch' not in sys.modules"
    )
    words = "check", "--data", write(tmp_path, laid_out()), "--target", "art"
    subprocess.run([sys.executable, "-c", code, *words], check=True, capture_output=True)

import io
import json

import pytest
from PIL import Image

from edm_train.commands.check import main
from tests.edm_train.data.samples import laid_out, mentions, picture, write


def checked(capsys, data, *flags):
    main(["--data", str(data), "--json", *flags])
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
    assert mentions(checked(capsys, tmp_path)["problems"], "in art and sketch", "copy.bmp")
    with_photo = checked(capsys, tmp_path, "--target", "photo")["problems"]
    assert mentions(with_photo, "in art and sketch", "copy.bmp")
    assert not mentions(with_photo, "splits", "photo/val/dog/copy.png")

    main(["--data", str(tmp_path), "--target", "sketch"])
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

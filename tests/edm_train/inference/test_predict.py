import shutil
from pathlib import Path

import pytest

from edm_train import evaluate, fit, predict
from edm_train.frozen.encoder import Encoder


@pytest.fixture(scope="module")
def frozen_run(quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("frozen")
    fit(quick.replace(frozen=True, lr=0.1), out)
    return out


def test_a_frozen_run_does_not_encode_an_image_again(frozen_run, stripes, tmp_path, monkeypatch):
    monkeypatch.delattr(Encoder, "module")
    answers = predict(frozen_run, [shutil.copytree(stripes / "night", tmp_path / "copy")])
    right = [answer.label == Path(answer.path).parent.name for answer in answers]
    assert sum(right) / 30 == evaluate(frozen_run).target_accuracy


@pytest.mark.parametrize("kind", ["run", "frozen_run"])
def test_unreadable_images_get_their_error_with_or_without_others(kind, request, stripes, tmp_path):
    ckpt, good = request.getfixturevalue(kind), stripes / "dawn" / "down" / "down0.png"
    (broken := tmp_path / "broken.png").write_text("no picture")
    (alone,) = predict(ckpt, [broken])
    assert alone.label is None and f"Cannot read {broken}" in alone.error
    assert predict(ckpt, [broken, good]) == [alone, *predict(ckpt, [good])]

"""A run remembers how its data was read."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from edm_train import Config, InputWarning, fit, load_checkpoint
from edm_train.config import presets


@pytest.mark.parametrize("pixel_range", [None, (0, 4080)])
def test_a_run_remembers_the_depth_of_its_images(quick, stripes, tmp_path, pixel_range):
    for path in stripes.rglob("*.png"):
        deep = tmp_path / "data" / path.relative_to(stripes)
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(16 * np.asarray(Image.open(path).convert("L"), np.uint16)).save(deep)
    fit(quick.replace(data=tmp_path / "data", steps=4, pixel_range=pixel_range), tmp_path / "run")
    model = load_checkpoint(tmp_path / "run")
    assert model.load_data().store.views(np.arange(9)).max() > 120
    first, second = model.predict([deep, Image.open(path).convert("L")]).confidence
    assert first == pytest.approx(second, abs=0.01)


def test_open_set_office_home_keeps_the_aspect():
    config = Config(data="x", preset="paper", setting="open", benchmark="office_home")
    assert config.keep_aspect
    assert not Config(**config.model_dump(exclude={"keep_aspect"})).keep_aspect


def test_a_run_from_before_keep_aspect_goes_on_squeezing(quick, tmp_path, monkeypatch):
    old, config = tmp_path / "old", quick.replace(steps=4)
    fit(config, old)
    record = json.loads((old / "config.json").read_text())
    del record["config"]["keep_aspect"]
    record["format_version"] = 1
    (old / "config.json").write_text(json.dumps(record))
    (old / "result.json").unlink()
    shutil.rmtree(old / "resume", ignore_errors=True)
    monkeypatch.setitem(presets.PRESETS["demo"], "keep_aspect", True)
    for run, keeps in (old, False), (tmp_path / "new", True):
        fit(config, run)
        assert load_checkpoint(run).preprocessing.keep_aspect == keeps


def test_a_test_folder_is_trained_on_only_if_named(quick, write_stripes, tmp_path):
    config = quick.replace(data=write_stripes(tmp_path / "data", ("train", "test")), target=())
    assert fit(config, tmp_path / "first", steps=1).targets == ("test",)
    named = fit(config, tmp_path / "named", steps=1, sources=["train", "test"])
    assert fit(from_run=named.folder, out=tmp_path / "next", steps=1).sources == ("test", "train")


def test_fit_warns_of_imbalance(quick, write_stripes, tmp_path):
    data = write_stripes(tmp_path / "data", ("dawn", "night"), images=20)
    for path in sorted(data.glob("dawn/down/*"))[2:]:
        path.unlink()
    with pytest.warns(InputWarning, match="heavily imbalanced"):
        fit(quick.replace(data=data, steps=1), tmp_path / "run")

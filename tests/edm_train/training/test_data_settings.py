"""A run remembers how its data was read."""

import json
import shutil

import numpy as np
from PIL import Image

from edm_train import Config, fit, load_checkpoint, predict
from edm_train.config import presets


def test_a_run_remembers_its_pixel_range(quick, stripes, tmp_path, edm_train, capsys):
    for path in stripes.rglob("*.png"):
        deep = tmp_path / "data" / path.relative_to(stripes)
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(16 * np.asarray(Image.open(path).convert("L"), np.uint16)).save(deep)
    config = quick.replace(data=tmp_path / "data", steps=4)
    fit(config, tmp_path / "faint")
    assert "use a sliver" in capsys.readouterr().err
    fit(config.replace(pixel_range=(0, 4080)), tmp_path / "run")
    assert "use a sliver" not in capsys.readouterr().err
    assert load_checkpoint(tmp_path / "run").load_data().store.views(np.arange(9)).max() > 120
    Image.open(path).convert("L").save(tmp_path / "shallow.png")
    first, second = predict(tmp_path / "run", [deep, tmp_path / "shallow.png"])
    assert abs(first.confidence - second.confidence) < 1e-6


def test_open_set_office_home_keeps_the_aspect():
    config = Config(data="x", preset="paper", setting="open", benchmark="office_home")
    assert config.keep_aspect
    assert not Config(**config.model_dump(exclude={"keep_aspect"})).keep_aspect


def test_a_run_from_before_keep_aspect_goes_on_squeezing(quick, tmp_path, monkeypatch):
    old, config = tmp_path / "old", quick.replace(steps=4)
    fit(config, old)
    record = json.loads((old / "config.json").read_text())
    del record["config"]["keep_aspect"]
    (old / "config.json").write_text(json.dumps(record))
    (old / "result.json").unlink()
    shutil.rmtree(old / "resume", ignore_errors=True)
    monkeypatch.setitem(presets.PRESETS["demo"], "keep_aspect", True)
    for run, keeps in (old, False), (tmp_path / "new", True):
        fit(config, run)
        assert load_checkpoint(run).preprocessing.keep_aspect == keeps


def test_fit_warns_of_split_names_and_imbalance(quick, write_stripes, tmp_path, capsys):
    data = write_stripes(tmp_path / "data", ("train", "val", "test"), images=20)
    for path in data.glob("*/down/*"):
        if len(list(path.parent.iterdir())) > 2:
            path.unlink()
    fit(quick.replace(data=data, target="val", steps=1), tmp_path / "run")
    warnings = capsys.readouterr().err
    assert "trains on test" in warnings
    assert "heavily imbalanced" in warnings

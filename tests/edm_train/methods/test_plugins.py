import json
import shutil
from pathlib import Path

import pytest
from torch.testing import assert_close

from edm_train.base import plugins
from edm_train.base.errors import InputError
from edm_train.methods import METHODS, find_method
from tests.edm_train.methods.workbench import build, make_batch, take_step

EXAMPLE = Path(__file__).parents[3] / "examples" / "custom_method.py"


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    before = set(METHODS)
    yield
    for name in set(METHODS) - before:
        del METHODS[name]


def test_the_example_trains_and_its_checkpoint_needs_no_plugin(edm_train, stripes, tmp_path):
    plugin, run = Path(shutil.copy(EXAMPLE, tmp_path)), tmp_path / "run"
    edm_train(
        *("fit", "--data", stripes, "--target", "night", "--preset", "demo", "--out", run),
        *("--image-size", 16, "--batch-size", 4, "--steps", 24, "--augment", "edm"),
        *("--plugin", plugin, "--method", "irm", "--irm.penalty-weight", 0.5),
    )
    result = json.loads((run / "result.json").read_text())
    assert result["target_accuracy"] >= 0.8
    assert result["config"]["method_settings"] == {"batch_norm": "pooled", "penalty_weight": 0.5}
    plugin.unlink()
    del METHODS["irm"]
    image = shutil.copy(stripes / "dawn" / "down" / "down0.png", tmp_path / "image.png")
    assert "down" in edm_train("predict", "--ckpt", run, image).split()


def test_the_example_s_penalty_has_its_closed_form():
    find_method("irm", str(EXAMPLE))
    plain, penalised = build("irm", penalty_weight=0), build("irm", penalty_weight=2)
    batch = make_batch()
    logits = plain.network(batch.images)
    slopes = (logits.softmax(1) * logits).sum(1) - logits[range(12), batch.labels]
    penalty = slopes.view(3, 4).mean(1).square().mean()
    assert_close(take_step(penalised, batch) - take_step(plain, batch), 2 * penalty)


@pytest.mark.parametrize(
    ("body", "message"),
    [("name = 'erm'", "is taken"), ("name = 'My.Method'", "lower-case"), ("pass", "needs a name")],
)
def test_a_name_that_no_flag_could_choose_is_refused(body, message, tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(f"from edm_train.methods import *\n@register\nclass Mine(Method): {body}")
    with pytest.raises(InputError, match=message):
        find_method("mine", str(plugin))


def test_a_missing_plugin_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a Python file"):
        find_method("mine", str(tmp_path / "absent.py"))

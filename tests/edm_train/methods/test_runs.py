"""Every method in the training loop, with its defaults."""

import json
import shutil

import pytest
from PIL import Image
from torch.testing import assert_close

from edm_train import fit
from edm_train.training.step import Learner
from tests.edm_train.methods.workbench import BUILT_IN


def briefly(quick, name):
    """Few steps, with an evaluation to resume from two before the end."""
    return quick.replace(method=name, steps=16, eval_every=14, basic_augment=False)


@pytest.fixture(scope="module")
def open_set(stripes, tmp_path_factory):
    """Each source lacks one of three known classes, and the target adds an unknown one."""
    root = tmp_path_factory.mktemp("open")
    shutil.copytree(stripes, root / "data")
    for domain in (root / "data").iterdir():
        (domain / "plain").mkdir()
        for index in range(3):
            Image.new("RGB", (20, 20), (index, len(domain.name), ord(domain.name[1]))).save(
                domain / "plain" / f"{index}.png"
            )
    known = ["across", "checked", "down"]
    sources = [[name for name in known if name != lacking] for lacking in known]
    split = root / "split.json"
    split.write_text(json.dumps({"sources": sources, "known": known, "unknown": ["plain"]}))
    return {"data": root / "data", "setting": "open", "class_split": split}


@pytest.fixture
def train_and_resume(tmp_path, monkeypatch):
    """Trains once, then again from a copy of the run made at `step`, to the same last bit."""

    def run(config, step):
        methods, steps_taken, take_step = {}, [], Learner.step

        def copying_step(learner, index):
            if index == step and not (tmp_path / "copy").exists():
                shutil.copytree(tmp_path / "run", tmp_path / "copy")
            methods[learner] = learner.method
            steps_taken.append(index)
            return take_step(learner, index)

        monkeypatch.setattr(Learner, "step", copying_step)
        result = fit(config, tmp_path / "run")
        steps_taken.clear()
        fit(config, tmp_path / "copy")
        assert steps_taken == list(range(step, config.steps))
        whole, resumed = methods.values()
        assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
        return result

    return run


@pytest.mark.parametrize("name", BUILT_IN)
def test_learns(name, quick, tmp_path):
    result = fit(briefly(quick, name), tmp_path)
    assert result.val_accuracy >= 0.8 and result.target_accuracy >= 0.8


@pytest.mark.parametrize("setting", ["closed", "open"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_learns_with_edm_and_resumes_exactly(name, setting, quick, open_set, train_and_resume):
    config = briefly(quick, name).replace(augment="edm", **open_set if setting == "open" else {})
    result = train_and_resume(config, config.eval_every)
    assert result.val_accuracy >= 0.8
    assert result.target_accuracy >= 0.7  # Of 30 images, where rounding alone moves a few.
    assert (result.auroc is not None) == (setting == "open")


def test_difex_resumes_while_its_teacher_trains(quick, train_and_resume):
    train_and_resume(quick.replace(method="difex-norm", steps=4, eval_every=2), step=-2)

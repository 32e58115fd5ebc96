import importlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = json.loads((Path(__file__).parent / "fixtures/released-names.json").read_text())


@pytest.mark.parametrize("path", RELEASED)
def test_every_released_function_and_class_imports_from_its_released_path(path):
    module = importlib.import_module(path)
    assert [name for name in RELEASED[path] if not callable(getattr(module, name, None))] == []


def test_a_moved_module_is_the_same_module():
    old, new = map(importlib.import_module, ("edm_train.learner", "edm_train.training.step"))
    assert old is new
    assert pickle.loads(b"cedm_train.learner\nLearner\n.") is new.Learner


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError, match="no_such_name"):
        from edm_train.training import no_such_name  # noqa: F401


def test_an_old_path_can_be_the_first_import():
    program = "from edm_train.config import CIRCUMSTANCES; import edm_train.settings"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0

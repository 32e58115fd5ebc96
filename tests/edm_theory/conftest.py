import json
import shutil

import numpy as np
import pytest

from edm_theory.__main__ import main
from edm_train import from_checkpoint, write_features


@pytest.fixture(scope="session", autouse=True)
def short_tail():
    """The tail certificate's 36 styles would otherwise take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edm_train.features.live.TAIL_IMAGES", 20)
        yield


@pytest.fixture
def edm_theory(capsys):
    """Runs `edm-theory` in this process; returns standard output, parsed if --json was given."""

    def run(*words):
        capsys.readouterr()
        main([str(word) for word in words])
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs `edm-theory` on bad input; returns the message, having checked that no number came."""

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        printed = capsys.readouterr()
        assert (stop.value.code, printed.out) == (2, "")
        return printed.err

    return run


@pytest.fixture(scope="session")
def run(demo_run, tmp_path_factory):
    """A copy of the digits run, which commands may write into."""
    return shutil.copytree(demo_run, tmp_path_factory.mktemp("theory") / "run")


@pytest.fixture(scope="session")
def few():
    """Flags for the smallest draws that give every result; `features_file` holds the same."""
    return "--max-synthetic", 2, "--repeats", 2, "--images", 8


@pytest.fixture(scope="session")
def features_file(run):
    path = run.parent / "features.npz"
    write_features(from_checkpoint(run), path, synthetic=2, repeats=2, images=8)
    return path


@pytest.fixture
def npz(tmp_path):
    """Writes arrays to a file, leaving out those that are None."""

    def write(**arrays):
        np.savez(tmp_path / "own.npz", **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / "own.npz"

    return write


@pytest.fixture
def sites(npz):
    """Writes a features file in which each domain moves four classes by a shift of its own."""

    def write(sources, targets, spread=1.0):
        rng, count = np.random.default_rng(0), sources + targets
        label, is_source = np.arange(40 * count) % 4, np.arange(40 * count) < 40 * sources
        shifts = spread * rng.normal(size=(count, 4)).repeat(40, axis=0)
        split = np.tile(np.repeat(["train", "val"], [24, 16]), count)
        return npz(
            features=6 * np.eye(4)[label] + shifts + rng.normal(size=shifts.shape),
            label=label,
            domain=np.repeat([f"d{index:02}" for index in range(count)], 40),
            role=np.where(is_source, "source", "target"),
            split=np.where(is_source, split, "test"),
            head_weight=np.eye(4),
            head_bias=np.zeros(4),
        )

    return write

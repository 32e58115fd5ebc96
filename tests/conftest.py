import json
import os
import socket

import numpy as np
import pytest
from PIL import Image

from edm_train import Config, fit
from edm_train.__main__ import main
from edm_train.base.devices import resolve_device, usable_gpus
from edm_train.data.layouts.discover import open_catalog
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes
from edm_train.training.step import Learner


def pytest_runtest_setup(item):
    is_rehearsal = os.environ.get("EDM_TEST_DEVICE") == "cpu"
    if item.get_closest_marker("cuda") and not (is_rehearsal or usable_gpus()):
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep the user's caches out of the tests, and the tests off the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDM_CACHE", str(tmp_path_factory.mktemp("cache")))
        resolve = socket.getaddrinfo

        def only_this_machine(host, *args, **kwargs):
            if host not in (None, "localhost", "127.0.0.1", "::1", os.uname().nodename):
                raise socket.gaierror(f"a test tried to reach {host}")
            return resolve(host, *args, **kwargs)

        patch.setattr(socket, "getaddrinfo", only_this_machine)
        yield


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory, isolated):
    """A finished run on digits. Copy it before writing to it."""
    out = tmp_path_factory.mktemp("demo") / "run"
    fit(Config(data="digits", target="faded", preset="demo", steps=120, device="cpu"), out)
    return out


@pytest.fixture(scope="session")
def write_stripes():
    """Writes easy data as folders: a class is a stripe pattern, and a domain a tint."""

    def write(root, domains=("dawn", "dusk", "night", "noon"), images=10, side=20):
        rng = np.random.default_rng(0)
        rows, columns = np.indices((side, side)) // 3 % 2
        patterns = {"across": rows, "checked": rows ^ columns, "down": columns}
        for domain in domains:
            tint = rng.uniform(20, 110, 3)
            for name, pattern in patterns.items():
                (root / domain / name).mkdir(parents=True)
                for index in range(images):
                    pixels = tint + 100 * pattern[..., None] + rng.uniform(0, 40, (side, side, 3))
                    image = Image.fromarray(pixels.astype(np.uint8))
                    image.save(root / domain / name / f"{name}{index}.png")
        return root

    return write


@pytest.fixture(scope="session")
def stripes(tmp_path_factory, write_stripes):
    """Four domains of three classes. Copy it before changing it."""
    return write_stripes(tmp_path_factory.mktemp("stripes"))


@pytest.fixture(scope="session")
def quick(stripes):
    """A configuration that trains on `stripes` in a fraction of a second."""
    return Config(
        data=stripes,
        target="night",
        preset="demo",
        image_size=16,
        batch_size=4,
        steps=12,
        eval_every=4,
        device="cpu",
    )


@pytest.fixture
def edm_train(capsys):
    """Runs `edm-train` in this process; returns standard output, parsed if --json was given."""

    def run(*words):
        main([str(word) for word in words])
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs `edm-train` on bad input; returns the message, having checked the exit status."""

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        assert stop.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="session")
def learner_for():
    """Builds the learner that `fit` would, for tests that take its steps themselves."""

    def build(config):
        catalog = open_catalog(config.data)
        config, task = resolve(config, catalog, Processes())
        sources = prepare_data(config, task, catalog).sources
        return Learner(config, task, sources, resolve_device(config.device))

    return build


@pytest.fixture(scope="session")
def metrics_of():
    return lambda run: list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))

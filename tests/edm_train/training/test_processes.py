import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from edm_train import InputError, fit
from edm_train.data.layouts.discover import open_catalog
from edm_train.training.planning import resolve
from edm_train.training.processes import Processes

# BatchNorm sees only its own process's slice, so an exact comparison has to switch it off.
WITHOUT_BATCH_STATISTICS = """
from edm_train.methods import Method, register
from torch.nn.functional import cross_entropy

@register
class Still(Method):
    name = "still"
    distributable = True

    def loss(self, batch):
        return cross_entropy(self.network.eval()(batch.images), batch.labels)
"""


def test_two_processes_train_as_one_does(quick, tmp_path, monkeypatch, metrics_of):
    monkeypatch.setattr("edm_train.methods.base.METHODS", {})
    plugin, settings = tmp_path / "still.py", tmp_path / "run.json"
    plugin.write_text(WITHOUT_BATCH_STATISTICS)
    config = quick.replace(method="still", plugin=plugin, augment="edm", optimizer="sgd", lr=0.05)
    fit(config, tmp_path / "one")
    settings.write_text(config.model_dump_json())
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    command = "-m", "edm_train", "fit", "--config", settings, "--out", tmp_path / "two", "--json"
    done = subprocess.run([*torchrun, *rendezvous, *command], capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["hardware"].startswith("2 processes")
    one, two = (load_file(tmp_path / run / "best.safetensors") for run in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-3)
    losses = [[line["train_loss"] for line in metrics_of(tmp_path / run)] for run in ("one", "two")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"), [({"method": "coral"}, "cannot be split"), ({"batch_size": 5}, "multiple")]
)
def test_what_cannot_be_distributed_refuses(quick, change, cause):
    with pytest.raises(InputError, match=cause):
        resolve(quick.replace(**change), open_catalog(quick.data), Processes(0, 2))

"""No library that we load reports on its user."""

import os
import subprocess
import sys
from pathlib import Path

from edm_train.base import telemetry

JOB = """
import sys

def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        print("NETWORK", arguments)
        raise OSError

sys.addaudithook(refuse)
from edm_train import fit

model = fit(sys.argv[1], "run", backbone="test_vit", weights="none", frozen=True, image_size=32)
model.export("model.onnx")

import huggingface_hub.constants
assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
"""


def test_fit_and_export_leave_no_id_and_look_up_no_host(stripes, tmp_path):
    (home := tmp_path / "home").mkdir()
    # A user's environment: these libraries keep quiet by themselves where they see a CI's.
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(telemetry.__file__).parents[1]),
        "HOME": str(home),
        "EDM_CACHE": str(tmp_path / "cache"),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", JOB, stripes]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert [path for path in home.rglob("*") if path.is_file()] == []

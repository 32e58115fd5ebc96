"""Which GPU is taken, and what its arithmetic is called, with torch's answers mocked."""

from contextlib import nullcontext

import pytest
import torch

from edm_train import InputError, InputWarning, fit
from edm_train.base.devices import resolve_device, training_arithmetic, unrounded
from edm_train.networks import kernels
from edm_train.studies.sweeps.local import _devices_for
from edm_train.studies.sweeps.plan import PlannedRun

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
GTX_1080, V100, T4, RTX_4090, H100 = (6, 1), (7, 0), (7, 5), (8, 9), (9, 0)


@pytest.fixture
def machine(monkeypatch):
    def with_gpus(*capabilities, built=CUDA_13):
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "get_arch_list": built.split,
            "get_device_capability": lambda gpu: capabilities[gpu.index or 0],
            "get_device_name": lambda gpu: "Card",
            "is_tf32_supported": lambda: capabilities[0] >= (8, 0),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return with_gpus


@pytest.mark.parametrize(
    ("gpu", "built"),
    [(T4, CUDA_13), (RTX_4090, CUDA_13), ((13, 0), CUDA_13), (H100, "sm_90a"), (H100, "gfx90a")],
)
def test_a_gpu_with_kernels_is_taken(machine, gpu, built):
    machine(gpu, built=built)
    assert resolve_device("auto") == torch.device("cuda")


@pytest.mark.parametrize(
    ("gpu", "built"), [(GTX_1080, CUDA_13), (V100, CUDA_13), ((12, 0), "sm_60 sm_90")]
)
def test_a_gpu_without_kernels_gives_way_to_the_cpu(machine, quick, tmp_path, gpu, built):
    machine(gpu, built=built)
    with pytest.warns(InputWarning, match=f"Using the CPU.*no kernels.*{gpu[0]}.{gpu[1]}"):
        assert resolve_device("auto") == torch.device("cpu")
    assert _devices_for([PlannedRun(quick.replace(device="auto"), tmp_path)]) == ["cpu"]
    with pytest.raises(InputError, match="no kernels"):
        resolve_device("cuda")


def test_only_the_gpus_with_kernels_are_used(machine, quick, tmp_path):
    machine(GTX_1080, H100, H100)
    assert resolve_device("auto") == torch.device("cuda:1")
    assert _devices_for([PlannedRun(quick.replace(device="cuda"), tmp_path)]) == [
        "cuda:1",
        "cuda:2",
    ]


@pytest.mark.parametrize(
    ("gpu", "precision", "is_unrounded", "expected"),
    [
        (H100, "float32", False, "tf32"),
        (H100, "float32", True, "float32"),
        (H100, "bfloat16", False, "bfloat16"),
        (T4, "float32", False, "float32"),
    ],
)
def test_tf32_is_named(machine, gpu, precision, is_unrounded, expected):
    machine(gpu)
    with unrounded() if is_unrounded else nullcontext():
        assert training_arithmetic(precision, torch.device("cuda")) == expected
        assert training_arithmetic(precision, torch.device("cpu")) == precision


@pytest.mark.parametrize(("arithmetic", "expected"), [("tf32", "tf32"), ("float32", "ieee")])
def test_the_peak_is_measured_in_the_works_arithmetic(monkeypatch, arithmetic, expected):
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    seen = set()
    monkeypatch.setattr(kernels, "linear", lambda a, b: seen.add(matmul.fp32_precision) or a)
    kernels.machine_gflops(torch.device("cpu"), arithmetic)
    assert (seen, matmul.fp32_precision) == ({expected}, before)


def test_a_run_in_tf32_says_so_resumes_and_shares_a_table(quick, edm_train, tmp_path, monkeypatch):
    def interrupt(evaluation):
        raise KeyboardInterrupt

    config = quick.replace(precision="float32")
    fit(config, tmp_path / "on a cpu", seed=1)
    monkeypatch.setattr("edm_train.base.devices.has_bfloat16", lambda device: True)
    monkeypatch.setattr(
        "edm_train.training.step.training_arithmetic",
        lambda precision, device: precision.replace("float32", "tf32"),
    )
    with pytest.raises(KeyboardInterrupt):
        fit(config, tmp_path / "run", callbacks=[interrupt])
    assert fit(config, tmp_path / "run").precision == "tf32"
    (table,) = edm_train("results", tmp_path, "--json")["tables"]
    assert "Trained in TF32: 1 of 2 runs." in table["notes"][0]

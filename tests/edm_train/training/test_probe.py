"""Fine-tuning that starts from a linear probe."""

import copy

import pytest
import torch
from safetensors.torch import load_file

from edm_train import fit
from edm_train.networks.classifier import classifiers


@pytest.mark.parametrize("method", ["erm", "erm-ensemble", "difex-ori"])
def test_each_head_fits_new_batches_and_no_other_weight_moves(learner_for, quick, method):
    learner = learner_for(quick.replace(method=method, linear_probe=True, steps=400))
    before = copy.deepcopy(classifiers(learner.method.network))
    learner.probe()
    batches = [learner.batch(step) for step in range(10)]

    def accuracy(network):
        return torch.cat([network(b.images).argmax(1) == b.labels for b in batches]).float().mean()

    for old, new in zip(before, classifiers(learner.method.network), strict=True):
        assert accuracy(new) > accuracy(old) + 0.15
        assert all(map(torch.equal, old.backbone.parameters(), new.backbone.parameters()))


def test_runs_with_and_without_edm_start_alike(learner_for, quick):
    pair = [learner_for(quick.replace(linear_probe=True, augment=name)) for name in ("none", "edm")]
    for learner in pair:
        learner.probe()
    torch.testing.assert_close(*(learner.method.state_dict() for learner in pair), rtol=0, atol=0)


def test_a_trained_head_is_kept(learner_for, quick, tmp_path):
    start = fit(quick, tmp_path / "start")
    learner = learner_for(quick.replace(linear_probe=True, from_run=tmp_path / "start"))
    learner.probe()
    torch.testing.assert_close(learner.method.network.head.weight, start.network.head.weight)


def test_a_run_probes_once_even_if_it_resumes(quick, tmp_path):
    def stop(evaluation):
        if evaluation.step == 8:
            raise KeyboardInterrupt

    config = quick.replace(linear_probe=True, trivial_augment=1)
    with pytest.raises(KeyboardInterrupt):
        fit(config, tmp_path / "resumed", callbacks=[stop])
    runs = {"resumed": config, "whole": config, "plain": config.replace(linear_probe=False)}
    for name, config in runs.items():
        fit(config, tmp_path / name)
    resumed, whole, plain = (load_file(tmp_path / name / "best.safetensors") for name in runs)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not torch.allclose(plain["head.weight"], whole["head.weight"], atol=0.05)

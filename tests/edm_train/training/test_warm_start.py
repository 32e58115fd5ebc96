import shutil
from unittest.mock import Mock

import pytest
import torch

from edm_train import Config, InputError, evaluate, fit, load_checkpoint
from edm_train.run import trained

IMAGES = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def runs(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starts")
    fit(quick.replace(split_seed=3), folder / "tuned")
    fit(quick.replace(split_seed=3, frozen=True, method="coral"), folder / "frozen")
    return folder


def logits(network):
    return network.eval()(IMAGES).detach()


@pytest.mark.parametrize(("start", "frozen"), [("tuned", 0), ("frozen", 0), ("frozen", 1)])
def test_training_starts_from_the_very_same_function(runs, start, frozen, stripes, learner_for):
    learner = learner_for(
        Config(data=stripes, from_run=runs / start, frozen=frozen, solve_head=False)
    )
    network = learner.method.network
    torch.testing.assert_close(logits(network), logits(load_checkpoint(runs / start).network))
    assert any("conv1" in name for name, _ in network.named_parameters()) == (not frozen)


def test_a_trained_backbone_can_be_frozen(runs, stripes, learner_for):
    network = learner_for(Config(data=stripes, from_run=runs / "tuned", frozen=True)).method.network
    expected = load_checkpoint(runs / "tuned").network.features(IMAGES)
    torch.testing.assert_close(network.backbone.encoder(IMAGES), expected)


def test_the_command_takes_data_and_split_from_the_run(runs, tmp_path, edm_train):
    flags = "--no-frozen", "--steps", 2, "--lr", 10, "--out", tmp_path, "--json"
    result = edm_train("fit", "--from", runs / "frozen", *flags)
    assert (result["targets"], result["config"]["split_seed"]) == (["night"], 3)
    assert result["val_accuracy"] >= load_checkpoint(runs / "frozen").selection.val_accuracy
    assert load_checkpoint(tmp_path).selection.compared == 2 + 1
    assert evaluate(tmp_path).val_accuracy == result["val_accuracy"]


def test_a_head_is_matched_by_class_name(runs, stripes, tmp_path, learner_for):
    data = shutil.copytree(stripes, tmp_path / "data", ignore=shutil.ignore_patterns("across"))
    head = learner_for(Config(data=data, from_run=runs / "tuned")).method.network.head
    assert torch.equal(head.weight, load_checkpoint(runs / "tuned").network.head.weight[1:])


def test_what_the_start_trained_on_does_not_pass_for_unseen(runs, stripes, tmp_path):
    config = Config(data=stripes, from_run=runs / "tuned", steps=1)
    with pytest.raises(InputError, match="was trained on dawn"):
        fit(config.replace(target="dawn"), tmp_path)
    with pytest.raises(InputError, match="Leave out `backbone`"):
        fit(config.replace(backbone="resnet18"), tmp_path)


def test_another_target_does_not_make_the_old_one_a_source(runs, write_stripes, tmp_path):
    site = write_stripes(tmp_path, ["site"], side=21) / "site"
    model = fit(from_run=runs / "frozen", target=site, out=tmp_path / "run")
    assert (model.sources, model.targets) == (("dawn", "dusk", "noon"), ("site",))


def test_labelled_target_images_are_trained_on_and_never_scored(
    runs, stripes, tmp_path, learner_for
):
    rows = [f"night/down/down{index}.png,across" for index in range(4)]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    config = Config(data=stripes, from_run=runs / "frozen", labels=labels, steps=4)
    *_, added = learner_for(config).batch(0).groups()
    assert set(added.labels.tolist()) == {0}  # The file's word counts, not the folder's.
    assert len(added.images.unique(dim=0)) == 4
    result = fit(config, tmp_path / "run")
    assert (result.target_labels, result.target_scores["night"].images) == (4, 26)
    assert evaluate(tmp_path / "run").domains["night"].images == 26
    again = fit(Config(data=stripes, from_run=tmp_path / "run", steps=1), tmp_path / "again")
    assert (again.target_labels, again.target_scores["night"].images) == (4, 26)


def test_the_starting_run_is_read_once(quick, tmp_path, monkeypatch):
    start = fit(quick, tmp_path / "first")
    reading = Mock(wraps=trained.read_tensors)
    monkeypatch.setattr(trained, "read_tensors", reading)
    fit(quick, tmp_path / "second", from_run=start)
    assert [call.args[0] for call in reading.call_args_list].count(start.path) == 1

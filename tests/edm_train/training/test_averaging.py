import pytest
import torch
from torch import nn

from edm_train import evaluate, fit, load_checkpoint
from edm_train.training.averaging import EMA, SWAD, recompute_batchnorm


def test_ema_of_zero_one_one_is_three_quarters():
    network, ema = nn.BatchNorm1d(1), EMA(nn.BatchNorm1d(1), decay=0.5)
    for index, value in enumerate([0, 1, 1]):
        network.weight.data.fill_(value)
        network.running_mean.fill_(value)
        ema.update(network, is_first=index == 0)
    assert (ema.shadow.weight.item(), ema.shadow.running_mean.item()) == (0.75, 0.75)


@pytest.mark.parametrize(
    ("losses", "segments"),
    [
        ([5, 3, 2, 2.1, 2.2, 2.3, *[9] * 6], [3, 4, 5, 6]),
        ([5, 3, 2, 2.1, 2.2, 2.3, *[9] * 6, *[1] * 8], [3, 4, 5, 6]),
        ([2, 2, 2, *[9] * 5, 2, *[9] * 6], range(1, 10)),
        ([2, 2, 2, *[9] * 5], range(1, 9)),
        (range(10, 0, -1), [10]),
    ],
)
def test_swad_averages_exactly_the_valley(losses, segments):
    losses, swad = list(losses), SWAD()
    for done, weights in enumerate(torch.eye(len(losses)), start=1):
        swad.update([0.5 * weights])
        swad.update([1.5 * weights])
        swad.end_segment(losses[:done])
        assert len(swad.sums) <= 7
    expected = [(number in segments) / len(segments) for number in range(1, len(losses) + 1)]
    assert swad.average(losses).tolist() == pytest.approx(expected)


def test_batchnorm_is_recomputed_unless_frozen():
    network = nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1).eval())
    network[1].running_mean.fill_(7)
    recompute_batchnorm(network, [torch.tensor([[0.0], [2.0]]), torch.tensor([[4.0], [6.0]])])
    assert [layer.running_mean.item() for layer in network] == [3, 7]


@pytest.mark.parametrize(("average", "compared"), [("ema", 4), ("swad", 10)])
def test_averaging_is_kept_but_never_feeds_back(quick, tmp_path, metrics_of, average, compared):
    config = quick.replace(steps=40, eval_every=10, augment="edm")
    fit(config, tmp_path / "plain")
    result = fit(config.replace(average=average), tmp_path / average)
    losses = [[line["train_loss"] for line in metrics_of(run)] for run in tmp_path.iterdir()]
    assert losses[0] == losses[1]
    plain, averaged = load_checkpoint(tmp_path / "plain"), load_checkpoint(tmp_path / average)
    assert not torch.equal(plain.network.head.weight, averaged.network.head.weight)
    assert averaged.selection.compared == compared
    assert evaluate(tmp_path / average).val_accuracy == result.val_accuracy > 0.9

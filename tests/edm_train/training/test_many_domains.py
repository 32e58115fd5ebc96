import pytest
import torch

from edm_train import fit
from edm_train.augment.edm import EDM
from edm_train.base.errors import InputError
from edm_train.data.layouts.discover import open_catalog
from edm_train.methods import METHODS
from edm_train.networks.tiny import Tiny
from edm_train.styles import StyleSampler
from edm_train.training.batches import Batches
from edm_train.training.planning import resolve
from edm_train.training.processes import Processes

NAMES = [f"site{n:02}" for n in range(24)]


@pytest.fixture(scope="module")
def many(quick, write_stripes, tmp_path_factory):
    data = write_stripes(tmp_path_factory.mktemp("sites"), NAMES, images=3, side=16)
    return quick.replace(data=data, target=(), steps=2)


def planned(config, **changes):
    return resolve(config.replace(**changes), open_catalog(config.data), Processes())


def test_patterns_name_domains(many):
    _, task = planned(many, target=("SITE2?", "site00"), sources="site0[0-2],site1*")
    assert task.targets == (*NAMES[20:], "site00")
    assert task.sources == (*NAMES[1:3], *NAMES[10:20])


def test_a_name_is_not_taken_for_a_pattern(quick, write_stripes, tmp_path):
    data = write_stripes(tmp_path, ["lab[1]", "lab1", "lab2"], images=2)
    assert planned(quick.replace(data=data), target="lab[1]")[1].targets == ("lab[1]",)


def test_random_domains_are_nested_and_recorded(many):
    config, task = planned(many, target="site00", holdout_domains=6, max_sources=5)
    assert (len(task.targets), len(task.sources)) == (7, 5)
    assert not set(task.targets) & set(task.sources)
    assert planned(config) == (config, task)
    _, larger = planned(config, max_sources=9, seed=1)
    assert larger.targets == task.targets and set(task.sources) < set(larger.sources)
    assert planned(config, split_seed=1)[1].targets != task.targets


def test_domains_are_held_out_from_the_named_sources(many):
    config, task = planned(many, sources="site1*", holdout_domains=3)
    assert sorted(task.sources + task.targets) == NAMES[10:20]
    assert planned(config) == (config, task)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "lab*"}, "matches none of the domains"),
        ({"target": "site0*", "sources": "site01"}, "in both `sources` and `target`"),
        ({"target": "site0*", "sources": "site0?"}, "matches only targets"),
        ({"holdout_domains": 24}, "leaves nothing to train on"),
        ({"domains_per_batch": 1, "augment": "edm"}, "edm needs at least 2 sources in a batch"),
        ({"domains_per_batch": 1, "method": "dann"}, "dann needs at least 2 sources in a batch"),
        ({"domains_per_batch": 4, "method": "daml"}, "a network for each of the 24 sources"),
    ],
)
def test_refusals(many, changes, message):
    with pytest.raises(InputError, match=message):
        planned(many, **changes)


def test_a_batch_holds_a_few_sources_under_their_own_numbers(learner_for, many):
    learner = learner_for(many.replace(domains_per_batch=3, augment="edm"))
    sampler, seen = learner.batches.sampler, set()
    catalog = learner.batches.sources.store.catalog
    for step in range(60):
        batch = learner.batch(step)
        assert batch.sizes == (4, 4, 4, 12)
        assert batch.real.domains.tolist() == catalog.domain[sampler.draw(step, 0)[0]].tolist()
        assert len(batch.real.domains.unique()) == 3
        assert batch.synthetic.domains.unique().tolist() == [24]
        seen.update(batch.real.domains.tolist())
    assert seen == set(range(24))


def test_processes_draw_the_same_sources(learner_for, many):
    whole = learner_for(many.replace(domains_per_batch=3)).batches
    for rank in (0, 1):
        half = Batches(whole.sources, whole.config, Processes(rank, 2), torch.device("cpu"))
        assert torch.equal(half.batch(5).domains, whole.batch(5).domains[::2])


def test_drawing_every_source_changes_nothing(learner_for, quick):
    plain, drawn = (
        learner_for(quick.replace(augment="edm", domains_per_batch=k)) for k in (None, 9)
    )
    assert torch.equal(plain.batch(3).images, drawn.batch(3).images)


def test_frozen_batches_hold_a_few_sources(learner_for, many, tmp_path):
    torch.save(Tiny().state_dict(), tmp_path / "tiny.pt")
    config = many.replace(frozen=True, weights=tmp_path / "tiny.pt", augment="edm", max_sources=6)
    learner = learner_for(config.replace(domains_per_batch=2))
    batch = learner.batch(0)
    assert batch.sizes == (4, 4, 8)
    assert batch.domains.unique().tolist() == [*learner.batches.sampler.sources(0, 0), 6]


@pytest.mark.parametrize("name", [n for n, m in METHODS.items() if not m.network_per_source])
def test_methods_step_on_a_few_sources(learner_for, many, name):
    config = many.replace(method=name, augment="edm", max_sources=5, domains_per_batch=2)
    assert learner_for(config).step(0).isfinite()


def test_groupdro_raises_only_the_drawn_sources(learner_for, many):
    learner = learner_for(many.replace(method="groupdro", domains_per_batch=3))
    learner.step(0)
    weights = learner.method.log_weights
    raised = (weights > weights.min()).nonzero().ravel()
    assert raised.tolist() == learner.batches.sampler.sources(0, 0).tolist()


def test_edm_mixes_only_the_domains_asked_for():
    images, domains = torch.randn(6, 1, 8, 8), torch.arange(6)
    edm = EDM(6, "inter", seed=0)
    edm(images + 100 * (domains > 1)[:, None, None, None], domains)
    assert edm(images[:2], domains[:2], among=domains[:2]).mean().abs() < 1
    assert edm(images[:2], domains[:2]).mean() > 5


def test_contrast_follows_the_squared_weights():
    # For Dirichlet(1/2) weights, the squares sum to 3 / (N + 2) on average.
    assert StyleSampler("inter").contrast_kept(60) == pytest.approx((3 / 62) ** 0.5, rel=0.05)


def test_fit_sums_up_and_warns_of_fading(many, tmp_path, caplog, recwarn):
    config = many.replace(augment="edm", holdout_domains=2, batch_size=1)
    with caplog.at_level("INFO"):
        fit(config.replace(domains_per_batch=4), tmp_path / "few")
    assert "22 sources (" in caplog.text and "source site" not in caplog.text
    assert not any("contrast" in str(warning.message) for warning in recwarn)
    with pytest.warns(UserWarning, match=r"fade to 0\.[34]"):
        fit(config, tmp_path / "all")


def test_a_run_that_starts_from_another_keeps_its_domains(many, tmp_path):
    first = fit(many.replace(holdout_domains=3, max_sources=4), tmp_path / "first")
    same = fit(from_run=first.folder, out=tmp_path / "same", steps=1)
    assert (same.sources, same.targets) == (first.sources, first.targets)
    one = fit(from_run=first.folder, target=first.targets[0], out=tmp_path / "one", steps=1)
    assert (one.sources, one.targets) == (first.sources, first.targets[:1])

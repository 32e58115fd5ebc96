import numpy as np
import pytest
import torch

from edm_theory.api import radius
from edm_train import InputError, fit
from edm_train.augment import (
    AUGMENTATIONS,
    Augmentation,
    Restyling,
    Style,
    find_augmentation,
    register,
)
from edm_train.augment.edm import image_styles
from edm_train.base.randomness import stream
from edm_train.styles import pooled_style

TRANSFORMS = [n for n, cls in AUGMENTATIONS.items() if cls.adds_domain and not cls.reads_target]


def test_the_example_pixelates_the_copy_and_leaves_the_real_batch(learner_for, quick, example):
    plain = learner_for(quick)
    blocky = learner_for(quick.replace(augment="blocky", plugin=example))
    widths = set()
    for step in range(6):
        batch = blocky.batch(step)
        assert torch.equal(batch.real.images, plain.batch(step).images)
        widths.add(batch.synthetic.images.unique_consecutive(dim=3).shape[3])
    assert len(widths) > 1 and max(widths) <= 8


def test_a_run_with_the_example_differs_from_a_plain_one(quick, example, tmp_path, metrics_of):
    fit(quick, tmp_path / "plain")
    result = fit(quick.replace(augment="blocky", plugin=example), tmp_path / "blocky")
    assert result.config.augment == "blocky"
    assert metrics_of(tmp_path / "blocky") != metrics_of(tmp_path / "plain")


def test_a_plugin_runs_once_unless_it_is_edited(tmp_path, capsys):
    plugin = tmp_path / "noisy.py"
    for word in ("first", "second"):
        plugin.write_text(f"print('{word}')")
        for _ in range(3):
            find_augmentation("edm", plugin)
    assert capsys.readouterr().out.split() == ["first", "second"]


@pytest.mark.parametrize("name", ["edm", "control", "all"])
def test_a_taken_name_is_refused(name):
    with pytest.raises(InputError, match="is taken"):
        register(type("Mine", (Augmentation,), {"name": name}))


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean edm-wide"):
        find_augmentation("edm_wide")


def test_a_transform_gets_the_unit_range_and_must_keep_the_shape(learner_for, quick):
    seen = []

    @register
    class Cropped(Augmentation):
        name = "cropped"

        def transform(self, images, parameters):
            seen.append(images)
            return images[..., 1:]

    learner = learner_for(quick.replace(augment="cropped"))
    with pytest.raises(InputError, match=r"shaped like its input, \(12, 3, 16, 16\)"):
        learner.batch(0)
    normalised = learner.augmentation.sources.preprocessing.normalise(seen[0])
    torch.testing.assert_close(normalised, learner.batches.batch(0).images)


def test_torch_s_generator_follows_the_step_and_is_left_as_it_was(learner_for, quick):
    @register
    class Static(Augmentation):
        name = "static"

        def transform(self, images, parameters):
            return torch.rand_like(images)

    learner, before = learner_for(quick.replace(augment="static")), torch.get_rng_state()
    first, other, again = (learner.batch(step).synthetic.images for step in (0, 1, 0))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_restyling_moves_every_source_to_the_drawn_style(learner_for, quick):
    @register
    class Fixed(Restyling):
        name = "fixed"

        def draw_style(self, sources, rng):
            return Style(np.array([1, 2, 3]), np.array([0.1, 0.2, 0.3]))

    augmentation = learner_for(quick.replace(augment="fixed")).augmentation
    new = augmentation.new_domain(stream(0))
    for source, rows in enumerate(augmentation.sources.rows):
        domains = torch.full((len(rows),), source)
        moved = augmentation.apply(augmentation.sources.read(rows), domains, new)
        style = pooled_style(image_styles(moved).numpy())
        assert style == pytest.approx([1, 2, 3, 0.1, 0.2, 0.3], abs=1e-4)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_fixed_copies_depend_on_neither_batching_nor_training(learner_for, quick, name):
    learner = learner_for(quick.replace(augment=name))
    batch = learner.batches.batch(0)

    def copies(rows):
        rngs = [stream(0, "views", row) for row in rows]
        return learner.augmentation.apply_each(batch.images[rows], batch.domains[rows], rngs)

    whole = copies(list(range(12)))
    learner.batch(1)
    assert torch.equal(copies([7, 2]), whole[[7, 2]])
    assert not torch.allclose(whole, batch.images, atol=0.01)


def test_aimed_gives_the_copy_the_targets_style_and_is_recorded_as_not_blind(quick, tmp_path):
    model = fit(quick.replace(augment="aimed"), tmp_path / "run")
    assert model.config.target_informed
    r = radius(model, space="style", curves=["aimed", "edm"])
    assert r.curves["aimed"].r[-1] < 0.05 * r.curves["edm"].r[-1]


def test_aimed_needs_a_target(quick, tmp_path):
    with pytest.raises(InputError, match="target"):
        fit(quick.replace(augment="aimed", target=()), tmp_path / "run")

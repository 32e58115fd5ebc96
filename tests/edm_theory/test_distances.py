import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from edm_theory.api import distances, from_checkpoint, from_features
from edm_theory.common.theme import render
from edm_theory.maths.transport import w1

CLOUD = np.random.default_rng(0).normal(size=(40, 2))
SHIFTED = {
    "features": np.vstack([CLOUD, CLOUD + np.array([3, 4])]),
    "domain": np.repeat(["a", "b"], 40),
}
HEAD = {"head_weight": np.eye(2), "head_bias": np.zeros(2)}


@pytest.mark.parametrize(
    ("estimator", "expected", "tolerance"),
    [("exact", 5, 1e-6), ("sinkhorn", 5, 0.3), ("sliced", 10 / np.pi, 0.3)],
)
def test_equal_domains_are_used_whole(edm_theory, npz, estimator, expected, tolerance):
    result = edm_theory(
        "distances", "--features", npz(**SHIFTED), "--estimator", estimator, "--json"
    )
    assert result["domains"] == ["a", "b"]
    assert result["distance"] == pytest.approx(expected * (1 - np.eye(2)), abs=tolerance)
    assert 0 < result["floor"]["a"] < 1
    assert (result["samples"]["a"], result["floor_samples"]["a"]) == (40, 20)
    assert (result["kind"] == "exact") == (estimator == "exact")
    assert estimator in result["metric"].lower()


@pytest.mark.parametrize("space", ["features", "style"])
def test_samples_of_one_distribution_lie_one_floor_apart(npz, space):
    rng = np.random.default_rng(0)
    arrays = {"features": rng.normal(size=(400, 4)), "style": rng.random((400, 200))}
    result = distances(from_features(npz(**arrays, domain=[0, 1] * 200)), space=space)
    assert result.in_floors[0] == pytest.approx([0, 1], abs=0.07)


def test_a_sliced_interval_covers_the_choice_of_directions(npz):
    result = distances(from_features(npz(**SHIFTED)), estimator="sliced")
    assert result.low[0][1] < 10 / np.pi < result.high[0][1]


def test_logits_may_differ_from_the_heads_by_rounding_and_a_shift(npz):
    logits = (SHIFTED["features"] + 7).astype(np.float16)
    subject = from_features(npz(**SHIFTED, **HEAD, logits=logits))
    assert np.array_equal(subject.logits, logits)


def test_many_rows_are_sampled_in_little_memory_and_said_to_be(npz):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100_000, 1)) + np.repeat([[0], [3]], [30_000, 70_000], axis=0)
    subject = from_features(npz(features=features, domain=np.repeat([0, 1], [30_000, 70_000])))
    tracemalloc.start()
    result = distances(subject, max_samples=200, repeats=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert result.low[0][1] < 3 < result.high[0][1]
    assert "Sampled 200 rows" in result.sampling
    assert result.samples == result.floor_samples == {"0": 200, "1": 200}


def test_the_class_conditional_form_takes_label_shift_out(npz):
    label = np.repeat([0, 1, 0, 1], [90, 10, 10, 90])
    file = npz(features=10.0 * label[:, None], label=label, domain=np.repeat(["a", "b"], 100))
    assert distances(from_features(file)).distance[0][1] == pytest.approx(8)
    result = distances(from_features(file), class_conditional=True)
    assert result.distance[0][1] == pytest.approx(0)
    assert result.label_shift_oracle[0][1] == pytest.approx(0.8)
    assert "oracle" in result.kind


def test_training_rows_are_left_out(npz):
    split = np.tile(np.repeat(["train", "val"], 20), 2)
    result = distances(
        from_features(npz(**SHIFTED | {"features": np.vstack([CLOUD, -CLOUD])}, split=split))
    )
    assert result.distance[0][1] == pytest.approx(w1(CLOUD[20:], -CLOUD[20:]))


def test_style_distances_are_between_pooled_pixel_statistics(run):
    subject = from_checkpoint(run)
    result = distances(subject, space="style", repeats=10)
    first, second = (
        subject.origin.pictures.tensor(subject.rows(name)).double() for name in result.domains[:2]
    )
    gaps = [
        first.mean((0, 2, 3)) - second.mean((0, 2, 3)),
        first.std((0, 2, 3), correction=0) - second.std((0, 2, 3), correction=0),
    ]
    assert result.distance[0][1] == pytest.approx(np.linalg.norm(np.ravel(gaps)), abs=1e-5)
    assert result.low[0][1] < result.distance[0][1] < result.high[0][1]


def test_heads_space_is_marked_oracle(edm_theory, run, tmp_path):
    flags = "--space", "heads", "--repeats", 2, "--out", tmp_path
    assert "estimate, oracle" in edm_theory("distances", "--ckpt", run, *flags)
    assert (tmp_path / "distances.png").exists()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"features": np.full((80, 2), np.nan)}, (), "'features' holds NaN"),
        ({"features": np.ones((79, 2))}, (), "'domain' has shape (80,), but must be 79 rows"),
        ({"features": np.ones(80)}, (), "'features' has shape (80,)"),
        ({"features": np.ones((80, 0))}, (), "'features' has shape (80, 0)"),
        ({"features": None}, (), "no array 'features'"),
        ({"domain": None}, (), "no array 'domain'"),
        ({"domain": np.array(["a"] * 80, dtype=object)}, (), "not as objects"),
        ({"domain": ["a"] * 78 + ["b"] * 2}, (), "'b' has too few rows"),
        ({"domain": ["a"] * 80}, (), "needs two"),
        ({"role": ["teacher"] * 80}, (), "'role' holds 'teacher'"),
        ({"role": ["source", "target"] * 40}, (), "one 'role'"),
        ({"label": np.full(80, 0.5)}, (), "as integers"),
        ({"label": np.full(80, 2), "classes": ["x", "y"]}, (), "Number the 2 classes"),
        ({"head_weight": np.ones((3, 5))}, (), "'head_weight' has shape (3, 5)"),
        ({"style": -np.ones((80, 2))}, (), "'style' holds a negative deviation"),
        ({"design": '{"repeats": 2.5}'}, (), "repeats must be an integer"),
        ({"split": ["val", "train"] * 40}, ("--target", "b"), "target 'b' as 'train'"),
        ({"environment_wrong": np.zeros(81, bool)}, (), "match its 'environment_wrong'"),
        (HEAD | {"logits": -SHIFTED["features"]}, (), "'logits' are not what"),
        ({"format_version": 99}, (), "newer release"),
        ({}, ("--space", "style"), "no array 'style'"),
        ({}, ("--space", "heads"), "'label'"),
        ({}, ("--class-conditional",), "'label'"),
        ({}, ("--target", "c"), "Unknown target"),
        ({}, ("--max-samples", 1), "--max-samples 1: input should be greater than or equal to 4"),
        ({}, ("--repeats", 0), "--repeats 0: input should be greater than or equal to 2"),
    ],
)
def test_a_bad_file_gets_an_error_and_no_number(refusal, npz, change, flags, message):
    assert message in refusal("distances", "--features", npz(**SHIFTED | change), *flags)


def test_a_missing_or_truncated_file_is_named(refusal, npz, tmp_path):
    file = npz(**SHIFTED)
    file.write_bytes(file.read_bytes()[:500])
    assert "not a complete .npz" in refusal("distances", "--features", file)
    assert "absent.npz" in refusal("distances", "--features", tmp_path / "absent.npz")


def clouds(**sizes):
    """Arrays in which a domain's rows do not depend on which domains follow it."""
    rngs = map(np.random.default_rng, range(len(sizes)))
    features = [
        rng.normal(n / 2, size=(size, 2))
        for n, (rng, size) in enumerate(zip(rngs, sizes.values(), strict=True))
    ]
    domain = np.repeat([*sizes], [*sizes.values()])
    features = np.vstack(features)
    label = np.arange(len(domain)) % 2
    return {"features": features, "style": np.abs(features), "domain": domain, "label": label}


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (1, {}),
        (5, {}),
        (29, {}),
        (5, {"space": "style"}),
        (5, {"space": "heads"}),
        (9, {"class_conditional": True}),
    ],
)
def test_a_small_domain_is_set_aside_and_changes_no_other_distance(npz, rows, options):
    without, beside = (
        distances(from_features(npz(**clouds(a=120, b=130, **more))), repeats=2, **options)
        for more in ({}, {"tiny": rows})
    )
    assert replace(beside, set_aside={}, set_aside_reasons={}) == without
    reason = beside.set_aside_reasons["tiny"]
    assert (reason.code, reason.rows) == ("too_few_rows" if rows < 4 else "far_smaller", rows)
    assert f"'tiny' has too few rows: {rows}" in beside.set_aside["tiny"]
    assert beside.set_aside["tiny"] in beside.plot().get_supxlabel().replace("\n", " ")


def test_small_sources_stay_beside_large_targets(npz):
    role = np.repeat(["source", "target"], [40, 400])
    result = distances(from_features(npz(**clouds(a=20, b=20, s=200, t=200), role=role)), repeats=2)
    assert result.domains == ["a", "b", "s", "t"] and "smallest domain, a" in result.sampling
    assert (result.sampling_plan.code, result.sampling_plan.limited_by) == ("halves", "a")


def test_a_small_target_is_still_measured_at_its_own_size(npz):
    result = distances(from_features(npz(**clouds(a=120, b=130, t=24)), target="t"))
    ratios = result.small_targets_in_floors["t"]
    assert result.domains == ["a", "b"] and ratios["a"] > ratios["b"] > 1


def test_an_unlabelled_domain_loses_only_its_own_heads(npz):
    arrays = clouds(a=20, b=20, c=20)
    arrays["label"][40:] = -1
    result = distances(from_features(npz(**arrays)), space="heads", repeats=2)
    assert result.domains == ["a", "b"] and "no labels" in result.set_aside["c"]
    assert result.set_aside_reasons["c"].code == "no_labels"


@pytest.mark.parametrize("space", ["features", "heads"])
@pytest.mark.parametrize("command", [("distances",), ("radius", "--max-synthetic", 0)])
def test_constant_features_get_a_message(refusal, npz, command, space):
    file = npz(**clouds(a=20, b=20, t=20) | {"features": np.full((60, 2), 0.1)})
    flags = "--features", file, "--target", "t", "--space", space
    assert "Every image has the same features" in refusal(*command, *flags)


def test_many_names_do_not_overlap_and_a_missing_glyph_gets_one_warning(npz):
    # No font has U+3134A but one made for the rarest Han characters. STIX comes with Matplotlib.
    names = [*(f"site {n}" for n in range(10)), "\U0003134a", "\u210a"]
    figure = distances(from_features(npz(**clouds(**dict.fromkeys(names, 4)))), repeats=2).plot()
    with pytest.warns(UserWarning, match="font has \U0003134a, so") as caught:
        render(figure, "png")
    assert len(caught) == 1
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 12 and not any(a.overlaps(b) for a, b in pairwise(boxes))


@pytest.mark.parametrize("command", ["distances", "bound", "lipschitz", "radius", "report"])
def test_the_destination_is_checked_before_any_work(refusal, npz, command):
    file = npz(domain=["a"] * 4, features=np.eye(4))  # Any estimate would refuse it.
    assert "Cannot write in" in refusal(command, "--features", file, "--out", file / "out")


def test_the_energy_distance_stands_beside_w1(edm_theory, sites):
    flags = "--features", sites(2, 1, spread=4), "--json"
    both, alone = (edm_theory("distances", *flags, *f) for f in ((), ("--estimator", "energy")))
    assert both["energy"]["distance"] == alone["distance"]
    assert 0 < alone["distance"][0][2] / 2 < both["distance"][0][2]


def test_a_split_by_class_does_not_make_like_domains_seem_closer_than_zero(sites):
    found = distances(from_features(sites(16, 0, spread=0)), estimator="energy", repeats=10)
    assert abs(np.mean(found.distance)) < 0.1  # Uncorrected, it is −0.4.


def test_one_nearest_source_is_named_though_w1_favours_a_bunched_one(npz):
    features = np.random.default_rng(0).normal(size=(3, 100, 64))
    features[0] *= 0.1
    file = npz(features=np.vstack(features), domain=np.repeat(["bunched", "alike", "t"], 100))
    found = distances(from_features(file, target="t"))
    assert found.distance[2][0] < found.distance[2][1]
    assert found.by_domain().set_index("Domain").loc["t", "Nearest"] == "alike"
    assert "source, alike," in str(found)


def test_many_domains_print_few_lines(edm_theory, sites, tmp_path):
    flags = "--features", sites(16, 30), "--repeats", 2, "--out", tmp_path
    assert len(edm_theory("distances", *flags).splitlines()) < 25


def test_energy_takes_each_domain_at_its_own_size_and_a_frozen_encoder_every_row(npz):
    arrays = clouds(a=100, b=300) | {"split": np.tile(["train", "val"], 200)}
    tuned = distances(from_features(npz(**arrays, frozen=False)))
    frozen = distances(from_features(npz(**arrays, frozen=True)))
    assert (tuned.samples, tuned.energy.samples) == ({"a": 25, "b": 25}, {"a": 25, "b": 75})
    assert frozen.energy.samples == {"a": 50, "b": 150}

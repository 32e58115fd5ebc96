import csv
import itertools
import shutil

import pytest

from edm_train import Config
from edm_train.base.files import write_json
from edm_train.run.result import RunResult
from edm_train.run.scores import Score


@pytest.fixture
def add(tmp_path):
    """Writes the result of a run that scored `accuracy` on its target and `val` on its sources."""
    numbers = itertools.count()

    def write(accuracy, val=0.9, target="a", facts=None, **settings):
        config = Config(**{"data": "/data/toy", "preset": "small", "target": target} | settings)
        values = dict.fromkeys(["h_score", "h_score_oracle", "auroc", "threshold"]) | {
            "val_accuracy": val,
            "target_accuracy": accuracy,
            "target_scores": {},
            "classes": ("x", "y"),
            "sources": tuple(name for name in "abc" if name != target),
            "targets": (target,),
            "selected_step": 1,
            "selection": "",
            "split": "random",
            "crops_from": "cache",
            "data_fingerprint": "d1",
            "weights_fingerprint": "w1",
            "skipped_images": 0,
            "step_ms": 1.0,
            "hardware": "",
            "config": config.model_dump(mode="json"),
        }
        folder = tmp_path / f"run{next(numbers)}"
        write_json(folder / "result.json", RunResult(**values | (facts or {})))
        return folder

    return write


@pytest.fixture
def rows(edm_train, tmp_path):
    def only_table(*flags):
        (table,) = edm_train("results", tmp_path, "--json", *flags)["tables"]
        return {row["name"]: row for row in table["rows"]}

    return only_table


def accuracy(row, target="a", kind="means"):
    return row[kind]["target_accuracy"][target]


def test_means_and_paired_intervals_match_hand_values(add, rows):
    for seed, (plain, edm) in enumerate([(0.50, 0.51), (0.60, 0.62), (0.70, 0.73)]):
        add(plain, seed=seed)
        add(edm, seed=seed, augment="edm")
    add(0.99, seed=3, augment="edm")
    found = rows()
    mean, gain = accuracy(found["erm"]), accuracy(found["erm+edm"], kind="gains")
    assert (mean["mean"], mean["standard_error"]) == pytest.approx((0.6, 0.1 / 3**0.5))
    # Differences of 1, 2 and 3 points, with t = 4.3027; the unpaired seed takes no part.
    assert gain["seeds"] == 3
    assert (gain["low"], gain["high"]) == pytest.approx((-0.004841, 0.044841), abs=1e-6)


def test_the_average_needs_every_target_and_its_error_two_seeds_of_each(
    add, edm_train, rows, tmp_path
):
    add(0.2), add(0.6, target="b", seed=5), add(0.8, seed=1), add(0.5, method="rsc")
    average = accuracy(rows()["erm"], "average")
    assert average["mean"] == pytest.approx(0.55)
    assert (average["standard_error"], average["low"], average["high"]) == (None, None, None)
    assert accuracy(rows()["rsc"], "average") is None
    (table,) = edm_train("results", tmp_path, "--json")["tables"]
    assert table["missing"] == {"rsc": {"a": [1], "b": [5]}}
    assert "seeds 0 1 on a, seed 5 on b" in table["notes"][0]
    assert "55.00 (1–2)" in edm_train("results", tmp_path)


def test_targets_with_their_own_seeds_are_paired_within_each(add, rows):
    for target, seed, gain in [("a", 1, 0.01), ("a", 2, 0.03), ("b", 3, 0.11), ("b", 4, 0.13)]:
        add(0.1 * seed, target=target, seed=seed)
        add(0.1 * seed + gain, target=target, seed=seed, augment="edm")
    gain = accuracy(rows()["erm+edm"], "average", "gains")
    # Each target's standard error is 1 point. Two degrees of freedom give t = 4.3027.
    margin = 4.3027 * 0.01 / 2**0.5
    assert (gain["low"], gain["high"]) == pytest.approx((0.07 - margin, 0.07 + margin), abs=1e-6)


def test_each_target_selects_on_its_own_source_validation(add, rows):
    add(0.9, val=0.70, lr=0.1), add(0.3, val=0.71, lr=0.2)
    add(0.4, val=0.99, lr=0.1, target="b"), add(0.8, val=0.50, lr=0.2, target="b")
    row = rows()["erm"]
    assert (accuracy(row)["mean"], accuracy(row, "b")["mean"]) == (0.3, 0.4)
    assert row["selection"]["a"]["chosen"] == {"lr": 0.2}
    assert set(rows("--rows", "lr")) == {"erm lr=0.1", "erm lr=0.2"}


def test_candidates_are_compared_on_the_seeds_they_share(add, rows):
    add(0.1, val=0.70, lr=0.1), add(0.1, val=0.99, lr=0.1, seed=1), add(0.2, val=0.75, lr=0.2)
    choice = rows()["erm"]["selection"]["a"]
    assert (choice["chosen"], choice["compared_on"]) == ({"lr": 0.2}, [0])


def test_a_methods_numbers_are_selected_but_its_switches_and_eta_are_rows(add, rows):
    for alpha, loss, val in [(0.1, "entropy", 0.8), (1, "entropy", 0.7), (1, "cross-entropy", 0.1)]:
        add(0.5, val, method="dann", method_settings={"alpha": alpha, "domain_loss": loss})
    add(0.5, 0.6, augment="edm"), add(0.4, 0.7, augment="edm", eta=0.5)
    found = rows()
    assert list(found) == ["erm+edm", "erm+edm eta=0.5", "dann", "dann dann.domain_loss=entropy"]
    assert found["dann dann.domain_loss=entropy"]["selection"]["a"]["chosen"] == {"dann.alpha": 0.1}
    assert accuracy(rows("--select", "eta")["erm+edm"])["mean"] == 0.4


@pytest.mark.parametrize(
    "other",
    [
        {"facts": {"data_fingerprint": "d2"}},
        {"facts": {"weights_fingerprint": "w2"}},
        {"facts": {"split": "official"}},
        {"facts": {"crops_from": "originals"}},
        {"facts": {"sources": ("c", "b")}},
        {"facts": {"precision": "bfloat16"}},
        {"preset": "fast"},
        {"backbone": "resnet50.a1_in1k"},
        {"image_size": 96},
        {"steps": 301},
        {"batch_size": 8},
        {"split_seed": 1},
        {"setting": "open"},
        {"color_jitter": 0.1},
    ],
)
def test_protocols_never_share_a_table(add, edm_train, tmp_path, other):
    add(0.2), add(0.8, seed=1, **other)
    tables = edm_train("results", tmp_path, "--json")["tables"]
    assert sorted(accuracy(table["rows"][0])["mean"] for table in tables) == [0.2, 0.8]
    notes = {table["notes"][0].rpartition(", seed")[0] for table in tables}
    assert len(notes) == len({table["title"] for table in tables}) == 2


def test_moved_data_is_one_protocol_and_a_copied_run_is_no_new_seed(add, rows, tmp_path):
    shutil.copytree(add(0.2), tmp_path / "copy")
    add(0.4, seed=1, data="/elsewhere/toys", device="cuda:1")
    assert accuracy(rows()["erm"])["seeds"] == 2


def test_a_run_from_before_a_setting_existed_had_its_default(add, rows):
    config = Config(data="toy", preset="small").model_dump(mode="json", exclude={"warmup"})
    add(0.2, facts={"config": config}), add(0.4, seed=1)
    assert accuracy(rows()["erm"])["seeds"] == 2


def test_a_run_from_before_a_methods_setting_existed_had_its_default(add, rows):
    add(0.5, method="mixup", method_settings={"alpha": 0.2})
    add(0.7, method="mixup", method_settings={"alpha": 0.2, "pairs": "drawn"}, seed=1)
    assert accuracy(rows()["mixup"])["mean"] == pytest.approx(0.6)


def test_a_named_baseline(add, rows):
    add(0.2), add(0.3, augment="double"), add(0.7, augment="edm")
    assert accuracy(rows()["erm+edm"], kind="gains")["mean"] == pytest.approx(0.5)
    against = rows("--baseline", "erm+double")["erm+edm"]
    assert accuracy(against, kind="gains")["mean"] == pytest.approx(0.4)


def test_files_hold_the_same_numbers_and_name_the_oracle(add, edm_train, tmp_path):
    for seed, score in enumerate([0.5, 0.7]):
        add(score, target="a_&|", seed=seed, setting="open", facts={"h_score_oracle": 0.8})
    add(0.4, target="a_&|", setting="open", augment="edm")
    write_json(tmp_path / "s.plan.json", {"format_version": 1, "runs": ["run0", "later"]})
    printed = edm_train("results", tmp_path, "--out", tmp_path / "out")
    markdown, latex, sheet = (
        (tmp_path / f"out/results.{ending}").read_text() for ending in ("md", "tex", "csv")
    )
    assert "Oracle H-score" in printed
    assert "| erm | 60.00 ± 10.00 (2) |" in markdown
    assert "| erm+edm | erm | −10.00 (1) |" in markdown
    assert "| later | not started |" in markdown
    assert r"method & a\_\&\textbar{} \\" in latex
    first = next(csv.DictReader(sheet.splitlines()))
    assert (first["a_&|"], first["a_&| standard error"]) == ("60.0", "10.0")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--select", "split_seed"], "neither selected"),
        (["--select", "target_accuracy"], "Unknown setting"),
        (["--select", "augment"], "makes rows"),
        (["--baseline", "ermm"], "Did you mean erm"),
        (["--metric", "accuracy"], "target_accuracy"),
    ],
)
def test_bad_flags_are_refused(add, refusal, tmp_path, flags, message):
    add(0.5)
    assert message in refusal("results", tmp_path, *flags)


def test_a_folder_without_runs_is_refused(refusal, tmp_path):
    assert "no runs" in refusal("results", tmp_path)
    assert "not a folder" in refusal("results", tmp_path / "absent")


def test_equal_paired_differences_give_no_interval(add, edm_train, rows, tmp_path):
    for seed, plain in enumerate([0.1, 0.6, 0.7]):
        add(plain, seed=seed), add(plain + 0.02, seed=seed, augment="edm")
    gain = accuracy(rows()["erm+edm"], kind="gains")
    assert (gain["mean"], gain["low"], gain["high"]) == (pytest.approx(0.02), None, None)
    printed = edm_train("results", tmp_path)
    assert "+2.00 (3)" in printed and "no spread" in printed


def test_an_average_is_partial_until_every_domain_was_held_out(add, edm_train, tmp_path):
    add(0.2), add(0.6, target="b")
    printed = edm_train("results", tmp_path)
    assert "average (partial)" in printed and "leaves out c (never held out)" in printed
    add(0.4, target="c")
    assert "partial" not in edm_train("results", tmp_path)


def test_a_mean_over_a_runs_targets_names_the_unscored(add, edm_train, tmp_path):
    scores = {"a": Score(9, 9, 0.5), "new": Score(9, 0)}
    add(0.5, facts={"targets": ("a", "new"), "target_scores": scores})
    printed = edm_train("results", tmp_path)
    assert "a+new (partial)" in printed and "leaves out new (not scored)" in printed


def test_an_unlabelled_target_never_heads_a_number(add, edm_train, tmp_path):
    add(None, val=0.875)
    printed = edm_train("results", tmp_path)
    assert "sources (a held out)" in printed and "nothing here is a target's score" in printed
    add(0.5, target="b")
    printed = edm_train("results", tmp_path)
    assert "87.50" not in printed and printed.count("no score") == 2 and "not run" not in printed


def test_what_double_reads_on_a_frozen_encoder_makes_rows_of_one_table(add, rows):
    add(0.5, frozen=True)
    add(0.6, frozen=True, augment="double")
    add(0.7, frozen=True, augment="double", flip=0.0)
    found = {name: accuracy(row)["mean"] for name, row in rows().items()}
    assert found == {"erm": 0.5, "erm+double": 0.6, "erm+double flip=0.0": 0.7}

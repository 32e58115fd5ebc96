import numpy as np
import pytest
from scipy.special import softmax

from edm_theory.api import (
    Style,
    bound,
    certificates,
    from_checkpoint,
    from_features,
)
from edm_theory.bound.show import Terms
from edm_theory.bound.theorem import TheoremInputs, theorem_1
from edm_train import evaluate


def test_the_headline_rests_on_real_sources_and_training_images(
    edm_theory, run, features_file, few
):
    result = edm_theory("bound", "--ckpt", run, *few, "--json")
    assert result == edm_theory("bound", "--features", features_file, "--json")
    printed, stored = result["as_printed"], np.load(features_file)
    rows = (stored["domain"] == result["sources"][0]) & (stored["split"] == "train")
    right = softmax(stored["logits"][rows], axis=1)[np.arange(rows.sum()), stored["label"][rows]]
    assert printed["inputs"]["sizes"][0] == rows.sum()
    assert printed["inputs"]["risks"][0] == pytest.approx(1 - right.mean(), abs=1e-5)
    of_target = stored["role"] == "target"
    on_target = softmax(stored["logits"][of_target], axis=1)
    right = on_target[np.arange(of_target.sum()), stored["label"][of_target]]
    assert result["target_risk_oracle"] == pytest.approx(1 - right.mean(), abs=1e-5)
    assert printed["n"] == 3 and printed["vacuous"] and result["as_proved"]["vacuous"]
    assert result["certificate"]["measured"] < result["certificate"]["bound"] < 1
    assert result["certificate"]["compared"] == from_checkpoint(run).compared > 1
    assert result["tail_certificate"]["styles"] == 36


def test_the_text_is_candid(edm_theory, features_file, tmp_path):
    printed = edm_theory("bound", "--features", features_file, "--out", tmp_path)
    for words in ("is vacuous", "what-if", "says nothing of the target", "oracle"):
        assert words in printed
    assert (tmp_path / "bound.png").exists()


def test_target_labels_change_only_what_is_marked_oracle(features_file, npz):
    arrays = dict(np.load(features_file))
    arrays["label"][arrays["role"] == "target"] = -1
    blind, labelled = bound(from_features(npz(**arrays))), bound(from_features(features_file))
    assert blind.as_proved is None and "no labels" in blind.left_out["as_proved"]
    assert blind.target_risk_oracle is None and "averages" not in str(blind)
    assert f"averages {labelled.target_risk_oracle:.2f} (oracle)" in str(labelled)
    assert (blind.as_printed, blind.certificate) == (labelled.as_printed, labelled.certificate)


def test_a_file_without_synthetic_domains_gives_the_headline(features_file, npz, refusal):
    stored = np.load(features_file)
    real = stored["role"] != "synthetic"
    per_row = {
        name: stored[name][real] for name in ("features", "domain", "role", "split", "label")
    }
    head = {name: stored[name] for name in ("head_weight", "head_bias")}
    result = bound(from_features(npz(**per_row, **head)), repeats=2, images=8)
    whole = bound(from_features(features_file))
    assert result.as_printed.total == pytest.approx(whole.as_printed.total, rel=1e-12)
    assert result.left_out.keys() == {"what_if", "certificate"}
    assert "--synthetic K" in refusal("radius", "--features", npz(**per_row))
    assert "'head_weight'" in refusal("bound", "--features", npz(**per_row))
    assert "'split'" in refusal("bound", "--features", npz(**per_row | {"split": None}, **head))


def test_too_few_stored_styles_cost_only_the_tail_certificate(edm_theory, features_file):
    command = "bound", "--features", features_file, "--delta", 0.01
    result = edm_theory(*command, "--json")
    assert result["tail_certificate"] is None and result["certificate"]["delta"] == 0.01
    assert "need 51 styles, but 36" in result["left_out"]["tail_certificate"]
    printed = edm_theory(*command)
    assert "Mean over all styles" in printed and "need 51 styles" in printed


def test_a_file_that_lost_training_rows_is_refused(features_file, npz, refusal):
    arrays = dict(np.load(features_file))
    lost = np.flatnonzero(arrays["split"] == "train")[:30]
    for name in [name for name, array in arrays.items() if array.shape[:1] == arrays["role"].shape]:
        arrays[name] = np.delete(arrays[name], lost, axis=0)
    assert "'fold_sources', 'fold_synthetic'" in refusal("bound", "--features", npz(**arrays))


def test_a_certificate_measures_the_error_in_the_styles_drawn(run):
    def blank(sources, rng):
        return Style(np.zeros(3), np.zeros(3))

    subject = from_checkpoint(run)
    blanked = certificates(subject, curve=blank, epsilon=0.9, compared=50).environment
    assert blanked.measured == pytest.approx(0.9, abs=0.05)
    assert (blanked.compared, blanked.images) == (50, len(subject.held_out()))
    assert 1 - evaluate(run).val_accuracy < blanked.measured - 0.3


def test_source_error_plus_l_r_is_recorded_but_not_printed_without_a_range(edm_theory, sites):
    flags = "--features", sites(4, 1, spread=2), "--repeats", 2
    found = edm_theory("bound", *flags, "--json")["estimate"]
    assert found["estimate"] == pytest.approx(found["source_error"] + found["slope"] * found["r"])
    printed = edm_theory("bound", *flags)
    assert "%" not in printed and "edm-theory forecast" in printed


def test_the_table_bears_out_how_many_domains_are_needed():
    def terms(risks):
        count = len(risks)
        sizes = {"sizes": [500] * count, "distances": [1.0] * count}
        return theorem_1(
            TheoremInputs(version="printed", risks=risks, r=1, constant=0.1, delta=0.05, **sizes)
        )

    real = terms([0.1] * 3)
    needed = real.domains_needed
    what_if = [terms([0.1] * 3 + [0.9] * (n - 3)) for n in (needed - 1, needed)]
    table = Terms(**vars(real) | {"what_if": what_if}).against_n()
    assert (table["Total"] > 1).all()
    assert (table["If like the sources"] < 1).tolist() == [False, True]


def test_the_bound_certifies_a_new_domain(edm_theory, sites):
    flags = "--features", sites(16, 30), "--repeats", 2
    found, arrays = edm_theory("bound", *flags, "--json")["new_domain"], np.load(flags[1])
    wrong = (arrays["features"].argmax(1) != arrays["label"])[arrays["role"] == "target"]
    assert (found["domains"], found["measured"]) == (30, pytest.approx(wrong.mean()))
    assert found["tail_bound"] == wrong.reshape(30, -1).mean(axis=1).max()
    assert found["measured"] < found["bound"] < found["measured"] + 0.12
    printed = edm_theory("bound", *flags, "--epsilon", 0.05)
    assert "needs 59 held-out ones: 29 more" in printed and len(printed.splitlines()) < 55


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--delta", 0), "--delta must lie"),
        (("--delta", 1.5), "--delta must lie"),
        (("--delta", "nan"), "--delta must lie"),
        (("--epsilon", 1), "--epsilon must lie"),
    ],
)
def test_bad_levels_are_refused(refusal, features_file, flags, message):
    assert message in refusal("bound", "--features", features_file, *flags)

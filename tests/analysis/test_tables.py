import pytest

from analysis.__main__ import main
from analysis.paper.records import Timing
from analysis.paper.study_tables import controls
from analysis.paper.tables import TABLES
from edm_train import Config
from edm_train.base.files import write_json
from edm_train.data.benchmarks import PACS


@pytest.fixture
def sheet(evidence):
    """The first sheet of a table whose title holds all these words."""

    def find(*words, table=5):
        sheets = TABLES[f"table_{table}"](evidence())
        return next((each for each in sheets if all(word in each.title for word in words)), None)

    return find


def test_means_gains_and_gaps_match_hand_values(add, evidence, sheet, cells):
    for seed, shift in enumerate([0.0, 0.02]):
        for target, accuracy in zip(PACS.domains, [0.5, 0.6, 0.9, 0.4], strict=True):
            add(accuracy + shift, target, seed=seed)
            add(accuracy + 2 * shift + 0.01, target, seed=seed, augment="edm")
    add(0.3, method="dann", augment="edm")
    scores, gains = cells(sheet("Ours")), cells(sheet("Ours", "Gain"))
    assert scores["ERM", "sketch"] == "41.00 ± 1.00 (2)"
    assert scores["ERM + EDM", "avg"] == "63.00 ± 2.00 (2)"
    assert scores["DANN + EDM", "sketch"] == "30.00 (1)"
    assert scores["DANN + EDM", "avg"] == "not run"
    assert scores["DANN + EDM", "photo"] == "not run"
    # Gains of 1 and 3 points, with t = 12.706.
    assert gains["ERM + EDM", "avg"] == "+2.00 [−10.71, +14.71] (2)"
    assert gains["DANN + EDM", "sketch"] == "not run"
    assert cells(sheet("Published"))["ERM + EDM", "avg"] == "84.84"
    assert cells(sheet("Published", "Gain"))["DANN + EDM", "sketch"] == "+5.73"
    assert cells(controls(evidence())[0])["ERM + EDM against ERM", "avg"].startswith("+2.00")


def test_only_runs_at_the_papers_size_stand_beside_its_table_1(add, evidence, sheet, cells):
    for target in PACS.domains:
        add(0.5, target), add(0.3, target, setting="open", method="mldg")
        add(0.8, target, preset="paper", steps=600)
    averages = sheet(table=1)
    assert [name for name in averages.columns if "Ours" in name] == [
        "Ours (paper at 600 steps), PACS"
    ]
    assert cells(averages)["ERM", "Ours (paper at 600 steps), PACS"] == "80.00 (1)"
    assert cells(averages)["ERM + EDM", "Published, PACS"] == "84.84"
    assert any("at its full length" in note for note in averages.notes)
    assert not any("Ours" in name for name in sheet(table=2).columns)
    (small,) = map(cells, TABLES["every_method"](evidence()))
    assert small["ERM", "Ours (small), closed set, target"] == "50.00 (1)"
    assert small["MLDG", "Ours (small), open set, target"] == "30.00 (1)"
    assert small["MLDG", "Ours (small), open set, sources"] == "90.00 (1)"


def test_a_method_that_only_another_protocol_ran_is_not_run(add, sheet, cells):
    for target in PACS.domains:
        add(0.8, target, preset="paper", steps=600)
        add(0.7, target, preset="cpu", method="dann")
    averages = cells(sheet(table=1))
    assert averages["DANN", "Ours (cpu), PACS"] == "70.00 (1)"
    assert averages["DANN", "Ours (paper at 600 steps), PACS"] == "not run"
    assert averages["ERM + Inter", "Published, DomainNet"] == "–"


def test_seeds_of_two_precisions_share_a_column_that_says_so(add, sheet, cells):
    add(0.5), add(0.7, facts={"precision": "bfloat16"}, seed=1, precision="bfloat16")
    ours = sheet("Ours")
    assert cells(ours)["ERM", "sketch"] == "60.00 ± 10.00 (2)"
    assert "bfloat16" in ours.notes[0]
    assert "float32" in ours.notes[0]


def test_a_run_in_bfloat16_is_not_said_to_have_its_presets_precision(add, sheet):
    add(0.5, facts={"precision": "bfloat16"}, preset="paper", precision="bfloat16")
    note = sheet("Ours").notes[0]
    assert "bfloat16" in note
    assert "float32" not in note


def test_one_target_gives_no_average(add, sheet, cells):
    add(0.5, preset="cpu")
    assert sheet("Ours", table=1).columns == ["Method", "sketch"]
    assert not any("Ours" in name for name in sheet(table=1).columns)


def test_a_method_of_ones_own_is_in_the_gain_table(add, sheet, cells):
    add(0.5), add(0.6, method="mine")
    gains = cells(sheet("Ours", "Gain"))
    assert gains["MINE against ERM", "sketch"] == "+10.00 (1)"


def test_a_copys_own_spelling_of_a_domain_finds_its_column(add, sheet, cells):
    add(0.5, "Art Painting")
    assert cells(sheet("Ours"))["ERM", "art_painting"] == "50.00 (1)"


def test_protocols_of_one_preset_and_size_are_numbered(add, sheet, cells):
    add(0.5), add(0.7, batch_size=7)
    assert {cells(sheet(f"small {n}"))["ERM", "sketch"] for n in "12"} == {"50.00 (1)", "70.00 (1)"}


def test_averaging_that_every_run_has_is_protocol_and_names_no_row(add, sheet, cells):
    add(0.5), add(0.6, method="dann"), add(0.7, image_size=96, average="ema")
    ours = sheet("small at 96 px")
    assert cells(ours) == {("ERM", "Method"): "ERM", ("ERM", "sketch"): "70.00 (1)"}
    assert ["96 px" in note for note in ours.notes if "--average ema" in note] == [True]


def test_settings_that_all_of_a_methods_runs_share_are_stated(add, sheet, cells):
    for target in ("sketch", "photo"):
        add(0.5, target, method="coral", method_settings={"batch_norm": "pooled"})
        add(0.6, target, method="dann", method_settings={"alpha": 0.1, "domain_loss": "entropy"})
        add(0.7, target, method="mixup", method_settings={"pairs": "every-image"})
    ours = sheet("Ours")
    rows = "CORAL", "DANN, dann.domain_loss=entropy", "Mixup"
    found = [cells(ours)[row, "sketch"] for row in rows]
    assert found == ["50.00 (1)", "60.00 (1)", "70.00 (1)"]
    stated = "defaults: coral.batch_norm=pooled, dann.alpha=0.1, dann.domain_loss=entropy, mixup."
    assert stated in ours.notes[0]


def test_two_batch_norms_of_one_method_are_two_rows(add, sheet, cells):
    add(0.4, method="coral"), add(0.5, method="coral", method_settings={"batch_norm": "pooled"})
    ours = sheet("Ours")
    rows = "CORAL", "CORAL, coral.batch_norm=pooled"
    assert [cells(ours)[row, "sketch"] for row in rows] == ["40.00 (1)", "50.00 (1)"]
    assert "defaults" not in ours.notes[0]


@pytest.mark.parametrize(("other", "is_said"), [("A CPU", False), ("B CPU", True)])
def test_a_table_says_when_its_runs_mix_processors(add, sheet, other, is_said):
    add(0.5, facts={"hardware": "A CPU"}), add(0.6, method="rsc", facts={"hardware": other})
    assert ("mix processors" in sheet("Ours").notes[0]) == is_said


def test_each_protocol_has_its_own_sheet_and_note(add, sheet, cells):
    add(0.5), add(0.7, seed=1, image_size=96), add(0.8, preset="paper")
    found = [cells(sheet(f"({n})"))["ERM", "sketch"] for n in ("small", "small at 96 px", "paper")]
    assert found == ["50.00 (1)", "70.00 (1)", "80.00 (1)"]
    note = sheet("96 px").notes[0]
    for fact in ("preset small", "resnet18.a1_in1k", "(w1)", "(d1)", "a test copy", "seed 1"):
        assert fact in note


def test_best_and_second_best_are_marked_in_every_format(add, tmp_path):
    add(0.5), add(0.7, method="rsc"), add(0.6, method="mmd"), add(0.7, method="vrex")
    main(["--out", str(tmp_path), "--only", "table_5"])
    markdown, latex = ((tmp_path / f"tables/table_5.{end}").read_text() for end in ("md", "tex"))
    assert markdown.count("**70.00 (1)**") == latex.count(r"\textbf{70.00 (1)}") == 2
    assert "<ins>60.00 (1)</ins>" in markdown
    assert r"\underline{60.00 (1)}" in latex
    assert "| 50.00 (1) |" in markdown
    assert "**85.08**" in markdown
    assert "ranks nothing" in markdown


def test_the_published_h_score_stands_only_beside_our_oracle(add, sheet, cells):
    for target in PACS.domains:
        add(0.5, target, {"h_score": 0.2, "h_score_oracle": 0.4}, setting="open", preset="cpu")
    fixed, oracle = sheet("Ours", "fixed", table=10), sheet("Ours", "Oracle", table=10)
    assert sheet("Published", "fixed", table=10) is None
    assert cells(fixed)["ERM", "avg"] == "20.00 (1)"
    assert cells(oracle)["ERM", "avg"] == "40.00 (1)"
    assert cells(sheet("Published", "Oracle", table=10))["ERM", "avg"] == "44.78"
    assert cells(sheet(table=2))["ERM", "Ours (cpu), H-score"] == "20.00 (1)"
    assert sheet("Ours") is None


def test_table_10_has_the_auroc_of_each_target(add, sheet, cells):
    for target, auroc in zip(PACS.domains, [0.48, 0.55, 0.38, 0.35], strict=True):
        add(0.5, target, {"auroc": auroc}, setting="open")
    table = sheet("AUROC", table=10)
    assert cells(table)["ERM", "photo"] == "38.00 (1)"
    assert cells(table)["ERM", "avg"] == "44.00 (1)"
    assert sheet("Published", "AUROC", table=10) is None


def test_class_splits(evidence, cells):
    found = cells(TABLES["table_3"](evidence())[0])
    assert found["Source 2", "PACS"] == "0, 2, 4"
    assert found["Source 2", "Office-Home"] == "0–8, 15–20, 32–42"


def test_step_times_come_from_benchmarks_and_never_from_runs(add, evidence, tmp_path, cells):
    add(0.5)
    assert not any("Ours" in name for name in TABLES["table_4"](evidence())[0].columns)
    for augment, ms in {"none": 10.0, "edm": 25.0}.items():
        timing = Timing(
            step_ms=ms,
            baseline_step_ms=40.0,
            rounds_ms=[(ms - 1, 39.0), (ms + 2, 41.0)],
            hardware="abacus",
            torch_version="2",
            config=Config(data="pacs", augment=augment).model_dump(mode="json"),
        )
        write_json(tmp_path / f"timings/{augment}.json", timing)
    found = cells(TABLES["table_4"](evidence())[0])
    assert found["ERM + EDM", "Ours ms"] == "25.0 (24.0–27.0)"
    assert found["ERM + EDM", "Ours ratio"] == "2.50×"
    assert found["ERM", "Baseline ms"] == "40.0 (39.0–41.0)"
    assert found["ERM", "Published ms"] == "222.76"


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "not a whole record"), (["--only", "table1"], "table_1"), (["--runs", "."], "finished")],
)
def test_bad_input_is_refused(tmp_path, capsys, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_json(tmp_path / "records/cut.json", {"format_version": 1})
    with pytest.raises(SystemExit, match="2"):
        main(["--out", str(tmp_path), *flags])
    assert message in capsys.readouterr().err

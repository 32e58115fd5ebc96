import csv
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edm_theory.api import Subject, forecast, from_features, label, rehearse
from edm_train import fit, load_checkpoint
from edm_train.config.presets import PRESETS
from edm_train.networks.head import fit_head

CLASSES, EVEN = 4, np.arange(400) % 4


def site(fog=0.4, truth=EVEN, looks=None, sources=(0.2, 0.4, 0.6), separation=4, seed=0):
    """Gaussian classes. Each domain has a fog of its own, which moves it and blurs its classes."""
    rng, fogs = np.random.default_rng(seed), [*sources, fog]
    labels = [*[EVEN] * len(sources), truth]
    appearances = [*labels[:-1], truth if looks is None else looks]
    blocks = []
    for at, (amount, classes) in enumerate(zip(fogs, appearances, strict=True)):
        block = rng.normal(size=(len(classes), CLASSES + 4))
        block[np.arange(len(classes)), classes] += separation / (1 + amount)
        block[:, CLASSES + at % 4] += 4 * amount
        blocks.append(block)
    features, label = np.concatenate(blocks), np.concatenate(labels)
    domain = np.repeat([*map(str, range(len(sources))), "site"], [*map(len, labels)])
    is_source = domain != "site"
    is_training = is_source & (np.arange(len(label)) % 5 > 0)
    return Subject(
        name="fog",
        domain=domain,
        use=np.select([is_training, is_source], ["train", "val"], "test"),
        label=label,
        unknown=label < 0,
        features=features,
        head=fit_head(features[is_training], label[is_training], CLASSES),
        classes=tuple("abcd"),
        frozen=True,
    )


def holds(result):
    return result.low <= result.true_error_oracle <= result.high


@pytest.mark.parametrize("truth", [EVEN, EVEN % 2], ids=["even shares", "half of the classes"])
def test_a_site_like_the_rehearsals_is_forecast_closely(truth):
    result = forecast(site(0.5, truth))
    assert not result.cannot_tell and holds(result) and result.high - result.low < 0.25
    assert result.predicted_error == pytest.approx(result.true_error_oracle, abs=0.04)


def test_the_forecast_reads_no_label_of_a_fully_labelled_target():
    subject = site()
    blind = forecast(replace(subject, label=np.where(subject.use == "test", -1, subject.label)))
    assert blind.true_error_oracle is None
    labelled = forecast(subject)
    assert (blind.signs, blind.high) == (labelled.signs, labelled.high)


def test_degrading_a_site_only_lowers_its_range_until_nothing_can_be_told():
    results = [forecast(site(fog)) for fog in (0.2, 0.5, 0.8, 1.5, 4)]
    highs = [result.high for result in results]
    assert highs == sorted(highs) and all(map(holds, results))
    assert highs[0] < 0.25 and results[-1].rehearsals.is_beyond and highs[-1] == 1
    assert "beyond_rehearsals" in results[-1].cannot_tell_codes


def test_l_is_the_rise_for_each_unit_of_r_whatever_the_scale():
    subject = site()
    found = rehearse(subject)
    scaled = rehearse(replace(subject, features=10 * subject.features + 1e3, head=None))
    rises = [rehearsal.rise for rehearsal in found.left_out]
    assert rises == sorted(rises) and found.slope > 0
    assert found.estimate == pytest.approx(found.source_error + found.slope * found.r)
    assert (scaled.r, scaled.slope) == pytest.approx((10 * found.r, found.slope / 10), rel=0.05)


def test_moved_shares_alone_put_a_site_no_farther_away():
    found = rehearse(site(0, EVEN % 2, sources=(0, 0), separation=8))
    assert found.r < 0.02 and not found.is_beyond


def test_many_sources_share_a_few_refits_and_each_is_rehearsed():
    result = forecast(site(sources=np.linspace(0, 0.6, 12)))
    assert sorted(int(each.source) for each in result.rehearsals.left_out) == [*range(12)]
    assert holds(result) and not result.cannot_tell


def lopsided_sites(seed):
    """Two classes on a line, which each domain shifts. One source has twenty times the images.

    The head weighs the sources equally, as `fit` does, so its boundary suits the site. A head that
    weighed the images equally would follow the large source, and fail there.
    """
    rng = np.random.default_rng(seed)
    sizes = {"large": 2_000, "small": 100, "other": 100, "site": 400}
    shifts = {"large": 1.0, "small": -0.5, "other": -0.5, "site": -0.2}
    domain = np.repeat(list(sizes), list(sizes.values()))
    label = np.arange(len(domain)) % 2
    centres = 2 * label - 1 + np.array([shifts[name] for name in domain])
    features = rng.normal(centres, 0.6)[:, None]
    is_source = domain != "site"
    is_training = is_source & (np.arange(len(label)) % 5 > 0)
    weights = np.array([1 / sizes[name] for name in domain[is_training]])
    return Subject(
        name="lopsided",
        domain=domain,
        use=np.select([is_training, is_source], ["train", "val"], "test"),
        label=label,
        features=features,
        head=fit_head(features[is_training], label[is_training], 2, weights / weights.mean()),
        frozen=True,
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_range_holds_when_sources_differ_much_in_size(seed):
    result = forecast(lopsided_sites(seed))
    assert result.true_error_oracle < 0.1
    assert not result.cannot_tell and holds(result)


def test_one_source_cannot_tell():
    result = forecast(site(sources=[0.4]))
    assert (len(result.cannot_tell), result.high, result.rehearsals.slope) == (1, 1, None)
    assert result.cannot_tell_codes == ["one_source"]
    assert str(result).startswith("Cannot tell without labels")


@pytest.mark.parametrize("absorbed", [1, 2, 3])
@pytest.mark.parametrize("change", [{}, {"features": None, "head": None}], ids=["tuned", "logits"])
def test_the_range_reaches_a_confident_collapse(absorbed, change):
    subject = site(0.2, looks=np.where(absorbed >= EVEN, 0, EVEN), separation=8)
    result = forecast(replace(subject, frozen=False, **change))
    assert result.true_error_oracle == pytest.approx(absorbed / 4, abs=0.02)
    assert holds(result) and "never predicted" in result.classes["b"].trouble
    assert bool(result.cannot_tell) == (absorbed == 3)
    assert ("piled_on_one_class" in result.cannot_tell_codes) == (absorbed == 3)
    assert "never_predicted" in result.classes["b"].trouble_codes


def test_a_range_that_relies_on_moved_shares_says_so():
    result = forecast(site(0.2, EVEN % 2, separation=8))
    assert result.caution_codes == ["shares_assumed_moved"] and "at most 50%" in result.cautions[0]
    assert not forecast(site(0.2, separation=8)).cautions


def test_known_shares_tell_a_site_of_one_class_from_a_collapse():
    subject = site(0.2, EVEN * 0, separation=8)
    assert forecast(subject).cannot_tell
    told = forecast(subject, class_shares=[1, 0, 0, 0])
    assert told.high < 0.1 and not told.at_risk()


def test_an_unknown_class_counts_as_a_mistake():
    known, result = forecast(site()), forecast(site(truth=np.where(np.arange(400) < 40, -1, EVEN)))
    assert result.true_error_oracle == pytest.approx(0.1 + 0.9 * known.true_error_oracle, abs=0.02)
    assert result.cautions and not result.cannot_tell
    assert result.caution_codes == ["unknown_classes"]


def test_the_published_forecasts_reproduce_the_error_on_the_validation_images():
    subject = site()
    rows = np.append(np.flatnonzero(subject.use != "test"), subject.held_out())
    is_copy = np.arange(len(rows)) >= np.sum(subject.use != "test")
    again = Subject(
        name="again",
        domain=np.where(is_copy, "site", subject.domain[rows]),
        use=np.where(is_copy, "test", subject.use[rows]),
        label=subject.label[rows],
        logits=7 * subject.logits[rows],
    )
    result = forecast(again)
    assert result.estimates["atc"] == pytest.approx(result.validation_error)
    assert result.estimates["cott"] == pytest.approx(result.validation_error)
    assert result.estimates["mean_confidence"] == pytest.approx(result.validation_error, abs=0.03)


def test_only_a_judge_that_does_better_in_rehearsal_narrows_the_range():
    weak, strong = site(separation=2), site(separation=7, seed=1)
    alone, judged = forecast(weak), forecast(weak, second_opinion=strong)
    assert judged.basis == "second opinion" and judged.second_opinion.narrows and holds(judged)
    assert judged.high - judged.low < (alone.high - alone.low) / 2
    assert judged.predicted_error == pytest.approx(judged.true_error_oracle, abs=0.02)
    assert forecast(strong, second_opinion=weak).high == forecast(strong).high


def test_a_judge_that_shares_every_mistake_does_not_flatter():
    subject = site(separation=2)
    result = forecast(subject, second_opinion=replace(subject))
    assert result.second_opinion.disagreement == 0 and holds(result)
    assert result.predicted_error == pytest.approx(result.true_error_oracle, abs=0.1)


def test_a_partly_labelled_target_reaches_the_class_table_but_not_the_forecast():
    subject = site(0.2, looks=np.where(EVEN == 3, 0, EVEN), separation=8)
    hidden = np.arange(len(subject.label)) >= subject.rows("site")[40]
    result = forecast(replace(subject, label=np.where(hidden, -1, subject.label)))
    assert result.headline() == forecast(subject).headline()
    assert "labels_not_random" in result.caution_codes
    assert (result.classes["d"].predicted_share, result.classes["d"].labels) == (0, 10)
    *_, classes = result.tables().values()
    assert classes.loc[0, ["Class", "Labels right"]].tolist() == ["d", "0 of 10"]


def test_shares_that_differ_by_chance_put_no_cap_on_accuracy():
    result = forecast(site(truth=np.repeat(range(4), [115, 110, 90, 85]), separation=20))
    assert (result.true_error_oracle, result.cautions) == (0, [])


def test_labels_picked_for_training_reach_the_class_table_but_not_the_forecast(tmp_path):
    subject = site(0.2)
    blind = replace(subject, label=np.where(subject.use == "test", -1, subject.label))
    picked = label(blind, 20, purpose="training")
    picked["label"] = [subject.classes[subject.label[int(path[4:])]] for path in picked.path]
    picked.to_csv(file := tmp_path / "teach.csv", index=False)
    alone, result = forecast(blind), forecast(blind, labels=file)
    assert result.headline() == alone.headline()
    assert result.caution_codes == ["labels_not_random"]
    assert sum(each.labels for each in result.classes.values()) == 20
    *_, classes = result.tables().values()
    assert "Labels right" in classes and "By the labels" not in classes


def test_only_a_random_sample_replaces_the_forecast(tmp_path):
    subject = site(separation=2)
    blind = replace(subject, label=np.where(subject.use == "test", -1, subject.label))
    rows = subject.rows("site")
    easy = rows[subject.logits[rows].argmax(axis=1) == subject.label[rows]][:20]
    drawn = [int(path[4:]) for path in label(blind, 40).path]

    def with_labels_of(rows):
        lines = [f"row {row},{subject.classes[subject.label[row]]}\n" for row in rows]
        (file := tmp_path / "labels.csv").write_text("path,label\n" + "".join(lines))
        return forecast(blind, labels=file)

    assert with_labels_of(easy).headline() == forecast(blind).headline()
    sampled = with_labels_of(drawn)
    assert (sampled.basis, sampled.range_kind, sampled.labels) == ("labels", "certified", 40)


def test_many_classes_and_no_shift_are_forecast_rightly(monkeypatch):
    monkeypatch.setattr("edm_theory.forecast.left_out.MOST_FITTED", 300)  # As 10,000 to 1,000.
    rng, classes = np.random.default_rng(0), 60
    rows = np.arange(110 * classes)
    labels, turn = rows % classes, rows // classes
    features = 0.45 * rng.normal(size=(classes, 96))[labels] + rng.normal(size=(len(rows), 96))
    use = np.select([turn < 80, turn < 100], ["train", "val"], "test")
    subject = Subject(
        domain=np.where(use == "test", "site", (turn % 3).astype(str)),
        use=use,
        label=labels,
        features=features,
        head=fit_head(features[use == "train"], labels[use == "train"], classes),
    )
    result = forecast(subject)
    assert result.predicted_error == pytest.approx(result.true_error_oracle, abs=0.05)


def test_rows_without_a_split_are_not_called_validation(tmp_path):
    subject = site()
    arrays = {name: getattr(subject, name) for name in ("domain", "label", "features", "logits")}
    np.savez(tmp_path / "plain.npz", **arrays)
    result = forecast(from_features(tmp_path / "plain.npz", target="site"))
    assert "validation" not in str(result) and "not known to be held out" in str(result)
    assert not result.has_split and "no_split" in result.caution_codes
    assert "Source validation accuracy" in str(forecast(subject))


def test_a_run_and_its_features_file_give_one_forecast(edm_theory, run, features_file, tmp_path):
    result = edm_theory("forecast", "--ckpt", run, "--out", tmp_path, "--json")
    model = load_checkpoint(run)
    assert result["low"] < result["true_error_oracle"] < result["high"]
    assert result["true_error_oracle"] == pytest.approx(1 - model.target_accuracy)
    assert result["validation_error"] == pytest.approx(1 - model.val_accuracy)
    assert forecast(from_features(features_file)).signs == pytest.approx(result["signs"], abs=1e-3)
    assert (tmp_path / "forecast.png").exists()
    assert len(result["cannot_tell_codes"]) == len(result["cannot_tell"])
    for of_class in result["classes"].values():
        assert len(of_class["trouble_codes"]) == len(of_class["trouble"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory, write_stripes, quick):
    """A barely trained run, a good one, and an unlabelled copy of their target."""
    root = tmp_path_factory.mktemp("runs")
    data = write_stripes(root / "data", ("dawn", "dusk", "night"), images=20)
    (root / "my site").mkdir()
    for image in (data / "night").rglob("*.png"):
        shutil.copy(image, root / "my site")
    fit(quick.replace(data=data, steps=1, lr=1e-6), root / "weak")
    fit(quick.replace(data=data, steps=40, eval_every=20), root / "strong")
    return root


def test_an_unlabelled_folder_gets_the_same_forecast(runs):
    model = load_checkpoint(runs / "strong")
    blind = forecast(model, target=runs / "my site")
    assert (blind.target, blind.true_error_oracle) == ("my site", None)
    assert blind.signs == pytest.approx(forecast(model).signs, abs=1e-3)


def test_the_command_that_it_offers_leads_to_a_guarantee(edm_theory, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--ckpt", runs / "weak", "--target", runs / "my site"
    edm_theory(*shlex.split(edm_theory("forecast", *flags).splitlines()[-1])[1:])
    with (tmp_path / "check.csv").open(encoding="utf-8-sig") as file:
        paths = [row["path"] for row in csv.DictReader(file)][:30]
    lines = [f"{path},{path.rpartition('/')[2][:-4].rstrip('0123456789')}" for path in paths]
    (tmp_path / "check.csv").write_text("\n".join(["path,label", *lines]))
    found = edm_theory("forecast", *flags, "--labels", "check.csv", "--json")
    assert (found["labels"], found["range_kind"], found["cannot_tell"]) == (30, "certified", [])
    assert found["low"] < 1 - load_checkpoint(runs / "weak").target_accuracy < found["high"] < 1


def test_another_run_as_the_second_opinion(edm_theory, refusal, runs, quick, tmp_path):
    flags = "--ckpt", runs / "weak", "--second-opinion"
    found = edm_theory("forecast", *flags, runs / "strong", "--json")
    gap = abs(found["second_opinion"]["disagreement"] - found["true_error_oracle"])
    assert gap <= 1 - load_checkpoint(runs / "strong").target_accuracy + 1e-9
    fit(quick.replace(data=runs / "data", target="dawn", steps=1), tmp_path)
    assert "trained on night" in refusal("forecast", *flags, tmp_path)
    assert "frozen-large" in refusal("forecast", *flags, "frozn")


@pytest.mark.parametrize("target", [None, "my site"])
def test_a_preset_as_the_second_opinion(runs, monkeypatch, target):
    monkeypatch.setitem(PRESETS, "frozen", {"backbone": "tiny", "frozen": True, "image_size": 16})
    model = load_checkpoint(runs / "weak")
    found = forecast(model, target and runs / target, second_opinion="frozen")
    assert found.second_opinion.name == "frozen" and found.second_opinion.disagreement > 0.3
    assert found.second_opinion.validation_error < found.validation_error


@pytest.fixture
def perfect(npz):
    """Only what a forecast needs, for a perfect model whose target is all dogs."""
    label = np.repeat([0, 1, 0], [200, 200, 10])
    domain = np.repeat(["a", "b"], [400, 10])
    return npz(logits=30 * np.eye(2)[label], label=label, domain=domain, classes=["dog", "horse"])


def test_stored_logits_need_no_torch(perfect):
    code = (
        "import sys; from edm_theory.cli.forecast import main;"
        f"main(['--features', {str(perfect)!r}, '--target', 'b']); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("shares", "error"),
    [
        ((), 0.5),
        (("3", "1"), 0.25),
        (("0.75,0.25",), 0.25),
        (("dog=1", "horse=0"), 0),
        (("horse=1,dog=9",), 0.1),
    ],
)
def test_class_shares_set_what_is_expected(edm_theory, perfect, shares, error):
    flags = ("--class-shares", *shares) if shares else ()
    result = edm_theory("forecast", "--features", perfect, "--target", "b", *flags, "--json")
    assert result["estimates"]["cot"] == pytest.approx(error, abs=0.01)
    assert result["predicted_error"] == pytest.approx(error, abs=0.02)


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("1", "--class-shares needs 2 numbers"),
        ("0,0", "not all zero"),
        ("dig=1", "Did you mean dog"),
        ("dog=0.3", "as in horse=0"),
        ("x", "Cannot read"),
    ],
)
def test_bad_shares_are_refused(refusal, perfect, shares, message):
    flags = "--target", "b", "--class-shares", shares
    assert message in refusal("forecast", "--features", perfect, *flags)


def test_what_is_missing_is_named(refusal, perfect, npz):
    arrays = dict(np.load(perfect))
    assert "--target" in refusal("forecast", "--features", perfect)
    for change, message in (
        ({"logits": None, "features": arrays["logits"]}, "'logits'"),
        ({"label": None}, "'label'"),
        ({"domain": ["a"] * 409 + ["b"]}, "at least 8 images of b"),
        ({"domain": ["a"] + ["b"] * 409}, "at least 8 held-out"),
    ):
        assert message in refusal("forecast", "--features", npz(**arrays | change), "--target", "b")

"""Files of labels as people really fill them in, for a made-up site whose truth is known."""

import csv
import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from edm_theory.api import Subject, certify, label
from edm_theory.maths.betting import evidence, interval
from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.picking import most_instructive
from edm_theory.site.sample import checked, is_reserved
from edm_theory.site.sample.order import random_order
from edm_theory.site.sample.planning import OutOfReach
from edm_train import InputError

CLASSES = "cat", "dog", "rare <b>$x$"
TRIALS = 40
MOST_MISSES = 2
"""5% of TRIALS. A range that covered 80% of the time would pass under 1% of the time."""
LABELLERS = 40_000
"""The share of them that is misled then has a standard error of about 0.1 points."""
MOST_LABELS = 2_000


@pytest.fixture(autouse=True)
def no_earlier_records(tmp_path, monkeypatch):
    """A table of features has no run, so its samples and certificates are kept in the cache."""
    monkeypatch.setenv("EDM_CACHE", str(tmp_path / "cache"))


def make_site(images=500, seed=0, noise=1.0):
    """A subject, each image's true class, and the model's accuracy."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, images, p=[0.5, 0.45, 0.05])
    logits = 2 * (2 * np.eye(3)[truth] + noise * rng.normal(size=(images, 3)))
    subject = Subject(
        name="model",
        domain=np.full(images, "site"),
        use=np.full(images, "test"),
        label=np.full(images, -1),
        logits=logits,
        classes=CLASSES,
        path=np.array([f"site/{row}.png" for row in range(images)]),
        digest=np.array([rng.bytes(16).hex() for _ in range(images)]),
    )
    return subject, truth, np.mean(logits.argmax(axis=1) == truth)


def rows_of(picked):
    return np.array([int(path[5:-4]) for path in picked.path])


@pytest.fixture
def fill(tmp_path):
    """Writes a file of labels. An answer is a class's index, or the text to type."""
    numbers = itertools.count()

    def write(rows, answers):
        path = tmp_path / f"check{next(numbers)}.csv"
        words = [answer if isinstance(answer, str) else CLASSES[answer] for answer in answers]
        with path.open("w", newline="") as file:
            lines = zip((f"site/{row}.png" for row in rows), words, strict=True)
            csv.writer(file).writerows([("path", "label"), *lines])
        return path

    return write


def covers(sample, accuracy):
    assert sample.certified
    return sample.low <= 1 - accuracy <= sample.high


def share_ever_misled(sample, accuracy):
    """Of simulated labellers who look at the range after every label, how many see it miss.

    At a fixed number of labels a confidence sequence misses far less often than it may, so that
    even a 90% range would look like a 95% one. Only stopping at the worst moment tells them apart.

    Solving for millions of ranges would take hours. But each end of a range is where the evidence
    reaches some level, so we read those levels off `sample`, and see who ever exceeds them.
    """
    count = len(sample.rows)
    wrong = sample.wrong.sum()
    too_many_right = least_refuting(accuracy, evidence(count - wrong, count, 1 - sample.high))
    too_many_wrong = least_refuting(1 - accuracy, evidence(wrong, count, sample.low))

    rng = np.random.default_rng(0)
    right = np.zeros(LABELLERS, int)
    is_misled = np.zeros(LABELLERS, bool)
    for labels in range(1, MOST_LABELS + 1):
        right += rng.random(LABELLERS) < accuracy
        is_misled |= right >= too_many_right[labels]
        is_misled |= labels - right >= too_many_wrong[labels]
    return is_misled.mean()


def least_refuting(rate, level):
    """By the number of labels: the fewest hits whose evidence against `rate` reaches `level`."""
    least = {}
    hits = 0
    for labels in range(1, MOST_LABELS + 1):
        while hits <= labels and evidence(hits, labels, rate) < level:
            hits += 1
        least[labels] = hits
    return least


@pytest.fixture
def half_right(fill):
    """A subject, and a file with its random sample of 100, of which it gets every other right."""
    subject, _, _ = make_site()
    rows = rows_of(label(subject, 100))
    return subject, fill(rows, (subject.logits[rows].argmax(axis=1) + np.arange(100) % 2) % 3)


@pytest.mark.parametrize("accuracy", [0.6, 0.9])
def test_the_range_holds_at_95_percent_wherever_the_labeller_stops(half_right, accuracy):
    subject, file = half_right
    misled = share_ever_misled(checked(subject, "site", file), accuracy)
    assert misled <= 0.05
    # Over half of that allowance is used, so a range that missed twice as often would fail.
    assert misled > 0.025


def test_it_holds_for_the_samples_model_and_ten_others_together(half_right):
    subject, file = half_right
    other = replace(subject, logits=2 * subject.logits)
    misled_here = share_ever_misled(checked(subject, "site", file), 0.8)
    misled_by_other = share_ever_misled(checked(other, "site", file), 0.8)
    assert misled_here + 10 * misled_by_other <= 0.05


@pytest.mark.parametrize(
    "skip, code",
    [("", "blank_label"), ("cannot tell", "cannot_tell"), ("delete the row", "missing_row")],
)
def test_skipping_the_hard_images_does_not_flatter(fill, skip, code):
    misses = 0
    for seed in range(TRIALS):
        subject, truth, accuracy = make_site(seed=seed, noise=1.5)
        rows = rows_of(label(subject, 100))
        is_easy = subject.logits[rows].argmax(axis=1) == truth[rows]
        answers = [truth[row] if easy else skip for row, easy in zip(rows, is_easy, strict=True)]
        kept = (rows[is_easy], truth[rows[is_easy]]) if "delete" in skip else (rows, answers)
        sample = checked(subject, "site", fill(*kept))
        misses += not covers(sample, accuracy)
        assert sample.error == pytest.approx(1 - is_easy.mean(), abs=0.04)
        assert f"{rows[~is_easy][0]}.png" in sample.cautions[0]
        assert sample.coded_cautions[0].code == code
    assert misses <= MOST_MISSES


def test_stopping_early_is_no_gap_and_the_rows_may_be_sorted(fill):
    subject, truth, _ = make_site()
    rows = rows_of(label(subject, 50, seed=7))
    answers = np.array([*(CLASSES[index] for index in truth[rows[:20]]), *[""] * 30])
    sample = checked(subject, "site", fill(np.sort(rows), answers[rows.argsort()]))
    assert (sample.rows.tolist(), sample.cautions) == (rows[:20].tolist(), [])


def test_none_of_these_is_a_mistake_at_both_ends_of_the_range(fill):
    subject, _, _ = make_site()
    rows = rows_of(label(subject, 60))
    answers = ["none of these"] * 30 + [*subject.logits[rows[30:]].argmax(axis=1)]
    sample = checked(subject, "site", fill(rows, answers))
    assert (sample.error, sample.low) == (0.5, pytest.approx(1 - sample.high))


def test_a_wholly_labelled_sample_of_a_site_is_not_the_site(fill):
    misses = 0
    for seed in range(TRIALS):
        subject, truth, accuracy = make_site(seed=seed)
        columns = "domain", "use", "label", "unknown", "logits", "path", "digest"
        part = replace(subject, **{name: getattr(subject, name)[:50] for name in columns})
        misses += not covers(checked(part, "site", fill(range(50), truth[:50])), accuracy)
    assert misses <= MOST_MISSES


def test_the_best_of_several_models_on_one_file_is_still_covered(fill):
    misses = 0
    for seed in range(10):
        subject, truth, _ = make_site(300, seed)
        rows = rows_of(label(subject, 40))
        file = fill(rows, truth[rows])
        rng = np.random.default_rng(seed)
        rivals = [subject.logits + 2 * rng.normal(size=(300, 3)) for _ in range(10)]
        best = max(rivals, key=lambda logits: np.sum(logits[rows].argmax(axis=1) == truth[rows]))
        sample = checked(replace(subject, logits=best), "site", file)
        misses += not covers(sample, np.mean(best.argmax(axis=1) == truth))
    assert not misses
    assert 10 * sample.delta + checked(subject, "site", file).delta == pytest.approx(0.05)


def test_labels_that_are_not_random_certify_nothing(fill, tmp_path):
    subject, truth, _ = make_site()
    surest = np.argsort(-softmax(subject.logits, axis=1).max(axis=1))
    for_training = rows_of(label(subject, 40, purpose="training"))
    for rows in for_training, surest[:40], surest[:450]:
        file = fill(rows, truth[rows])
        assert not checked(subject, "site", file).certified
        with pytest.raises(InputError, match="random sample"):
            certify(subject, file, out=tmp_path)


def test_training_on_a_samples_mistakes_voids_the_rest(fill):
    subject, truth, _ = make_site()
    rows = rows_of(label(subject, 60))
    use = subject.use.astype("U6")
    use[rows[subject.logits[rows].argmax(axis=1) != truth[rows]]] = "taught"
    taught = replace(subject, use=use, logits=subject.logits * 2)
    assert not checked(taught, "site", fill(rows, truth[rows])).certified
    use[rows] = "taught"
    assert checked(replace(taught, use=use), "site", fill(rows, truth[rows])) is None


def test_moving_a_samples_mistakes_into_training_voids_the_rest(fill):
    subject, truth, _ = make_site()
    rows = rows_of(label(subject, 60))
    is_right = subject.logits[rows].argmax(axis=1) == truth[rows]
    use = subject.use.astype("U6")
    use[rows[~is_right]] = "taught"
    file = fill(rows[is_right], truth[rows[is_right]])
    taught = replace(subject, use=use)
    assert not checked(taught, "site", file).certified
    with pytest.raises(InputError, match="Drop `labels`"):
        label(taught, labels=file)


@pytest.mark.parametrize("seed, scale", [(7, 1), (0, 2)], ids=["another seed", "another model"])
def test_a_sample_goes_on_in_the_order_that_it_began_in(fill, seed, scale):
    subject, truth, _ = make_site()
    rows = rows_of(label(subject, 60, seed=seed))
    files = [fill(rows[:30], truth[rows[:30]])]
    later = replace(subject, logits=scale * subject.logits)
    assert rows_of(label(later, 30, labels=files)).tolist() == rows[30:].tolist()
    assert checked(later, "site", [*files, fill(rows[30:], truth[rows[30:]])]).certified


def test_images_that_came_after_the_sample_are_not_in_it(fill, tmp_path):
    subject, truth, _ = make_site()
    earlier = replace(subject, use=np.where(np.arange(500) < 400, "test", "copy"))
    rows = rows_of(label(earlier, 60))
    file = fill(rows, truth[rows])
    assert certify(subject, file, out=tmp_path) == certify(earlier, file, out=tmp_path)
    assert rows_of(label(subject, 340, labels=file)).max() < 400


def test_without_a_stored_sample_later_images_are_asked_for_first(fill, tmp_path):
    subject, truth, _ = make_site()
    earlier = replace(subject, use=np.where(np.arange(500) < 400, "test", "copy"))
    rows = rows_of(label(earlier, 60))
    shutil.rmtree(tmp_path / "cache")
    file = fill(rows, truth[rows])
    found = certify(subject, file, accuracy=0.9, out=tmp_path)
    assert found.gaps == found.labels - 60 > 0 and found.referral_outcome == "needs_more_labels"
    added = rows_of(label(subject, found.gaps, labels=file))
    assert found.caution_codes == ["missing_row"]
    whole = certify(subject, [file, fill(added, truth[added])], out=tmp_path)
    assert added.min() >= 400 and (whole.gaps, whole.labels) == (0, found.labels)


def test_an_image_that_is_saved_again_stays_in_the_sample_and_a_lost_one_counts(fill, tmp_path):
    subject, truth, _ = make_site(noise=0.1)
    rows = rows_of(label(subject, 60))
    subject.digest[rows[3]] = "f" * 32
    found = certify(subject, fill(rows, truth[rows]), out=tmp_path)
    assert (found.right, found.labels, found.caution_codes) == (60, 60, ["saved_again"])

    without = replace(subject, use=np.where(np.isin(np.arange(500), rows[10:20]), "copy", "test"))
    kept = np.delete(rows, range(10, 20))
    lacking = certify(without, fill(kept, truth[kept]), out=tmp_path)
    assert (lacking.right, lacking.labels, lacking.gaps) == (50, 60, 10)
    assert lacking.high > 1 - 50 / 60


def test_one_or_two_rows_picked_by_hand_are_no_sample(fill):
    subject, truth, _ = make_site(100)
    first = rows_of(label(subject, 1))[0]
    for row in {*range(10)} - {first}:
        assert not checked(subject, "site", fill([row], truth[[row]])).certified


def test_a_group_is_one_piece_of_evidence(fill, tmp_path):
    subject, truth, _ = make_site(200, noise=0.1)
    every = rows_of(label(subject, 100))
    shutil.rmtree(tmp_path / "cache")
    subject = replace(subject, group=(np.arange(200) // 20).astype(str))
    drawn = rows_of(label(subject, 100))
    assert sorted(drawn // 20) == [*range(10)]
    for rows in every, drawn:  # Version 0.2 would have listed `every`.
        found = certify(subject, fill(rows, truth[rows]), accuracy=0.9, out=tmp_path)
        assert (found.labels, found.independent_images, found.threshold) == (len(rows), 10, None)
        assert found.high == pytest.approx(1 - interval(10, 0, 0, 0.045)[0])
        assert found.classes["cat"].recall.low < 0.7
    assert (found.referral_outcome, found.more_labels) == ("needs_more_images", None)


def test_a_group_weighs_by_its_size_and_is_evidence_once(fill, tmp_path):
    subject, truth, _ = make_site(1000, noise=0.1)
    groups = np.where(np.arange(1000) < 20, "video", "")
    subject = replace(subject, logits=3 * subject.logits, group=groups)
    picked = label(subject, 150, accuracy=0.98)
    rows = subject.rows("site")[picked.attrs["plan"].pool]
    is_frame = rows < 20
    counted = np.cumsum(~is_frame) + np.maximum.accumulate(is_frame)
    faultless = SequentialTest(0.98, counted[-1]).labels_to_pass(0)
    needed = np.searchsorted(counted, faultless) + 1
    assert needed > faultless and f"{needed} with no mistake" in " ".join(picked.attrs["notes"])

    def certified(count, answers=truth):
        return certify(subject, fill(rows[:count], answers[rows[:count]]), out=tmp_path)

    assert certified(faultless).more_labels == needed - faultless
    assert certified(needed).accepted_low == 0.98
    # Counted once, a video that is all wrong would be a single mistake.
    assert certified(len(rows), (truth + (np.arange(1000) < 20)) % 3).threshold is None


def test_another_models_sample_is_found_by_its_record(fill):
    subject, truth, _ = make_site(600)
    subject = replace(subject, group=(np.arange(600) // 3).astype(str))
    rows = rows_of(label(subject, 60, seed=1234))
    sample = checked(replace(subject, logits=2 * subject.logits), "site", fill(rows, truth[rows]))
    assert sample.rows.tolist() == rows.tolist()
    assert [caution.code for caution in sample.coded_cautions] == ["drawn_for_another_model"]


def test_a_taught_model_is_checked_on_the_reserved_third_alone(fill):
    subject, truth, _ = make_site(150)
    offered = rows_of(label(subject, 150, purpose="training"))
    assert not is_reserved(subject, offered).any()
    taught = replace(subject, use=np.where(np.isin(np.arange(150), offered[:20]), "taught", "test"))
    reserved = is_reserved(subject, np.arange(150)).sum()
    assert len(label(taught, 150)) == reserved
    outgrown = random_order(taught, "site")[: reserved + 30]
    sample = checked(taught, "site", fill(outgrown, truth[outgrown]))
    assert sample.certified and len(sample.rows) == reserved
    assert sample.coded_cautions[0].code == "beyond_reserved_third"


def test_a_stated_accuracy_is_certified_by_36_accepted_images(fill, tmp_path):
    subject, _, _ = make_site(2000)
    picked = label(subject, 36, accuracy=0.9)
    rows = rows_of(picked)
    confidence = softmax(subject.logits, axis=1).max(axis=1)
    threshold = picked.attrs["plan"].threshold
    assert 0 < threshold <= confidence[rows].min()
    assert "36 with no mistake, 59 with one" in " ".join(picked.attrs["notes"])

    answers = subject.logits[rows].argmax(axis=1)
    short = fill(rows[:30], answers[:30])
    found = certify(subject, short, out=tmp_path)
    assert (found.threshold, found.more_labels) == (None, 6)
    assert rows_of(label(subject, 6, labels=short)).tolist() == rows[30:].tolist()
    found = certify(subject, file := fill(rows, answers), out=tmp_path)
    assert (found.threshold, found.accepted_low) == (threshold, 0.9)
    assert found.accepted_share == np.mean(confidence >= threshold)

    assert found.error is None and "Accuracy on" not in found.statement.read_text()
    assert checked(subject, "site", file) is None
    with pytest.raises(InputError, match="chosen after the labels"):
        certify(subject, file, accuracy=0.8, out=tmp_path)


def test_a_hopeless_promise_is_refused_before_any_label():
    subject, _, _ = make_site()
    with pytest.raises(InputError, match="needs teaching"):
        label(replace(subject, logits=subject.logits / 10), accuracy=0.9)
    with pytest.raises(InputError, match="only 25 independent images"):
        label(make_site(25)[0], accuracy=0.9)


def test_a_check_that_would_probably_fail_is_refused_for_one_that_passes(fill, tmp_path):
    subject, _, _ = make_site(45)
    subject.logits[:] = np.log([0.97, 0.015, 0.015])
    with pytest.raises(OutOfReach, match="only 45 independent images to be checked on") as refusal:
        label(subject, accuracy=0.9)
    assert refusal.value.safer_accuracy == 0.8
    rows = rows_of(label(subject, 45, accuracy=0.8))
    assert certify(subject, fill(rows, np.arange(45) % 25 // 24), out=tmp_path).accepted_low == 0.8


def test_the_best_of_several_measured_samples_is_not_a_first_attempt(fill, tmp_path):
    subject, truth, _ = make_site(noise=0.1)
    samples = [rows_of(label(subject, 50, seed=seed)) for seed in range(3)]
    files = [fill(rows, truth[rows]) for rows in samples]
    for file in files:
        certify(subject, file, out=tmp_path)
    found = certify(subject, files[0], accuracy=0.9, out=tmp_path)
    assert (found.attempt, found.threshold) == (3, None)


def test_each_new_attempt_is_on_new_images_and_needs_more_of_them(fill, tmp_path):
    subject, _, _ = make_site(2000)
    predicted = subject.logits.argmax(axis=1)
    first = rows_of(label(subject, 40, accuracy=0.9))
    failed = fill(first, (predicted[first] + (np.arange(40) < 5)) % 3)
    assert certify(subject, failed, out=tmp_path).threshold is None

    second = rows_of(label(subject, 100, accuracy=0.9))
    assert not {*first} & {*second}
    found = certify(subject, fill(second[:40], predicted[second[:40]]), out=tmp_path)
    assert (found.attempt, found.threshold) == (2, None)
    assert certify(subject, fill(second, predicted[second]), out=tmp_path).accepted_low == 0.9

    # Nor does a sample without a plan start the count anew.
    rows = rows_of(label(subject, 20, seed=1))
    certify(subject, fill(rows, predicted[rows]), accuracy=0.95, out=tmp_path)
    rows = rows_of(label(subject, 20, seed=2))
    assert certify(subject, fill(rows, predicted[rows]), accuracy=0.95, out=tmp_path).attempt > 2


def test_the_statement_leads_with_the_promise_and_names_no_file(fill, tmp_path):
    subject, truth, _ = make_site(noise=0.1)
    rows = rows_of(label(subject, 60))
    file = fill(rows, ["?", *truth[rows[1:]]])
    found = certify(replace(subject, name="/home/ada/model"), file, accuracy=0.7, out=tmp_path)
    assert str(found).startswith("On site, at least 70% of the answers are right, with 95% conf")
    page = found.statement.read_text()
    assert page.index(found.headline()) < page.index("Accuracy on site")
    assert file.name in str(found)
    assert not any(text in page for text in (file.name, ".png", "/home", "certified at"))


def test_a_copy_of_a_labelled_file_changes_nothing(fill):
    subject, truth, _ = make_site()
    rows = rows_of(label(subject, 40))
    file = fill(rows, truth[rows])
    before = checked(subject, "site", file)
    subject.digest[min({*range(500)} - {*rows})] = subject.digest[rows.max()]
    after = checked(subject, "site", file)
    assert after.certified and (after.low, after.high) == (before.low, before.high)


def test_what_teaching_leaves_behind_does_not_flatter(fill):
    subject, truth, accuracy = make_site(600, noise=1.5)
    offered = rows_of(label(subject, 380, purpose="training"))
    hardest = offered[subject.logits[offered].argmax(axis=1) != truth[offered]]
    taught = replace(subject, use=np.where(np.isin(np.arange(600), hardest), "taught", "test"))
    rows = rows_of(label(taught, 150))
    assert not {*rows} & {*offered}
    assert covers(checked(taught, "site", fill(rows, truth[rows])), accuracy)


def test_the_files_for_teaching_may_be_given_with_the_sample(fill):
    subject, truth, _ = make_site()
    offered = rows_of(label(subject, 20, purpose="training"))
    lesson = fill(offered, ["?", "none", "", *truth[offered[3:]]])
    use = np.where(np.isin(np.arange(500), offered[3:]), "taught", "test")
    taught = replace(subject, use=use)
    rows = rows_of(label(taught, 40))
    check = fill(rows, ["none", *truth[rows[1:]]])
    alone, both = (checked(taught, "site", files) for files in (check, [lesson, check]))
    assert both.certified and (both.low, both.high) == (alone.low, alone.high)


def test_a_second_file_goes_on_from_the_first_and_equal_files_count_once(fill):
    subject, truth, _ = make_site(200)
    subject.digest[100:] = subject.digest[:100]
    first = rows_of(label(subject, 30))
    file = fill(first, truth[first])
    more = rows_of(label(subject, 200, labels=file))
    sample = checked(subject, "site", [file, fill(more, truth[more])])
    assert sample.certified and sorted(sample.rows) == [*range(100)]


def test_a_features_file_is_certified_by_a_file_or_by_its_own_labels(edm_theory, npz, tmp_path):
    subject, truth, accuracy = make_site(300)
    arrays = {"logits": subject.logits, "domain": np.repeat(["a", "b"], [50, 250])}
    given = np.append(truth[:50], [-1] * 250)
    table = tmp_path / "check.csv"
    source = "--features", npz(**arrays, label=given), "--target", "b"
    edm_theory("label", *source, "--count", 80, "--out", table)
    rows = [int(line[4:-1]) for line in table.read_text().splitlines()[1:]]
    table.write_text("path,label\n" + "".join(f"row {row},{truth[row]}\n" for row in rows))
    by_file = edm_theory("certify", *source, "--labels", table, "--out", tmp_path, "--json")
    assert by_file["labels"] == 80 and by_file["low"] < 1 - accuracy < by_file["high"]
    given[rows] = truth[rows]
    npz(**arrays, label=given)
    assert edm_theory("certify", *source, "--out", tmp_path, "--json") == by_file


def test_every_number_of_a_certificate_against_the_truth(fill, tmp_path):
    subject, truth, _ = make_site(5000)
    rows = rows_of(label(subject, 400))
    predicted = subject.logits.argmax(axis=1)
    found = certify(subject, fill(rows, truth[rows]), accuracy=0.9, out=tmp_path)
    accepted = softmax(subject.logits, axis=1).max(axis=1) >= found.threshold
    assert 0.4 < found.accepted_share == accepted.mean()
    assert np.mean((predicted == truth)[accepted]) >= found.accepted_low == 0.9
    for index, (name, check) in enumerate(found.classes.items()):
        assert check.recall.low <= np.mean(predicted[truth == index] == index) <= check.recall.high
        assert (
            check.precision.low
            <= np.mean(truth[predicted == index] == index)
            <= check.precision.high
        )
        assert check.referred_share == pytest.approx(1 - accepted[predicted == index].mean())
        counts = np.bincount(predicted[rows][truth[rows] == index], minlength=3)
        assert [found.confusion[name].get(other, 0) for other in CLASSES] == counts.tolist()
        assert (check.more_labels > 0) == (counts.sum() < 10)
    page = found.statement.read_text()
    assert "rare &lt;b&gt;$x$" in page and "<b>" not in page


def test_too_few_labels_say_what_they_support_and_how_many_more_would_do(fill, tmp_path):
    subject, truth, _ = make_site(noise=0.1)

    def certified(count, accuracy):
        rows = rows_of(label(subject, count))
        return certify(subject, fill(rows, truth[rows]), accuracy=accuracy, out=tmp_path)

    found = certified(40, 0.95)
    assert (found.threshold, found.accepted_share, found.accepted_low) == (None, None, None)
    assert found.referral_outcome == "needs_more_labels"
    assert certified(40, found.supported_accuracy).accepted_share == found.supported_share
    assert certified(40 + found.more_labels, 0.95).accepted_share == 1
    with pytest.raises(InputError, match="fraction"):
        certified(40, 90)


@pytest.mark.parametrize(
    "flags, message",
    [
        (("label", "--count", 0), "Give a --count of 1 or more."),
        (("label", "--seed", -1), "Give a --seed from 0 to"),
        (("certify", "--accuracy", 90), "Give --accuracy as a fraction under 1"),
    ],
)
def test_an_option_out_of_range_is_refused_under_its_flag(refusal, flags, message):
    assert message in refusal(*flags, "--features", "unread.npz")


def test_images_called_unknown_are_said_to_be_referred_even_with_no_threshold(fill, tmp_path):
    subject, truth, _ = make_site(noise=0.1)
    rows = rows_of(label(subject, 40))
    found = certify(subject, fill(rows, truth[rows]), accuracy=0.7, out=tmp_path)
    assert found.threshold == 0 and "No image need be referred" in str(found)
    assert 'the 20% called "unknown"' in str(replace(found, accepted_share=0.8))


def test_teaching_starts_with_every_cluster_and_then_seeks_doubt_and_rare_classes():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(4), [200, 100, 45, 10])
    features = 10 * np.eye(4)[cluster] + rng.normal(size=(355, 4))
    # Sure; torn between two common classes; sure; torn between a common class and a rare one.
    logits = np.array([[9, 0, 0], [3, 3, 0], [0, 9, 0], [3, 0, 2.5]])[cluster]
    assert cluster[most_instructive(features, logits, np.arange(0), 4)].tolist() == [0, 1, 2, 3]
    later = cluster[most_instructive(features, logits, np.arange(20) % 2, 4)]
    assert {*later} == {1, 3}

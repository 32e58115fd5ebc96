"""Whatever happens at a site over time, no promise outlives the labels that support it."""

import json
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binom

from edm_theory.api import certify, forecast, from_checkpoint, label, monitor
from edm_theory.report.findings import forecast_targets
from edm_theory.report.options import ReportOptions
from edm_theory.site.sample.planning import OutOfReach
from edm_train import InputError, InputWarning, evaluate, fit, predict
from edm_train.__main__ import main as edm_train
from edm_train.data.images.store import file_digest
from edm_train.run.referral import certificates_of, weights_hash

CLASSES = "red", "green"
ACCURACY = 0.8
TINY = {"preset": "demo", "frozen": True, "image_size": 16, "device": "cpu"}


class World:
    """Folders of tinted noise, whose file names tell their true classes, and a run."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.count = 0
        self.identities = {}
        for domain in "north", "south":
            for colour, name in enumerate(CLASSES):
                for _ in range(30):
                    self.save(f"data/{domain}/{name}", name, colour, self.rng.uniform(20, 150))
        self.add_images("harbour", 180)
        self.add_images("valley", 180, brighter=25)
        self.model = fit("data", "run", target=["harbour", "valley"], **TINY)

    def new_name(self, stem):
        self.count += 1
        return f"{stem}-{self.count}"

    def save(self, folder, name, colour, strength, brighter=0):
        pixels = self.rng.integers(100, size=(16, 16, 3)) + strength * np.eye(3)[colour] + brighter
        path = Path(folder, f"{self.new_name(name)}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype("u1")).save(path)
        self.identities[file_digest(path.read_bytes()).hex()[:16]] = path

    def add_images(self, folder, count, wrong=0.0, brighter=0):
        """A share `wrong` of them look like the other class."""
        for index in range(count):
            looks = index % 2 ^ int(self.rng.random() < wrong)
            self.save(folder, CLASSES[index % 2], looks, self.rng.uniform(100, 150), brighter)
        return folder

    def fill(self, picked):
        file = Path(f"{self.new_name('labels')}.csv")
        picked.assign(label=[true_class(path) for path in picked["path"]]).to_csv(file, index=False)
        return file

    def check(self, target, site=None, count=50, **options):
        file = self.fill(label(self.model, count, target=target, site=site, **options))
        return certify(self.model, file, target=target, accuracy=ACCURACY), file

    @property
    def certificates(self):
        return certificates_of(self.model.path)


def true_class(path):
    return Path(path).name.partition("-")[0]


@pytest.fixture
def world(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    return World(getattr(request, "param", 0))


@contextmanager
def disk_full_at(suffix):
    """Writing a file whose name has `suffix` fails."""

    def failing(write):
        def write_or_fail(path, *args, **kwargs):
            if f"{suffix}." in path.name:
                raise OSError(28, "No space left on device")
            return write(path, *args, **kwargs)

        return write_or_fail

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", failing(Path.write_bytes))
        patch.setattr(Path, "write_text", failing(Path.write_text))
        yield


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path: path.read_bytes() for path in files}


class Walk:
    """Random steps of a user. After each, `assert_supported` works every promise out afresh."""

    def __init__(self, world):
        self.world = world
        self.rng = world.rng
        self.drawn = []
        """The folder and the filled-in file of every sample for the present model."""
        self.seen = Counter()

    def a_site(self):
        return str(self.rng.choice(["harbour", "valley"]))

    def teach(self):
        world = self.world
        file = world.fill(label(world.model, 6, purpose="training", target="harbour"))
        world.model = fit(from_run=world.model, labels=[file], out=world.new_name("run"))
        self.drawn = []
        assert not world.certificates

    def add_images(self):
        self.world.add_images(self.a_site(), 15)

    def label(self, target=None, site=None):
        target = target or self.a_site()
        options = {"seed": int(self.rng.integers(3)), "site": site}
        if self.rng.random() < 0.5:
            options["accuracy"] = ACCURACY
        try:
            picked = label(
                self.world.model, int(self.rng.choice([12, 50, 50])), target=target, **options
            )
        except InputError as error:
            assert isinstance(error, OutOfReach)
            return False
        self.drawn.append((target, self.world.fill(picked)))
        return True

    def certify(self):
        if self.label():
            self.run_certify(*self.drawn[-1])

    def certify_old_labels(self):
        if self.drawn:
            self.run_certify(*self.drawn[self.rng.integers(len(self.drawn))])

    def recheck(self, wrong=0.0):
        if sites := sorted(self.world.certificates):
            folder = self.world.add_images(self.world.new_name("later"), 60, wrong)
            if self.label(folder, str(self.rng.choice(sites))):
                self.run_certify(*self.drawn[-1])

    def drift(self):
        self.recheck(wrong=0.6)

    def run_certify(self, target, file):
        before = self.world.certificates
        try:
            found = certify(self.world.model, file, target=target, accuracy=ACCURACY)
        except InputError as error:
            assert "certify nothing now" in str(error)
            assert self.world.certificates == before
            return
        after = self.world.certificates
        assert all(after[site] == before[site] for site in before.keys() - {found.site})
        assert found.standing == after[found.site].promise
        if found.threshold is None and found.site in before:
            assert after[found.site].baseline == before[found.site].baseline
        self.seen["failed" if found.threshold is None else "promised"] += 1
        self.seen["withdrawn"] += found.withdrawn

    def fail_to_write(self):
        if not self.label():
            return
        target, file = self.drawn[-1]
        before = contents(self.world.model.folder)
        suffix = str(self.rng.choice([".html", ".csv", "statement.json", "referral.json"]))
        with disk_full_at(suffix), pytest.raises(InputError, match=r"No space|nothing now"):
            certify(self.world.model, file, target=target, accuracy=ACCURACY)
        assert contents(self.world.model.folder) == before

    def export(self):
        for site, certificate in self.world.certificates.items():
            if certificate.withdrawal:
                with pytest.raises(InputError, match="withdrawn"):
                    self.world.model.export("model.onnx", site=site)
            elif certificate.promise and not self.seen["exported"]:  # Tracing is slow.
                self.world.model.export("model.onnx", site=site)
                about = {each.key: each.value for each in onnx.load("model.onnx").metadata_props}
                assert json.loads(about["referral_threshold"]) == certificate.promise.threshold
                assert self.world.certificates[site].exports == (weights_hash(Path("model.onnx")),)
                self.seen["exported"] += 1

    def verdicts(self, site, check, threshold):
        """Whether each accepted image of a check is right, by `predict` and the stored labels."""
        paths = [self.world.identities[identity] for identity in check.labels]
        assert [*check.labels.values()] == [*map(true_class, paths)]
        answers = predict(self.world.model, paths, site=site)
        is_right = answers["label"] == [*check.labels.values()]
        return is_right[answers["confidence"] >= threshold].to_numpy(bool)

    def assert_supported(self):
        model = self.world.model
        for site, certificate in self.world.certificates.items():
            for check in certificate.checks:
                page = (model.folder / f"{check.files}.html").read_text()
                assert (f"On {site}, at least 80%" in page) == check.passed
            promise = certificate.promise
            answers = predict(model, sorted(Path(site).iterdir())[:20], site=site)
            if certificate.withdrawal:
                assert answers["referred"].all()
            if promise is None:
                continue
            assert (answers["referred"] == (answers["confidence"] < promise.threshold)).all()
            assert (model.folder / certificate.baseline).exists()
            # No valid test passes where even a binomial test of that one moment would not.
            right = self.verdicts(
                site, certificate.checks[certificate.promised_by], promise.threshold
            ).cumsum()
            labels = np.arange(1, len(right) + 1)
            assert binom.sf(right - 1, labels, promise.accuracy).min() <= 0.05
            for later in certificate.checks[certificate.promised_by :]:
                is_right = self.verdicts(site, later, promise.threshold)
                assert binom.cdf(is_right.sum(), len(is_right), promise.accuracy) > 1e-4


@pytest.mark.parametrize("world", range(2), indirect=True)
def test_no_sequence_of_steps_leaves_a_promise_that_the_stored_labels_do_not_support(world):
    walk = Walk(world)
    steps = 3 * [walk.certify, walk.certify_old_labels] + 2 * [walk.drift, walk.export]
    steps += [walk.add_images, walk.label, walk.recheck, walk.fail_to_write]
    for _ in range(2):
        for place in world.rng.permutation(len(steps)):
            steps[place]()
            walk.assert_supported()
        walk.teach()
    assert all(walk.seen[what] for what in ("promised", "failed", "withdrawn", "exported"))


def exit_status(main, *words):
    try:
        main(*words)
    except SystemExit as stop:
        return stop.code
    return 0


def test_a_recheck_as_monitor_advises_withdraws_the_promise_for_good(world, edm_theory, capsys):
    _, first = world.check("harbour")
    world.add_images("later", 100, wrong=0.5, brighter=40)
    assert exit_status(edm_theory, "monitor", "--ckpt", "run", "--target", "later") == 3
    printed = edm_theory(*capsys.readouterr().out.splitlines()[-1].split()[1:])
    world.fill(pd.read_csv("recheck.csv")).replace("recheck.csv")
    assert "was withdrawn" in edm_theory(*printed.splitlines()[-1].split()[1:])

    assert monitor("run", "later").drift
    assert exit_status(edm_theory, "monitor", "--ckpt", "run", "--target", "harbour") == 3
    assert "was withdrawn" in capsys.readouterr().out
    assert exit_status(edm_train, ["predict", "--ckpt", "run", "later", "--out", "out.csv"]) == 3
    assert "at least" not in capsys.readouterr().out and pd.read_csv("out.csv")["referred"].all()
    with pytest.raises(InputError, match="certify nothing now"):
        certify("run", first, target="harbour", accuracy=ACCURACY)


@pytest.mark.parametrize("site", ["harbour", "later"])
def test_a_new_folder_withdraws_a_promise_that_it_contradicts_unless_it_is_another_site(
    world, site
):
    _, first = world.check("harbour")
    found, file = world.check(world.add_images("later", 100, wrong=0.5))
    assert "promise of 80% for harbour was withdrawn" in str(found)
    assert predict("run", "harbour")["referred"].all()
    with pytest.raises(InputError, match="certify nothing now"):
        certify("run", first, target="harbour", accuracy=ACCURACY)

    # Once it is said which site the folder is, that holds for good.
    for named in site, None, "later":
        certify("run", file, target="later", site=named)
        assert bool(world.certificates["harbour"].promise) == (site == "later")
    if site == "later":
        assert "referred" not in predict("run", "later")
        with pytest.raises(InputError, match="Pick one with `site`"):
            predict("run", "valley")


def test_a_copy_of_a_folder_does_not_start_the_attempts_anew(world):
    world.add_images("quay", 150, wrong=0.2)
    assert world.check("quay")[0].threshold is None
    shutil.copytree("quay", "pier")
    with pytest.raises(InputError, match="holds images of quay, where a check has failed"):
        world.check("pier", seed=1)
    assert world.check("pier", site="quay", seed=1)[0].attempt == 2


def test_correcting_the_labels_under_a_promise_withdraws_it(world):
    _, file = world.check("harbour", count=30)
    labels = pd.read_csv(file)
    labels.loc[:3, "label"] = "none"
    labels.to_csv("corrected.csv", index=False)
    assert certify("run", "corrected.csv", target="harbour", accuracy=ACCURACY).withdrawn
    assert certify("run", file, target="harbour", accuracy=ACCURACY).standing


def test_two_sites_certified_at_once_both_keep_their_certificates(world):
    def certify_site(site):
        return certify(subjects[site], files[site], target=site, accuracy=ACCURACY)

    sites = "harbour", "valley"
    files = {site: world.fill(label("run", 40, target=site)) for site in sites}
    subjects = {site: from_checkpoint("run") for site in sites}
    with ThreadPoolExecutor() as threads:
        assert all(found.standing for found in threads.map(certify_site, sites))
    assert all(world.certificates[site].promise for site in sites)

    later = world.add_images("later", 60, brighter=25)
    for step in predict, monitor:
        with pytest.raises(InputError, match="Pick one with `site`"):
            step("run", later)
    with pytest.raises(InputError, match="Pick one with `site`"):
        world.model.export("model.onnx")
    assert [monitor("run", later, site=site).drift for site in sites] == [True, False]


def test_the_report_reads_the_labels_of_a_certificate(world):
    found, _ = world.check("harbour")
    harbour, valley = forecast_targets(from_checkpoint("run"), ReportOptions(), 1)
    assert (harbour.forecast.high, valley.forecast.labels) == (found.high, 0)


@pytest.mark.parametrize("accuracy", [None, ACCURACY])
def test_a_taught_run_that_was_shipped_without_its_data_is_certified_on_a_new_folder(
    world, accuracy
):
    Walk(world).teach()
    shutil.rmtree("data")
    later = world.add_images("later", 60)
    found, _ = world.check(later, accuracy=accuracy)
    assert (
        found.standing and found.labels == 50
    )  # Teaching never saw this folder: all may be drawn.
    assert not monitor(world.model, later).drift


def test_a_read_only_run_gives_a_statement_elsewhere(world, monkeypatch):
    before = contents(Path("run"))
    monkeypatch.setattr("os.access", lambda path, mode: Path(path).name != "run")
    file = world.fill(label("run", 30, target="harbour", accuracy=ACCURACY))
    found = certify("run", file, target="harbour", out="mine.html")
    assert found.accepted_low == ACCURACY and found.caution_codes == ["run_is_read_only"]
    assert Path("mine.html").exists() and contents(Path("run")) == before


def test_weights_that_are_shipped_alone_say_that_they_refer_nothing(world):
    Path("shipped").mkdir()
    with pytest.warns(InputWarning, match="no image is referred"):
        predict(shutil.copy(world.model.path, "shipped"), "harbour")


def test_a_burst_of_shots_counts_once_in_a_certificate_and_in_evaluate(world):
    for scene in range(10):
        coarse = Image.fromarray(world.rng.integers(100, size=(4, 4, 3), dtype="u1"))
        picture = (
            np.array(coarse.resize((32, 32), Image.Resampling.BICUBIC)) + 130 * np.eye(3)[scene % 2]
        )
        name = CLASSES[scene % 2]
        (folder := Path("bursts", name)).mkdir(parents=True, exist_ok=True)
        for _ in range(20):
            shot = (picture + world.rng.normal(size=picture.shape)).clip(0, 255).astype("u1")
            Image.fromarray(shot).save(folder / f"{world.new_name(name)}.png")
    found, _ = world.check("bursts")
    assert (found.labels, found.independent_images, found.standing) == (10, 10, None)
    (score,) = evaluate("run", "bursts").domains.values()
    assert (score.accuracy, score.independent_images) == (1, 10)
    assert score.accuracy_interval == pytest.approx((0.025**0.1, 1))


def test_a_fixed_cameras_scenes_weigh_by_their_frames(world):
    def picture():
        coarse = Image.fromarray(world.rng.integers(200, size=(4, 4, 3), dtype="u1"))
        return np.array(coarse.resize((32, 32), Image.Resampling.BICUBIC))

    (folder := Path("camera", CLASSES[0])).mkdir(parents=True)
    # Each scene is under a seventh of the site. A commoner one is not taken for copies at all.
    empty_frames = [picture() for _ in range(8)] * 10
    events = [picture() for _ in range(20)]
    for frame in empty_frames + events:
        shot = (frame + world.rng.normal(size=frame.shape)).clip(0, 255).astype("u1")
        Image.fromarray(shot).save(folder / f"{world.new_name(CLASSES[0])}.png")
    found, _ = world.check("camera", count=100)
    share_right = np.mean(predict("run", "camera")["label"] == CLASSES[0])
    assert (found.labels, found.independent_images) == (100, 28)
    assert 1 - found.error == pytest.approx(share_right)
    assert found.high - found.low > 0.4


def test_teaching_does_not_ask_again_for_images_without_a_class(world):
    asked = set()
    for _ in range(3):
        picked = label(world.model, 40, purpose="training", target="harbour")
        assert not asked & set(picked["path"])
        asked |= set(picked["path"])
        labels = pd.read_csv(file := world.fill(picked))
        labels.loc[4:, "label"] = "?"
        labels.to_csv(file, index=False)
        world.model = fit(from_run=world.model, labels=[file], out=world.new_name("run"))


def test_images_like_those_marked_none_are_referred_everywhere(world, caplog):
    caplog.set_level("INFO")

    def add_clouds(folder, count):
        for _ in range(count):
            world.save(folder, "none", 2, world.rng.uniform(100, 150))

    add_clouds("harbour", 60)
    only_clouds = pd.DataFrame({"path": sorted(Path("harbour").glob("none*"))[:5]})
    with pytest.raises(InputError, match="refer the whole site"):
        fit(from_run="run", labels=[world.fill(only_clouds)], out="refused")
    asked = set()
    for _ in range(2):
        picked = label(world.model, 12, purpose="training", target="harbour")
        assert not asked & set(picked["path"])
        asked |= set(picked["path"])
        world.model = fit(from_run=world.model, labels=[world.fill(picked)], out=f"{len(asked)}")
        assert world.model.teaching.new_labels == 12
    assert {*re.findall(r"(\d+) classes", caplog.text)} == {str(len(CLASSES))}

    add_clouds(later := world.add_images("later", 20), 60)
    for threshold in None, 0.1:
        answers = predict(world.model, later, threshold)
        is_cloud = answers["path"].map(true_class) == "none"
        assert (answers["referred"] == is_cloud).all() and {*answers["nearest"]} <= {*CLASSES}
        assert ((answers["label"] == "unknown") == is_cloud).all()

    measured = certify(world.model, world.fill(label(world.model, 40, target=later)), target=later)
    assert measured.right == 40 and measured.classes.keys() == {*CLASSES}
    found, file = world.check("harbour", accuracy=ACCURACY)
    assert "none" not in {*pd.read_csv(file)["label"]}
    assert found.standing and 0.6 < found.accepted_share < 0.85
    referred = monitor(world.model, later, site="harbour").checks["share referred"]
    assert referred.moved and referred.shift.after == 0.75

    exported = world.model.export("model.onnx", check=later)
    about = {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}
    assert exported.agreeing == 80 and about["classes"][about["none_class"]] == "none of these"
    assert forecast(world.model, "harbour").at_risk() == {}


def test_a_class_that_only_the_site_has_is_taught_once_it_is_confirmed(world):
    for _ in range(60):
        world.save("harbour", "blue", 2, world.rng.uniform(100, 150))
    file = world.fill(label("run", 15, purpose="training", target="harbour"))
    with pytest.raises(InputError, match="new_classes"):
        fit(from_run="run", labels=[file], out="refused")
    with pytest.raises(InputError, match="new class pink"):
        fit(from_run="run", labels=[file], new_classes=["blue", "pink"], out="refused")
    first = fit(from_run="run", labels=[file], new_classes=["blue"], out="first")

    file = world.fill(label(first, 10, purpose="training", target="harbour"))
    world.model = fit(from_run=first, labels=[file], out="second")
    assert world.model.classes == ("green", "red", "blue")
    found, _ = world.check("harbour")
    blue = found.classes["blue"].recall
    assert found.standing and blue.right == blue.count > 0
    assert forecast(world.model, "harbour").classes.keys() == {"green", "red", "blue"}

import pytest

from edm_train import Config, InputError
from edm_train.cli.flags import parse_run_flags
from edm_train.data.layouts.discover import open_catalog
from edm_train.studies.settings import departures
from edm_train.training.planning import resolve
from edm_train.training.processes import Processes


def parse(*words):
    return parse_run_flags([str(word) for word in words], "fit", "")[0]


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text(
        'data = "d"\npreset = "small"\nsteps = 50\nbatch-size = 5\ntarget = "t"\n'
        'method = "DANN"\nskip_unreadable = true\n[dann]\nalpha = 0.3\n'
    )
    config = parse("--config", file, "--steps", 70, "--no-skip-unreadable")
    assert (config.steps, config.batch_size, config.image_size) == (70, 5, 64)
    assert (config.target, config.skip_unreadable) == (("t",), False)
    assert (config.method, config.method_settings) == ("dann", {"alpha": 0.3})
    assert parse("--config", file, "--dann.alpha", 2).method_settings == {"alpha": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['data = "café"\r\nseed = 3\r\n', '{"data": "café", "seed": 3}'])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "run.txt").write_bytes(text.encode(encoding))
    config = parse("--config", tmp_path / "run.txt")
    assert (config.data, config.seed) == ("café", 3)


def test_the_file_may_name_the_run_folder(tmp_path):
    (tmp_path / "run.toml").write_text('data = "d"\nout = "runs/a"')
    _, flags = parse_run_flags(["--config", str(tmp_path / "run.toml")], "fit", "")
    assert flags["out"].parts == ("runs", "a")


def test_a_runs_own_config_repeats_it(demo_run):
    config = parse("--config", demo_run / "config.json")
    assert (config.data, config.steps, config.eval_every) == ("digits", 120, 30)
    with pytest.raises(InputError, match="fixes every setting"):
        parse("--config", demo_run / "config.json", "--preset", "paper")


def test_the_default_is_a_frozen_encoder_if_there_is_one_to_freeze():
    assert (Config(data="d").preset, Config(data="d").frozen) == ("auto", True)
    for given in (
        {"backbone": "resnet50"},
        {"weights": "w.pt"},
        {"image_size": 98},
        {"frozen": False},
    ):
        assert Config(data="d", **given).preset == "frozen"
    with pytest.raises(InputError, match="name that as `backbone`"):
        Config(data="d", preset="auto", weights="w.pt")
    assert not Config(data="d", weights="none").frozen
    assert not Config(data="d", backbone="tiny").frozen


def test_a_run_to_start_from_stands_in_for_the_data():
    assert Config(from_run="run", labels="a.csv").labels == ("a.csv",)
    assert parse("--from", "run", "--labels", "a.csv", "b.csv").labels == ("a.csv", "b.csv")


def test_a_repeated_target_adds_up():
    assert parse("--data", "d", "--target", "a", "b", "--target", "c").target == ("a", "b", "c")


def test_the_paper_preset_is_the_published_protocol():
    def recipe(config):
        return config.steps, config.eval_every, config.batch_size, config.weight_decay

    closed = Config(data="any", preset="paper")
    assert (*recipe(closed), closed.ema_decay) == (12_000, 100, 32, 5e-4, 0.999)
    pacs = closed.replace(setting="open")
    assert (*recipe(pacs), pacs.ema_decay, pacs.nesterov) == (3_030, 101, 24, 1e-4, 0.99, False)
    office = pacs.replace(benchmark="office_home")
    assert (office.weight_decay, office.nesterov, office.center_crop) == (5e-4, True, 0.875)


def test_defaults_in_steps_scale_with_steps():
    short = Config(data="any", preset="paper", steps=1_200)
    assert (short.eval_every, short.ema_decay) == (10, 0.99)
    assert short.replace(eval_every=7).replace(steps=50).eval_every == 7


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--step", 5], "Did you mean --steps"),
        (["--method", "dann", "--dann.alpa", 1], "Did you mean --dann.alpha"),
        (["--dann.alpha", 1], "the method is erm"),
        (["--steps", 0], "steps 0: input should be greater than 0"),
        (["--lr", "nan"], "finite"),
        (["--eta", 1], "eta"),
        (["--class-split", "f"], 'setting="open"'),
        (["--config", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_flags_are_explained(words, cause):
    with pytest.raises(InputError, match=cause):
        parse("--data", "any", *words)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('data = "d"\nimage_sise = 3', "Did you mean image_size"),
        ('data = "d"\naverage = "emma"', "'ema'"),
        ("data = d", "line 1"),
        ("steps = 3", "'data' is required"),
    ],
)
def test_bad_files_are_explained(tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        parse("--config", tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("method", "given", "departs"),
    [("erm", {}, False), ("coral", {}, False), ("erm", {"batch_norm": "pooled"}, True)],
)
def test_the_cpu_preset_freezes_batch_norm_unless_told_otherwise(method, given, departs):
    config = Config(data="digits", preset="cpu", method=method, method_settings=given)
    recorded = resolve(config, open_catalog("digits"), Processes())[0].model_dump(mode="json")
    assert recorded["method_settings"]["batch_norm"] == given.get("batch_norm", "frozen")
    assert (f"{method}.batch_norm" in departures(recorded)) == departs

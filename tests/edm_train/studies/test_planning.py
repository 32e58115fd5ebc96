import shutil

import pytest


def values(runs, *names):
    return [tuple(run["config"][name] for name in names) for run in runs]


def test_pairs_are_adjacent_and_seeds_change_slowest(planned, tmp_path):
    runs = planned("augment = ['none', 'edm']\ntarget = ['dawn', 'noon']\nseed = [0, 1]")
    assert values(runs, "seed", "target", "augment") == [
        (seed, [target], augment)
        for seed in (0, 1)
        for target in ("dawn", "noon")
        for augment in ("none", "edm")
    ]
    assert not (tmp_path / "runs").exists()


def test_a_methods_setting_multiplies_only_that_method(planned):
    runs = planned("method = ['erm', 'DANN', 'epi-fcr']\ndann.alpha = [0.1, 0.5]\n"
                   "[epi_fcr]\nwarmup-steps = 2")  # fmt: skip
    tables = [settings for (settings,) in values(runs, "method_settings")]
    assert [s.get("alpha") for s in tables] == [None, 0.1, 0.5, None]
    assert tables[3]["warmup_steps"] == 2


def test_a_setting_that_a_run_never_reads_does_not_repeat_it(planned):
    runs = planned("eta = [0.5, 0.9]\naugment = ['none', 'inter', 'edm']")
    expected = [("none", 0.9), ("inter", 0.9), ("edm", 0.5), ("edm", 0.9)]
    assert values(runs, "augment", "eta") == expected


def test_grids_override_the_top_and_flags_override_grids(planned):
    lines = "lr = 0.1\nseed = 3\n[[grid]]\nlr = 0.2\n[[grid]]\nmethod = 'rsc'\n[[grid]]\nlr = 0.2"
    assert values(planned(lines), "method", "lr", "seed") == [("erm", 0.2, 3), ("rsc", 0.1, 3)]
    narrowed = planned(lines, "--set", "lr=0.3", "method=[erm,mmd]")
    assert values(narrowed, "method", "lr") == [("erm", 0.3), ("mmd", 0.3)]


def test_each_holds_out_every_domain_and_nested_lists_several(planned):
    each = values(planned("target = 'each'"), "target")
    assert each == [(["dawn"],), (["dusk"],), (["night"],), (["noon"],)]
    assert values(planned("target = [['dawn', 'dusk']]"), "target") == [(["dawn", "dusk"],)]


def test_class_splits_are_told_apart_by_content(planned, tmp_path):
    files = [tmp_path / name / "split.toml" for name in ("down", "checked")]
    for file, other in zip(files, ("checked", "down"), strict=True):
        file.parent.mkdir()
        kept = ["across", file.parent.name]
        file.write_text(f"sources = {[kept] * 3}\nknown = {kept}\nunknown = ['{other}']")
    assert (
        len(planned(f"target = 'night'\nsetting = 'open'\nclass_split = {[*map(str, files)]}")) == 2
    )


def test_a_plain_list_is_one_schedule(planned):
    assert values(planned("decay_at = [0.7, 0.9]"), "decay_at") == [([0.7, 0.9],)]
    assert len(planned("decay_at = [[0.7, 0.9], [0.8]]")) == 2


def test_folders_depend_on_the_run_and_not_on_how_it_was_written(planned, stripes, tmp_path):
    moved = shutil.copytree(stripes, tmp_path / stripes.name)
    (plain,) = planned("target = 'dawn'")
    (verbose,) = planned("target = 'Dawn'\nlr = 5e-3\nerm.batch_norm = 'pooled'", "--data", moved)
    assert plain["folder"] == verbose["folder"]
    assert plain["folder"].endswith("-closed-demo/dawn/erm-none-seed0-6f677fe1")
    assert planned("target = 'dawn'\nlr = 1e-3")[0]["folder"] != plain["folder"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("seeds = [0, 1]", "Did you mean seed"),
        ("seed = []", "list for seed is empty"),
        ("seed = '0, 1'", "Invalid seed"),
        ("method = ['erm', 'dan']", "Did you mean dann"),
        ("dann.alpha = 1", "no run uses dann"),
        ("method = 'dann'\ndann.alhpa = 1", "Did you mean alpha"),
        ("target = ['dawn', 'dusky']", "Unknown domain 'dusky'"),
        ("lr = [0.1, -1]", "Invalid lr -1"),
        ("eval-every = 2\neval_every = 4", "given twice"),
        ("grid = 3", "[[grid]]"),
        ("[grids]\nseed = 1", "Did you mean grid"),
        ("[slurm]\npartitoin = 'gpu'", "Did you mean partition"),
        ("[slurm]\ntime = '4:00:00'", "minutes"),
    ],
)
def test_a_bad_file_is_refused_before_any_run(sweep_file, refusal, tmp_path, lines, message):
    flags = ["--slurm"] if lines.startswith("[slurm]") else []
    assert message in refusal("sweep", sweep_file(lines), "--out", tmp_path / "runs", *flags)
    assert not (tmp_path / "runs").exists()


def test_double_keeps_its_settings_on_a_frozen_encoder(planned):
    runs = planned(
        "frozen = true\naugment = ['none', 'double']\nflip = [0.0, 0.2]\ncrop_area = 0.9"
    )
    assert values(runs[1:], "augment", "flip", "crop_area") == [
        ("double", 0, 0.9),
        ("double", 0.2, 0.9),
    ]
    assert runs[0]["config"]["augment"] == "none"

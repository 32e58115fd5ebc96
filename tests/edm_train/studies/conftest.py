import pytest


@pytest.fixture
def sweep_file(tmp_path, stripes):
    """Writes a sweep of sub-second runs, with the given lines added."""

    def write(lines):
        path = tmp_path / "sweep.toml"
        path.write_text(
            f"data = '{stripes}'\npreset = 'demo'\nimage_size = 16\nbatch_size = 4\nsteps = 8\n"
            + lines
        )
        return path

    return write


@pytest.fixture
def planned(sweep_file, edm_train, tmp_path):
    """The runs of a sweep, from a dry run."""

    def plan(lines, *flags):
        words = sweep_file(lines), "--out", tmp_path / "runs", "--dry-run", "--json", *flags
        return edm_train("sweep", *words)["runs"]

    return plan

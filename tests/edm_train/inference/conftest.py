import pytest

from edm_train import fit


@pytest.fixture(scope="package")
def run(quick, tmp_path_factory):
    """A finished run on `stripes`, with the sources dawn and dusk."""
    out = tmp_path_factory.mktemp("run")
    fit(quick.replace(target=("night", "noon"), steps=40, eval_every=40), out)
    return out

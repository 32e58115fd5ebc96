import shutil

import pytest

from edm_train import fit
from edm_train.run.referral import Referral, SiteCertificate, weights_hash, write_certificates


@pytest.fixture(scope="package")
def run(quick, tmp_path_factory):
    """A finished run on `stripes`, with the sources dawn and dusk."""
    out = tmp_path_factory.mktemp("run")
    fit(quick.replace(target=("night", "noon"), steps=40, eval_every=40), out)
    return out


@pytest.fixture(scope="package")
def certify(tmp_path_factory):
    """Copies a run, and gives it a referral threshold."""

    def copy(run, threshold):
        out = shutil.copytree(run, tmp_path_factory.mktemp("certified") / "run")
        certificate = SiteCertificate("night", Referral(threshold, 0.9, 0.8, "night", "2030-01-02"))
        write_certificates(out, weights_hash(out / "best.safetensors"), {"night": certificate})
        return out

    return copy

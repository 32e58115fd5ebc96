import numpy as np
import pytest

from analysis.paper.probes import probe
from edm_theory.api import from_features
from edm_train.base.errors import UnavailableError


def subject(tmp_path, domain_shift, counts=((30, 30), (30, 30), (30, 30))):
    """Two far-apart classes in domains a, b and the target t, with `counts` images of each."""
    cells = [
        (d, c) for d, sizes in enumerate(counts) for c, n in enumerate(sizes) for _ in range(n)
    ]
    domain, label = np.array(cells).T
    features = np.random.default_rng(0).normal(size=(len(cells), 4))
    features[:, 0] += 200 * label
    features[:, 1:] += domain_shift * np.eye(3)[domain]
    arrays = {"features": features, "label": label, "domain": np.array(list("abt"))[domain]}
    np.savez(tmp_path / "f.npz", **arrays, split=np.full(len(cells), "val"))
    return from_features(tmp_path / "f.npz", target="t")


def test_domains_that_lie_apart_are_named_and_unmixed(tmp_path):
    found = probe(subject(tmp_path, domain_shift=20))
    assert found.source_identity == found.domain_identity_oracle == 1
    assert found.domain_mixing_oracle == 0


def test_class_shares_do_not_pass_for_domain_identity(tmp_path):
    # Unbalanced, the class alone would name the source nine times in ten.
    found = probe(subject(tmp_path, 0, counts=((450, 50), (50, 450), (50, 50))))
    assert found.images == 100
    assert found.source_identity == pytest.approx(1 / 2, abs=0.1)
    assert found.domain_identity_oracle == pytest.approx(1 / 3, abs=0.1)
    assert found.domain_mixing_oracle == pytest.approx(1, abs=0.08)
    assert found.class_tightness_oracle > 0.95


def test_domains_without_common_classes_have_no_probe(tmp_path):
    with pytest.raises(UnavailableError):
        probe(subject(tmp_path, 0, counts=((30, 0), (0, 30), (30, 30))))

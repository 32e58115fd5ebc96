"""A features file as other tools write it reads like a clean one."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from edm_theory.api import from_features
from edm_train import InputError
from edm_train.base.errors import UnavailableError

RNG = np.random.default_rng(0)
LABEL = np.append(np.arange(57) % 3, [-1, -1, -1])
FEATURES = RNG.integers(100, 200, (60, 5)).astype(float)
WEIGHT, BIAS = RNG.normal(size=(3, 5)) / 50, RNG.normal(size=3)
LOGITS = FEATURES @ WEIGHT.T + BIAS
CLEAN = {
    "features": FEATURES,
    "logits": LOGITS,
    "label": LABEL,
    "domain": np.repeat(["0", "1", "2"], 20),
    "split": np.repeat(["val", "val", "test"], 20),
}
HEAD = {"head_weight": WEIGHT, "head_bias": BIAS}
ROWS = np.arange(60)
NAMES = np.array(["zebra", "ant", "moth", ""])


@pytest.fixture
def read(tmp_path):
    def write_and_read(sources=None, **changes):
        arrays = {name: array for name, array in (CLEAN | changes).items() if array is not None}
        np.savez(tmp_path / "F.npz", **arrays)
        return from_features(tmp_path / "F.npz", target="2", sources=sources)

    return write_and_read


@pytest.mark.parametrize(
    "changes",
    [
        *({"features": FEATURES.astype(kind)} for kind in ("f2", ">f4", "u1", "i8", "longdouble")),
        {"features": FEATURES[..., None, None]},
        {"features": 200 * FEATURES.astype("f2") / 200, "logits": None} | HEAD,
        {"logits": None, "head_weight": WEIGHT.T, "head_bias": BIAS},
        {"logits": softmax(LOGITS, axis=1)},
        {"logits": softmax(LOGITS, axis=1).astype("f2")} | HEAD,
        {"label": np.where(LABEL < 0, np.nan, LABEL)},
        {"label": np.where(LABEL < 0, -100, LABEL)[:, None]},
        {"label": np.where(LABEL < 0, -1, LABEL + 1)},
        {"label": np.array([9, 10, 10**12, -1])[LABEL]},
        {"label": np.array([70, 5, 30, -1])[LABEL], "classes": [70, 5, 30]},
        {"label": NAMES[LABEL], "classes": NAMES[:3]},
        {"label": np.array([b"a", b"b", b"c", b""])[LABEL]},
        {"label": np.eye(4, 3)[LABEL]},
        {"domain": np.repeat([0.0, 1.0, 2.0], 20)},
        {"split": np.repeat(["Validation", "valid", "TEST "], 20)},
    ],
)
def test_every_usual_form_gives_the_clean_values(read, changes):
    subject = read(**changes)
    assert (subject.sources, subject.targets, len(subject.classes)) == (["0", "1"], ["2"], 3)
    assert np.array_equal(subject.label, LABEL) and np.array_equal(subject.use, CLEAN["split"])
    features = subject.require("features")
    assert features @ features.T == pytest.approx(FEATURES @ FEATURES.T, rel=2e-3)
    found = log_softmax(subject.logits, axis=1)
    assert found == pytest.approx(log_softmax(LOGITS, axis=1), abs=0.01)


@pytest.mark.parametrize("labels", [[False, True], [-1, 1], [1, 2]])
def test_two_classes_may_have_one_score(read, labels):
    margin, label = LOGITS[:, 0] - LOGITS[:, 1], np.array(labels)[ROWS % 2]
    head = {"logits": None, "head_weight": WEIGHT[:1] - WEIGHT[1], "head_bias": BIAS[0] - BIAS[1]}
    for scores in ({"logits": margin}, {"logits": 1 / (1 + np.exp(-margin))[:, None]}, head):
        subject = read(label=label, **scores)
        assert np.diff(subject.logits)[:, 0] == pytest.approx(margin)
        assert np.array_equal(subject.label, ROWS % 2)


def test_ids_without_a_model_make_no_empty_classes(read):
    assert read(logits=None, label=np.array([9, 10**12])[ROWS % 2]).classes == ("9", str(10**12))


@pytest.mark.parametrize(
    "changes", [{"label": 5 + ROWS % 2}, {"label": NAMES[LABEL], "classes": ["a", "b", "c"]}]
)
def test_ids_that_cannot_be_matched_to_the_classes_are_refused(read, changes):
    with pytest.raises(InputError, match="cannot be matched"):
        read(**changes)


def test_a_missing_array_is_named_only_when_it_is_needed(read):
    subject = read(features=None)
    assert np.array_equal(subject.logits, LOGITS)
    with pytest.raises(UnavailableError, match="no array 'features'"):
        subject.require("features")
    with pytest.raises(UnavailableError, match="head_bias"):
        read(logits=None, head_weight=WEIGHT).require("logits")


def test_sources_are_picked_by_name(read):
    subject = read(sources=["1"])
    assert subject.sources == ["1"]
    assert np.array_equal(subject.features[subject.held_out()], FEATURES[20:40])
    with pytest.raises(InputError, match="Unknown source '2'"):
        read(sources=["1,2"])

"""What docs/python.md promises of every estimate, tested on each one that `edm_theory.api` has."""

import csv
import inspect
import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from edm_theory import api
from edm_theory.common.results import record
from edm_train import fit
from edm_train.base.files import to_json

TARGET = "<b>night & $day$"
"""A name that HTML, or matplotlib's mathematics, would take for markup."""
FEW = {"max_synthetic": 2, "repeats": 2}
NO_ESTIMATES = {
    *("from_checkpoint", "from_data", "from_features", "from_model"),
    *("label", "write_report"),
}
WITHOUT_A_FIGURE = {"certificates", "new_domain", "lipschitz"}


def certified(model):
    rows = [(path, Path(path).parent.name) for path in api.label(model, 20)["path"]]
    with (model.folder / "check.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return api.certify(model, model.folder / "check.csv", accuracy=0.5)


def with_many_targets(model):
    out = model.folder.with_name("many")
    return fit(model.config.replace(target=("dusk", "noon", TARGET), sources=("dawn",)), out)


ESTIMATES = {
    "bound": lambda model: api.bound(model, **FEW),
    "certificates": api.certificates,
    "certify": certified,
    "compare_radii": lambda model: api.compare_radii([model], **FEW),
    "distances": lambda model: api.distances(model, repeats=2),
    "forecast": api.forecast,
    "lipschitz": api.lipschitz,
    "monitor": lambda model: api.monitor(model, Path(model.config.data, TARGET)),
    "new_domain": lambda model: api.new_domain(with_many_targets(model)),
    "radius": lambda model: api.radius(model, **FEW),
    "rehearse": api.rehearse,
    "style_plane": api.style_plane,
    "tsne": api.tsne,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory, write_stripes, quick):
    root = tmp_path_factory.mktemp("contract")
    data = write_stripes(root / "data", images=20)
    shutil.move(data / "night", data / TARGET)
    return fit(quick.replace(data=data, target=TARGET, frozen=True), root / "run")


@pytest.fixture(scope="module", params=ESTIMATES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def result(name, model):
    return ESTIMATES[name](model)


def test_no_estimate_escapes_the_contract():
    functions = {name for name in api.__all__ if inspect.isfunction(getattr(api, name))}
    assert functions - NO_ESTIMATES == set(ESTIMATES)


def test_it_prints_as_a_few_sentences(result):
    assert repr(result) == str(result)
    assert str(result).rstrip().endswith(".") and len(str(result).splitlines()) <= 20


def test_it_has_a_table(result):
    table = result.table()
    assert isinstance(table, pd.DataFrame) and table.size


def test_it_draws_a_figure(name, result):
    assert hasattr(result, "plot") == (name not in WITHOUT_A_FIGURE)
    if name not in WITHOUT_A_FIGURE:
        figure = result.plot()
        assert isinstance(figure, Figure) and any(axes.has_data() for axes in figure.axes)
        figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_it_shows_itself_in_a_notebook_with_names_as_text(result):
    page = result._repr_html_()
    assert "<table" in page and "<b>" not in page


def test_its_json_is_strict_and_its_keys_are_its_attributes(result):
    stored = json.loads(to_json(record(result)), parse_constant=pytest.fail)
    assert stored.pop("format_version") and stored
    assert [key for key in stored if not hasattr(result, key)] == []


@pytest.mark.parametrize(
    "command",
    [
        "bound",
        "certify",
        "distances",
        "forecast",
        "label",
        "lipschitz",
        "monitor",
        "radius",
        "tsne",
        "write_report",
    ],
)
def test_help_explains_every_argument(command):
    function = getattr(api, command)
    arguments = inspect.signature(function).parameters
    assert [name for name in arguments if f"{name}:" not in inspect.getdoc(function)] == []

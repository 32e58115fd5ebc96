"""The study of real colour shift."""

import pandas as pd

from analysis import colour
from edm_train import Config


def test_aimed_styles_reach_a_target_that_the_sources_do_not(tmp_path):
    config = Config(data="digits", target="faded", preset="demo", steps=2, max_images=40)
    r = {run["augment"]: run["r"] for run in colour.measure(config, tmp_path)["runs"]}
    assert r["none"] == r["double"] >= r["edm"] > 10 * r["aimed"]


def test_gains_pair_by_seed_and_the_average_takes_every_seed_of_each_target():
    plain = {("a", 0): 0.2, ("a", 1): 0.4, ("a", 2): 0.9, ("b", 3): 0.6, ("b", 4): 0.8}
    runs = [
        {"target": target, "seed": seed, "augment": name, "r": 0.5, "hardware": "CPU"}
        | {"accuracy": accuracy + 0.01 * (seed + 1) * (name == "edm")}
        for (target, seed), accuracy in plain.items()
        for name in colour.AUGMENTS
    ]
    table = colour.table("sites", pd.DataFrame(runs), "accuracy")
    rows = {(target, name): rest for target, name, *rest in table.rows}
    assert rows["a", "EDM"][2].text == "+2.00 [−0.48, +4.48] (3)"
    # The targets' means are 52 and 74.5, with standard errors of 21.38 and 10.5.
    assert rows["average", "EDM"][1].text == "63.25 ± 11.91 (2–3)"

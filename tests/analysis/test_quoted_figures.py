"""The pages that quote the tables must follow them when records are added."""

import re

import pytest

from analysis import PAPER_FIGS

NUMBER = r"[+−]?\d+\.\d+"
ESTIMATE = re.compile(rf"{NUMBER} (?:± {NUMBER}|\[{NUMBER}, {NUMBER}\])")


def estimates_in(path):
    return set(ESTIMATE.findall(" ".join(path.read_text().split())))


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_every_estimate_that_a_page_quotes_is_in_a_table(page):
    tabled = set().union(*map(estimates_in, PAPER_FIGS.rglob("*.md")))
    quoted = estimates_in(PAPER_FIGS.parent / page)
    assert quoted
    assert quoted - tabled == set()

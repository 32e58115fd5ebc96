"""What an analysis found, as sentences and as one column of a comparison."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.analysis import findings as findings
from edm_train.tables import Table


def headings(analyses: Sequence[Analysis]) -> list[str]:
    """Only what tells them apart, since a run's whole path would fill the page."""
    paths = [PurePath(analysis.name).parts for analysis in analyses]
    shared = len([*takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))])
    has_one_target = len({analysis.target for analysis in analyses}) == 1
    words = (
        ("/".join(path[shared:]), None if has_one_target else analysis.target)
        for path, analysis in zip(paths, analyses, strict=True)
    )
    return [", ".join(filter(None, own)) or a.title for own, a in zip(words, analyses, strict=True)]


def comparison(analyses: Sequence[Analysis]) -> Table:
    def column(analysis: Analysis) -> dict[str, str]:
        found = (part.cells(result, analysis) for part, result in analysis.results() if result)
        return {name: text for cells in found for name, text in cells.items()}

    columns = [column(analysis) for analysis in analyses]
    names = dict.fromkeys(name for cells in columns for name in cells)
    return Table(
        "Side by side",
        ["", *headings(analyses)],
        [[name, *(cells.get(name, "–") for cells in columns)] for name in names],
        [
            "Each model's features have their own scale, so distances are in floors. "
            "The certificates count every checkpoint of every run here as compared. "
            "One run of each kind ranks nothing: training seeds alone move these numbers."
        ],
    )

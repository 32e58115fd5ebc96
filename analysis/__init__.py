"""The paper's tables and figures, drawn from small records of runs, and our other studies.

Each module here is a command, run as `python -m analysis.NAME`. The package `paper` holds what
`python -m analysis` draws with.
"""

from pathlib import Path

PAPER_FIGS = Path(__file__).parent.parent / "paper_figs"

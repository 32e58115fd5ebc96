"""The paper's tables and figures, drawn from small records of runs."""

from pathlib import Path

PAPER_FIGS = Path(__file__).parent.parent / "paper_figs"

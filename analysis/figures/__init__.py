"""One script for each figure. Its `build(evidence)` yields the figures."""

"""One script for each table. Its `build(evidence)` returns the sheets."""

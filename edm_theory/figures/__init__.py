"""Figures of the results. `theme` has the look that they share."""

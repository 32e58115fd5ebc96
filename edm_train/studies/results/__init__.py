"""The tables of a folder of runs."""

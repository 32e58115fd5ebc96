"""Finished runs as tables: which can be compared, their means and paired differences."""

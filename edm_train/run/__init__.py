"""A trained run: its files, and what it can do."""

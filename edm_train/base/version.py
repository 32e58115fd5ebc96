"""This release's number, which a tree that is not installed knows too. The build reads it here."""

VERSION = "0.3.0"

"""Listing, decoding and splitting images, and the table of what a run did with each."""

"""Backbones, their weights and preprocessing, and the networks built on them."""

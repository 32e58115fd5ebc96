"""Backbones, classifiers and linear heads, and running them without gradients."""

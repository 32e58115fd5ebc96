"""Theorem 1 term by term, and the guarantees that can be given instead."""

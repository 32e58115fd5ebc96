"""Using a model: `predict`, `evaluate` and `export`, and what a run keeps for them."""

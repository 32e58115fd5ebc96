"""Using a checkpoint: `evaluate`, `predict` and their scores."""

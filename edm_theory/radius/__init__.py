"""The radius r: how far the target lies from the span of the training domains."""

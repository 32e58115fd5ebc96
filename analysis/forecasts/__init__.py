"""The benchmark of forecasts: how far each misses, and how often its range holds the truth."""

"""The mathematics, on plain arrays. Nothing here knows of checkpoints, files or flags."""

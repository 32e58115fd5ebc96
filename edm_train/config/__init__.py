"""The settings of a run, their presets, and the files that hold them."""

from edm_train.config.settings import Config

__all__ = ["Config"]

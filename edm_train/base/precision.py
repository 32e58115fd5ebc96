"""The two kinds of arithmetic that a backbone runs in."""

from typing import Literal

Precision = Literal["float32", "bfloat16"]

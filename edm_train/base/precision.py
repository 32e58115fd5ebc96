"""The kinds of arithmetic that a backbone runs in."""

from typing import Literal

Precision = Literal["float32", "bfloat16"]
Arithmetic = Literal["float32", "tf32", "bfloat16"]
"""What a precision comes to on a device. TF32 multiplies float32 with ten bits of mantissa."""

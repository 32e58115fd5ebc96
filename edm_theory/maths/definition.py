"""The definitions of the radius r. The flags need them too, so this imports nothing heavy."""

from typing import Literal

Definition = Literal["hull", "nearest", "mean", "sampling"]
"""r is the distance from the target to the nearest blend of the domains, to the nearest domain, or
to the domains on average. `sampling` has no target: it compares N styles with a far larger draw."""

"""Names and counts in messages."""

from collections.abc import Collection
from itertools import islice


def some(names: Collection[str], limit: int = 5, separator: str = ", ") -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(islice(names, limit)) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")

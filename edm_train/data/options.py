"""What a user can say about how a data set's tables and lists are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is None is recognised from the data."""

    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    domain_column: str | None = None

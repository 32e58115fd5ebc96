"""What a user can say about how a data set's tables and lists are read."""

from dataclasses import dataclass

FOLDER, NO_DOMAIN = "folder", "none"
"""In place of a column's name."""


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is None is recognised from the data."""

    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    domain_column: str | None = None
    folders_first: bool = False
    """For runs of format 1, which read a table only where the folders gave no domains."""

    @property
    def columns(self) -> list[str]:
        """Those that the user named."""
        named = self.path_column, self.label_column, self.domain_column
        return [name for name in named if name and name not in (FOLDER, NO_DOMAIN)]

    @property
    def ignores_tables(self) -> bool:
        return self.label_column == FOLDER and bool(self.domain_column) and not self.columns

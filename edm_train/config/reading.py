"""How a data set is read."""

from dataclasses import dataclass, field

from edm_train.config.formats import Rules

FOLDER = "folder"
"""In place of a column's name: take the value from the image's folder."""
NO_DOMAIN = "none"
"""In place of the domain column's name: all the images are one domain."""


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about how data is read. Whatever is None is recognised from the data."""

    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    domain_column: str | None = None
    group_column: str | None = None
    rules: Rules = field(default_factory=Rules)
    """A stored run has those of its format."""

    @property
    def columns(self) -> list[str]:
        """Those that the user named."""
        named = self.path_column, self.label_column, self.domain_column, self.group_column
        return [name for name in named if name and name not in (FOLDER, NO_DOMAIN)]

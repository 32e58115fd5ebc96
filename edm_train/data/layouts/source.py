"""What each reader is offered."""

from dataclasses import dataclass, field
from functools import cached_property

from edm_train.data.assemble import Entry, Found
from edm_train.data.decode import is_image_name
from edm_train.data.layouts.folders import nest, read_folders
from edm_train.data.options import ReadOptions
from edm_train.data.trees import Listing, Tree
from edm_train.errors import InputError


@dataclass
class Source:
    tree: Tree
    options: ReadOptions
    file: str = ""
    """The one file in `tree` that the user named, if any."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """Why each table that lies beside the images was not used."""

    @cached_property
    def listing(self) -> Listing:
        return self.tree.scan()

    @cached_property
    def by_folders(self) -> Found:
        """What the names of the folders say, which lists and tables are checked against."""
        found = read_folders(nest(self.listing, self.tree.root.name.removesuffix(".zip")))
        found.problems += self.listing.problems
        return found

    @cached_property
    def folder_entries(self) -> list[Entry]:
        """Those of `by_folders`, or none where the folders make no sense without a table."""
        try:
            return self.by_folders.entries
        except InputError:
            return []

    @cached_property
    def images(self) -> list[str]:
        return [path for path in self.listing.paths(("",)) if is_image_name(path)]

    def paths(self, suffixes: tuple[str, ...]) -> list[str]:
        if self.file:
            return [self.file] if self.file.lower().endswith(suffixes) else []
        return self.listing.paths(suffixes)

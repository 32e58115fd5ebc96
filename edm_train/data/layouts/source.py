"""What each reader is offered."""

from dataclasses import dataclass
from functools import cached_property

from edm_train.data.assemble import Found
from edm_train.data.layouts.folders import nest, read_folders
from edm_train.data.options import ReadOptions
from edm_train.data.trees import Listing, Tree


@dataclass
class Source:
    tree: Tree
    options: ReadOptions
    file: str = ""
    """The one file in `tree` that the user named, if any."""

    @cached_property
    def listing(self) -> Listing:
        return self.tree.scan()

    @cached_property
    def by_folders(self) -> Found:
        """What the names of the folders say, which lists and tables are checked against."""
        found = read_folders(nest(self.listing, self.tree.root.name.removesuffix(".zip")))
        found.problems += self.listing.problems
        return found

    def paths(self, suffixes: tuple[str, ...]) -> list[str]:
        if self.file:
            return [self.file] if self.file.lower().endswith(suffixes) else []
        return self.listing.paths(suffixes)

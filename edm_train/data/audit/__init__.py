"""Everything that is wrong with a data set, found by reading all of it."""

from collections.abc import Collection

from edm_train.data.audit.findings import examine
from edm_train.data.audit.show import Audit, Doubt, describe
from edm_train.data.catalog import Catalog
from edm_train.data.images.decode import PixelRange

__all__ = ["Audit", "Doubt", "audit"]


def audit(
    catalog: Catalog,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    pixel_range: PixelRange | None = None,
) -> Audit:
    """Decode every image. Without `targets`, any domain counts as a possible target."""
    return describe(catalog, examine(catalog, targets, sources, pixel_range))

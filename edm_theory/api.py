"""The toolkit in Python: open a subject, then pass it to any estimate.

from edm_theory.api import from_checkpoint, radius

print(radius(from_checkpoint("runs/sketch")).verdict)
"""

from edm_theory.estimates.bound import Bound, Certificates, bound, certificates, new_domain
from edm_theory.estimates.distances import Distances, distances
from edm_theory.estimates.forecast import forecast
from edm_theory.estimates.lipschitz import Lipschitz, lipschitz
from edm_theory.estimates.radius import StylePlane, radius, style_plane
from edm_theory.estimates.tsne import tsne
from edm_theory.maths.curves import Radius
from edm_theory.maths.forecast import Forecast
from edm_theory.reporting.build import write_report
from edm_train.features.file import from_features
from edm_train.features.models import from_model
from edm_train.features.runs import from_checkpoint, from_data
from edm_train.features.subject import Subject
from edm_train.styles import Style

__all__ = [
    "Bound",
    "Certificates",
    "Distances",
    "Forecast",
    "Lipschitz",
    "Radius",
    "Style",
    "StylePlane",
    "Subject",
    "bound",
    "certificates",
    "distances",
    "forecast",
    "from_checkpoint",
    "from_data",
    "from_features",
    "from_model",
    "lipschitz",
    "new_domain",
    "radius",
    "style_plane",
    "tsne",
    "write_report",
]

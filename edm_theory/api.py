"""The toolkit in Python: open a subject, then pass it to any estimate.

from edm_theory.api import from_checkpoint, radius

print(radius(from_checkpoint("runs/sketch")).verdict)
"""

from edm_theory.bound.certificates import Certificates, certificates
from edm_theory.bound.estimate import Bound, bound
from edm_theory.bound.new_domain import new_domain
from edm_theory.distances.estimate import Distances, distances
from edm_theory.forecast.estimate import forecast
from edm_theory.lipschitz.estimate import Lipschitz, lipschitz
from edm_theory.maths.curves import Radius
from edm_theory.maths.forecast import Forecast
from edm_theory.radius.estimate import radius
from edm_theory.radius.style_plane import StylePlane, style_plane
from edm_theory.report.build import write_report
from edm_theory.tsne.estimate import tsne
from edm_train.augment.styles import Style
from edm_train.features.file import from_features
from edm_train.features.models import from_model
from edm_train.features.runs import from_checkpoint, from_data
from edm_train.features.subject import Subject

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

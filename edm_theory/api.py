"""The toolkit in Python. Every estimate takes a model, or a table of features.

from edm_theory.api import forecast

print(forecast(model, target="new-site"))
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edm_theory.bound.estimate import bound, certificates, lipschitz, new_domain
    from edm_theory.bound.show import Bound, Certificates, Lipschitz
    from edm_theory.distances.estimate import Distances, distances
    from edm_theory.forecast.estimate import Forecast, forecast
    from edm_theory.forecast.rehearsals import rehearse
    from edm_theory.radius.estimate import Radius, StylePlane, compare_radii, radius, style_plane
    from edm_theory.report.tsne.estimate import tsne
    from edm_theory.report.write import write_report
    from edm_theory.site.certificate import Certificate, certify
    from edm_theory.site.monitor import Monitor, monitor
    from edm_theory.site.picking import label
    from edm_train.features.file import from_features
    from edm_train.features.models import from_model
    from edm_train.features.runs import from_checkpoint, from_data
    from edm_train.features.subject import Subject
    from edm_train.styles import Style

# Imported on first use, so that an estimate on a features file needs no torch.
_MODULES = {
    "Bound": "edm_theory.bound.show",
    "bound": "edm_theory.bound.estimate",
    "Certificates": "edm_theory.bound.show",
    "certificates": "edm_theory.bound.estimate",
    "new_domain": "edm_theory.bound.estimate",
    "Distances": "edm_theory.distances.estimate",
    "distances": "edm_theory.distances.estimate",
    "Forecast": "edm_theory.forecast.estimate",
    "forecast": "edm_theory.forecast.estimate",
    "Lipschitz": "edm_theory.bound.show",
    "lipschitz": "edm_theory.bound.estimate",
    "Radius": "edm_theory.radius.estimate",
    "StylePlane": "edm_theory.radius.estimate",
    "compare_radii": "edm_theory.radius.estimate",
    "radius": "edm_theory.radius.estimate",
    "style_plane": "edm_theory.radius.estimate",
    "rehearse": "edm_theory.forecast.rehearsals",
    "write_report": "edm_theory.report.write",
    "tsne": "edm_theory.report.tsne.estimate",
    "Certificate": "edm_theory.site.certificate",
    "certify": "edm_theory.site.certificate",
    "Monitor": "edm_theory.site.monitor",
    "monitor": "edm_theory.site.monitor",
    "label": "edm_theory.site.picking",
    "from_features": "edm_train.features.file",
    "from_model": "edm_train.features.models",
    "from_checkpoint": "edm_train.features.runs",
    "from_data": "edm_train.features.runs",
    "Subject": "edm_train.features.subject",
    "Style": "edm_train.styles",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edm_theory.api' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)

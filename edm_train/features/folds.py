from edm_train.features.views import FEWEST_IMAGES, Design, halve  # noqa: F401  FORWARD
from edm_train.styles import draw_styles, pooled_style  # noqa: F401  FORWARD

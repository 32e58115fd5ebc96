from edm_train.augment.edm import image_styles  # noqa: F401  # FORWARD
from edm_train.styles import *  # noqa: F403  # FORWARD

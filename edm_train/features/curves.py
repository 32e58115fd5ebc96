from edm_train.features.live import Curve, augmentation_class  # noqa: F401  FORWARD

curve_names = list  # FORWARD

from edm_train.data.decode import PixelRange, check_range  # noqa: F401  # FORWARD

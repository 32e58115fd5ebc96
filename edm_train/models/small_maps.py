from edm_train.models.kernels import speed_up_small_maps  # noqa: F401  # FORWARD

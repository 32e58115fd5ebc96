from edm_train.features.views import UnavailableError as UnavailableError  # FORWARD

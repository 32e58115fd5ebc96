from edm_train.results.settings import data_name, departures, method_defaults  # noqa: F401  # FORWARD

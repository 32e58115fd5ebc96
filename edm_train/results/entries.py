from edm_train.results.estimates import gain_entry, mean_entry  # noqa: F401  # FORWARD

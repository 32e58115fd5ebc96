from edm_train.data.catalog import ReadOptions  # noqa: F401  # FORWARD

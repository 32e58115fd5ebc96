from edm_train.data.domains import HEAVY_IMBALANCE, class_counts, imbalance_warning  # noqa: F401  # FORWARD


def split_like_sources(catalog, sources):  # FORWARD
    return ()

def holds_writers(catalog):  # FORWARD
    return catalog.holds("writers")

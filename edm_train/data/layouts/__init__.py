"""Readers for each way in which a data set lies on disk. They all give one `Catalog`."""

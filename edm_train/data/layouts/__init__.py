"""One reader for each way of laying out a data set. `discover.READERS` gives their order."""

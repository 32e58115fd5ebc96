"""Each estimate as a function of a subject: they choose its rows and hand them to `maths`."""

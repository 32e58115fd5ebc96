"""The distance between every two domains.

`estimate.distances` reads the `options` and runs a `survey`. That returns the numbers and codes of
`results`, which `show` puts into sentences, tables and figures.
"""

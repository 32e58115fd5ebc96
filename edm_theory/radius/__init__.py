"""How the distance r to the target changes as domains are added.

`estimate.radius` reads the `options` and picks an analysis: `features` (on the samples of
`paired`), `style` or `real`. Each returns the numbers and codes of `results`, which `verdicts`,
`show` and `figures` put into words and pictures. `runs` pools the results of several models.
"""

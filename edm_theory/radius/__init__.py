"""How the distance r to the target changes as domains are added.

`estimate.radius` reads the `options` and picks an analysis: `features`, `style` or `real`. Each
returns the numbers and codes of `results`, which `show` and `figures` put into words and pictures.
"""

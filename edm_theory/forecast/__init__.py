"""How well a model will do on a target, without its labels.

`estimate.py` and `rehearsals.py` hold the public functions. `left_out.py`, `numbers.py`,
`published.py` and `second_opinion.py` compute numbers and reason codes, and `show.py` words them.
"""

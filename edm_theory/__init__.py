"""What can be said about a trained model and a target domain. `edm_theory.api` has the functions.

No command is imported here, because `python -m` must be the first to load it.
"""

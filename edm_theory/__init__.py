"""What can be said about a trained model and a target domain. `edm_theory.api` has the functions.

Nothing is imported here, because each command is a module that `python -m` must be first to load.
"""

"""A model and its data as the arrays that `edm_theory` reads: computed, cached or from a file."""

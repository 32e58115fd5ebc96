"""What can be said about a trained model and a target domain. `edm_theory.api` has the functions.

No command is imported here, because `python -m` must be the first to load it.
"""

import edm_train.moves  # noqa: F401  Makes the released import paths work.

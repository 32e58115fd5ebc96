"""The error that lets a report go on without one of its parts."""

from edm_train.errors import InputError


class UnavailableError(InputError):
    """The input is sound, but lacks something that this estimate needs."""

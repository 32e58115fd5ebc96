"""The help for what `write_features` and its command both take. `--help` imports only this."""

from collections.abc import Callable
from inspect import cleandoc
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

DRAW_ARGUMENTS = """
    synthetic: Also write this many synthetic domains per curve and repeat, for `radius`.
    curves: The augmentations that make the synthetic domains: values of --augment, or all.
        By default, those of `edm-theory radius`.
    repeats: How many times folds, samples and domains are drawn. By default 8.
    images: Images per synthetic domain and fold. By default 48. A slow model draws fewer.
    eta: EDM's threshold. By default, the run's.
    seed: Seeds the folds, samples and synthetic domains.
"""


def documents_draws(function: F) -> F:
    """Continue the "Args:" that end the function's docstring with `DRAW_ARGUMENTS`."""
    function.__doc__ = cleandoc(function.__doc__ or "") + DRAW_ARGUMENTS
    return function

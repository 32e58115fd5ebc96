"""An estimate's options are one class. Its flags, keywords, checks and help all come from that.

Every `--help` imports this, so it imports nothing heavy.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, TypeVar

import tyro
from pydantic import Field, NonNegativeInt

from edm_train.config.messages import flags_of
from edm_train.config.schema import Settings

R = TypeVar("R")

FLAGS = {"json": "json"}
"""The flag for each keyword that a result's sentences may name. Each `Options` adds its own."""


class Options(Settings):
    """The text under a field is its help, as a flag and as a keyword.

    `tyro.conf.arg(name=...)` in a field's annotation renames its flag. A field that takes more in
    Python than on the command line gives the flag's type as `tyro.conf.arg(constructor=...)`.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        FLAGS.update(flags_of(cls))
        for field in cls.model_fields.values():
            # Otherwise --help would break its lines wherever the source does.
            field.description = " ".join((field.description or "").split())
        # Given an empty name, tyro lists the fields with the command's other flags in --help, and
        # lets an InputError through instead of drawing it in a box. The mark is not inherited.
        tyro.conf.configure(tyro.conf.arg(name=""))(cls)

    @classmethod
    def _explain(cls, error: Any) -> str:
        """Name a refused option in backticks, so that a command shows it as its flag."""
        if error["type"] in ("value_error", "extra_forbidden", "missing"):
            return super()._explain(error)
        return f"Invalid `{error['loc'][0]}` {error['input']!r}: {error['msg'].lower()}."


class DrawOptions(Options):
    """How much an estimate draws. A slow model draws less than these defaults."""

    max_synthetic: NonNegativeInt | None = None
    """The most synthetic domains. By default 16, and 64 in style space."""
    repeats: Annotated[int, Field(ge=2)] | None = None
    """Draws of folds, samples and styles. By default 8, and 100 in style space."""
    seed: NonNegativeInt | None = None
    """Seeds every draw. By default 0, or a features file's own."""


class DesignOptions(DrawOptions):
    """With what each draw is made of."""

    images: Annotated[int, Field(ge=4)] | None = None
    """Images per domain and fold, 48 by default."""
    eta: Annotated[float, Field(gt=0, lt=1)] | None = None
    """EDM's threshold. By default, the run's."""


def keywords(
    kind: type[Options], positional: tuple[str, ...] = ()
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Turn a function's parameter `options` into a keyword for each field of `kind`.

    The fields in `positional` may also be given by position, after the function's own positional
    parameters. The function itself stays available as `.__wrapped__`. Its docstring should end
    with the "Args:" of its other parameters, which the fields' help then continues.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        signature = _signature(function, kind, positional)

        @functools.wraps(function)
        def with_keywords(*args: Any, **kwargs: Any) -> R:
            given = signature.bind(*args, **kwargs).arguments
            values = {name: given.pop(name) for name in kind.model_fields if name in given}
            return function(**given, options=kind(**values))

        with_keywords.__signature__ = signature  # type: ignore[attr-defined]
        with_keywords.__doc__ = _docstring(function, kind)
        return with_keywords

    return decorate


def _signature(
    function: Callable[..., Any], kind: type[Options], positional: tuple[str, ...]
) -> inspect.Signature:
    signature = inspect.signature(function)
    parameters = [each for name, each in signature.parameters.items() if name != "options"]
    for name, field in kind.model_fields.items():
        place = Parameter.POSITIONAL_OR_KEYWORD if name in positional else Parameter.KEYWORD_ONLY
        default = Parameter.empty if field.is_required() else field.default
        parameters.append(Parameter(name, place, default=default))
    return signature.replace(parameters=sorted(parameters, key=lambda each: each.kind))


def _docstring(function: Callable[..., Any], kind: type[Options]) -> str:
    lines = [inspect.getdoc(function) or ""]
    for name, field in kind.model_fields.items():
        text = f"{name}: {field.description}"
        lines.append(textwrap.fill(text, 96, initial_indent=" " * 4, subsequent_indent=" " * 8))
    return "\n".join(lines)

"""The options of `forecast`, as keywords and as flags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro
from pydantic import ConfigDict, field_validator

from edm_theory.common.options import Options
from edm_train.base.errors import InputError


class ForecastOptions(Options):
    """What else is known about the target."""

    model_config = ConfigDict(validate_default=True)  # So that the default, (), is read too.

    class_shares: Annotated[
        Any, tyro.conf.arg(constructor=tuple[str, ...], help_behavior_hint="")
    ] = ()
    """The class shares that you expect in the target, as numbers in class order or as NAME=SHARE
    for every class (in Python, a list or a dict). They need not sum to one."""
    second_opinion: Annotated[Any, tyro.conf.arg(constructor=str | None, help_behavior_hint="")] = (
        None
    )
    """A stronger model to check against: frozen or frozen-large, which is fitted on the same
    sources; another run; or a features file with the same rows."""
    labels: Annotated[Any, tyro.conf.arg(constructor=tuple[Path, ...], help_behavior_hint="")] = ()
    """The file from `edm-theory label`, filled in. It makes the range a guarantee."""

    @field_validator("class_shares")
    @classmethod
    def _read_words(cls, shares: Any) -> Any:
        """The command line gives a tuple of words, which is empty without the flag."""
        if isinstance(shares, tuple) and all(isinstance(word, str) for word in shares):
            return _parse_shares(shares) if shares else None
        return shares


def _parse_shares(words: Sequence[str]) -> list[float] | dict[str, float]:
    try:
        if not all("=" in word for word in words):
            return [float(share) for word in words for share in word.split(",")]
        shares = {}
        for word in words:
            # A comma in a word with a single "=" belongs to the class's name.
            pairs = word.split(",") if word.count("=") > 1 else [word]
            for pair in pairs:
                name, share = pair.rsplit("=", 1)
                shares[name] = float(share)
        return shares
    except ValueError as error:
        raise InputError(
            f"Cannot read `class_shares` {' '.join(words)}. Give one number for each class, "
            "or pairs such as dog=0.3 horse=0.7."
        ) from error

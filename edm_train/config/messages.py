"""The library's messages as a command's user reads them, with settings spelled as flags."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from edm_train.base.console import note, warn
from edm_train.base.errors import InputWarning

if TYPE_CHECKING:
    from pydantic import BaseModel

KEYWORD = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`")
"""How a message names an argument: `some_name`, or `some_name=value`."""
COMMON_FLAGS = "out", "ckpt", "features"


def with_flags(message: object, flags: Collection[str] = ()) -> str:
    """The library's `some_name` and `some_name=value`, as the command line spells them.

    `flags` are the keywords to respell besides the settings of `fit`. Where a flag has another
    name than its keyword, give a mapping from keyword to name.
    """
    from edm_train.config.settings import Config  # pydantic is slow to import.

    flag_names = {name: name for name in (*Config.model_fields, *COMMON_FLAGS, *flags)}
    flag_names["from_run"] = "from"
    if isinstance(flags, Mapping):
        flag_names.update(flags)

    def spell(match: re.Match[str]) -> str:
        if match["name"] not in flag_names:
            return match[0]
        flag = flag_names[match["name"]].replace("_", "-")
        value = (match["value"] or "True").strip("\"'")
        if value == "True":
            return f"--{flag}"
        if value == "False":
            return f"--no-{flag}"
        return f"--{flag} {value}"

    return KEYWORD.sub(spell, str(message))


def flags_of(settings: type[BaseModel]) -> dict[str, str]:
    """The name of each field's flag: the field's, unless `tyro.conf.arg(name=...)` renames it."""
    flags = {}
    for keyword, field in settings.model_fields.items():
        new_names = [mark.name for mark in field.metadata if getattr(mark, "name", None)]
        flags[keyword] = new_names[-1] if new_names else keyword
    return flags


class _Notes(logging.Handler):
    def __init__(self, flags: Collection[str]) -> None:
        super().__init__()
        self.flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        note(with_flags(record.getMessage(), self.flags))


@contextmanager
def messages_shown(flags: Collection[str] = ()) -> Iterator[None]:
    """Show what the library logs and warns of, as plain lines on standard error."""
    loggers = [logging.getLogger(name) for name in ("edm_train", "edm_theory", "analysis")]
    for logger in loggers:
        logger.handlers = [_Notes(flags)]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=InputWarning):
            warnings.showwarning = lambda message, *_, **__: warn(with_flags(message, flags))
            yield
    finally:
        for logger in loggers:
            logger.handlers = []
            logger.propagate = True
            logger.setLevel(logging.NOTSET)

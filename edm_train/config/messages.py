"""The library's messages as a command's user reads them, with settings spelled as flags."""

import logging
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from edm_train.base.console import note, warn
from edm_train.base.errors import InputWarning


def with_flags(message: object, flags: Collection[str] = ()) -> str:
    """The library's `some_name` and `some_name=value`, as the command line spells them."""
    from edm_train.config.settings import Config  # pydantic is slow to import.

    def spell(match: re.Match[str]) -> str:
        name, value = match[1], (match[2] or "True").strip("\"'")
        if name not in {*flags, *Config.model_fields, "out", "ckpt", "features"}:
            return match[0]
        flag = name.removesuffix("_run").replace("_", "-")
        return {"True": f"--{flag}", "False": f"--no-{flag}"}.get(value, f"--{flag} {value}")

    return re.sub(r"`(\w+)(?:=([^`]+))?`", spell, str(message))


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
        logger.handlers, logger.propagate = [_Notes(flags)], False
        logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=InputWarning):
            warnings.showwarning = lambda message, *_, **__: warn(with_flags(message, flags))
            yield
    finally:
        for logger in loggers:
            logger.handlers, logger.propagate = [], True
            logger.setLevel(logging.NOTSET)

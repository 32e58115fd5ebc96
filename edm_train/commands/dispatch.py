"""What the commands of `edm-train` and `edm-theory` share: parsing, exit statuses and --json."""

import ctypes
import importlib
import inspect
import io
import logging
import platform
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tyro

from edm_train.console import note, say, warn
from edm_train.errors import InputError, InputWarning, RunError, is_out_of_memory, unknown
from edm_train.files import to_json

PARSER_STYLE = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
REPEATABLE = ("--target", "--sources", "--labels", "--curves", "--set", "--select", "--rows")

# Parameter numbers from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT = 32 * 2**20
"""Larger blocks leave holes that nothing else fits, which cost gigabytes at 224 px."""


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault them in again.

    This cannot be undone, so only a process that is our own may ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def with_flags(message: object, flags: Collection[str] = ()) -> str:
    """The library's `some_name` and `some_name=value`, as the command line spells them."""
    from edm_train.config import Config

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


@contextmanager
def exit_statuses(flags: Collection[str] = ()) -> Iterator[None]:
    """Exit with 2 on bad input, 1 on failed work and 130 on Ctrl-C, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit its encoding.
    try:
        with messages_shown(flags):
            yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.exit(141)
    except InputError as error:
        note(f"Error: {with_flags(error, flags)}")
        sys.exit(2)
    except RunError as error:
        note(f"Error: {with_flags(error, flags)}")
        sys.exit(1)
    except (MemoryError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            note("Error: Memory ran out. Close other programs, or use fewer or smaller images.")
            sys.exit(1)
        if not isinstance(error, OSError):
            raise
        note(f"Error: {with_flags(error, flags)}")
        sys.exit(2)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def gathered(argv: Sequence[str]) -> list[str]:
    """Join a repeated flag's values, since tyro would keep only the last --target or --labels."""
    groups: list[list[str]] = [[]]
    for word in argv:
        name, *value = word.split("=", 1)
        if name in REPEATABLE:
            earlier = next((group for group in groups if group[:1] == [name]), [name])
            groups = [*(group for group in groups if group is not earlier), earlier + value]
        elif word.startswith("--"):
            groups.append([word])
        else:
            groups[-1].append(word)
    return [word for group in groups for word in group]


def run(command: Callable[..., None], prog: str, argv: Sequence[str] | None = None) -> None:
    """Call `command` with flags taken from its signature, and help from its docstring."""
    keep_freed_memory()
    with exit_statuses(inspect.signature(command).parameters):
        words = gathered(sys.argv[1:] if argv is None else argv)
        tyro.cli(command, prog=prog, args=words, config=PARSER_STYLE)


def dispatch(
    prog: str, package: str, commands: Mapping[str, str], argv: Sequence[str] | None
) -> None:
    """Import only the module that the first argument names: run its `main`, or its `command`."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        say(f"usage: {prog} COMMAND [--help]\n")
        for command, summary in commands.items():
            say(f"  {command:<11}{summary}")
        return
    keep_freed_memory()
    with exit_statuses():
        if name not in commands:
            raise unknown("command", name, commands)
        module = importlib.import_module(f"{package}.{name}")
        if hasattr(module, "main"):
            module.main(arguments)
        else:
            run(module.command, f"{prog} {name}", arguments)


def print_json(result: Any) -> None:
    """Print the one object that --json promises."""
    print(to_json(result))

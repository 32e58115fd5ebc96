"""What the commands of `edm-train` and `edm-theory` share: parsing, exit statuses and --json."""

import importlib
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tyro

from edm_train.commands.allocator import keep_freed_memory
from edm_train.console import note, say
from edm_train.errors import InputError, RunError, is_out_of_memory, unknown
from edm_train.files import to_json

PARSER_STYLE = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Exit with 2 on bad input, 1 on failed work and 130 on Ctrl-C, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit its encoding.
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.exit(141)
    except InputError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except RunError as error:
        note(f"Error: {error}")
        sys.exit(1)
    except (MemoryError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            note("Error: Memory ran out. Close other programs, or use fewer or smaller images.")
            sys.exit(1)
        if not isinstance(error, OSError):
            raise
        note(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def run(command: Callable[..., None], prog: str, argv: Sequence[str] | None = None) -> None:
    """Call `command` with flags taken from its signature, and help from its docstring."""
    keep_freed_memory()
    with exit_statuses():
        tyro.cli(command, prog=prog, args=argv, config=PARSER_STYLE)


def dispatch(
    prog: str, package: str, commands: Mapping[str, str], argv: Sequence[str] | None
) -> None:
    """Run `main(argv)` of the module or package that the first argument names, and no other."""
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
        if hasattr(module, "__path__"):
            module = importlib.import_module(f"{package}.{name}.__main__")
        module.main(arguments)


def print_json(result: Any) -> None:
    """Print the one object that --json promises."""
    print(to_json(result))

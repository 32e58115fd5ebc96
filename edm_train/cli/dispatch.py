"""What the commands of `edm-train` and `edm-theory` share: parsing, exit statuses and --json."""

import importlib
import inspect
import io
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_type_hints

import tyro

from edm_train.base.console import note, say
from edm_train.base.errors import InputError, RunError, is_out_of_memory, unknown
from edm_train.base.files import to_json
from edm_train.base.memory import keep_freed_memory
from edm_train.config.messages import flags_of, messages_shown, with_flags

PARSER_STYLE = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
REPEATABLE = (
    "--target",
    "--sources",
    "--labels",
    "--curves",
    "--set",
    "--select",
    "--rows",
    "--class-shares",
)
MODEL_FLAGS = ("--ckpt", "--features")
"""Refused if given twice. A command that takes several models gathers them before `run`."""


@contextmanager
def exit_statuses(flags: Collection[str] = ()) -> Iterator[None]:
    """Exit with 2 on bad input, 1 on failed work and 130 on Ctrl-C, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit its encoding.
    try:
        with messages_shown(flags):
            yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.exit(141)  # What a shell reports after SIGPIPE.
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


def gathered(argv: Sequence[str], repeatable: Collection[str] = REPEATABLE) -> list[str]:
    """Join a repeated flag's values, since tyro would keep only the last --target or --labels."""
    groups: list[list[str]] = [[]]  # Any positional words, and then each flag with its values.
    for word in argv:
        name, *attached_value = word.split("=", 1)
        if name in repeatable:
            # Move the flag's earlier values to the end, where the words that follow will join them.
            earlier = next((group for group in groups if group[:1] == [name]), [name])
            groups = [group for group in groups if group is not earlier]
            groups.append(earlier + attached_value)
        elif word.startswith("--"):
            groups.append([word])
        else:
            groups[-1].append(word)
    return [word for group in groups for word in group]


def run(command: Callable[..., None], prog: str, argv: Sequence[str] | None = None) -> None:
    """Call `command` with flags taken from its signature, and help from its docstring.

    A parameter whose type is a class of settings gives a flag for each of that class's fields.
    """
    keep_freed_memory()
    types = get_type_hints(command)
    settings = {name: kind for name, kind in types.items() if hasattr(kind, "model_fields")}
    flags = {name: name for name in inspect.signature(command).parameters if name not in settings}
    for kind in settings.values():
        flags |= flags_of(kind)

    with exit_statuses(flags):
        words = sys.argv[1:] if argv is None else argv
        given = [word.partition("=")[0] for word in words]
        if twice := [flag for flag in MODEL_FLAGS if given.count(flag) > 1]:
            raise InputError(f"{prog} takes one model, but {twice[0]} is given twice.")
        tyro.cli(command, prog=prog, args=gathered(words), config=PARSER_STYLE)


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

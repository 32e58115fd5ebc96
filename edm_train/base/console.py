"""Results go to standard output; progress and warnings go to standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    Task,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table

from edm_train.base.display import as_text

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")

# Markup is off because class, domain and file names come from users' data.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

FIRST_LINE_SECONDS = 1.0
"""Work that ends sooner writes no progress to a log file. Set by hand."""
LINE_SECONDS = 10.0
"""Between two lines of progress in a log file. Set by hand."""

under_way: list[Task] = []
"""What `progress` is showing now, for a page that shows it too."""


def say(message: str) -> None:
    """Print a line of a result."""
    stdout.print(message, soft_wrap=True)


def note(message: str) -> None:
    stderr.print(message, soft_wrap=True)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow", soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        say(title)
    # Rich would cut the numbers of a wide table short to fit the terminal.
    table.width = stdout.measure(table, options=stdout.options.update_width(10_000)).maximum
    stdout.print(table, crop=False)


def print_frame(frame: "DataFrame", title: str = "") -> None:
    print_table([*map(str, frame.columns)], as_text(frame).to_numpy(), title)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show progress and time left; call the result with the amount just completed.

    A terminal gets a live bar, and a log file a line every few seconds.
    """
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeRemainingColumn(), console=stderr, transient=True, redirect_stdout=False
    )
    task = bar.add_task(label, total=total, completed=done)
    state = bar.tasks[0]
    is_live = stderr.is_terminal or stderr.is_jupyter
    next_line = time.monotonic() + FIRST_LINE_SECONDS

    def advance(amount: int) -> None:
        nonlocal next_line
        bar.advance(task, amount)
        if not is_live and time.monotonic() >= next_line:
            next_line = time.monotonic() + LINE_SECONDS
            line = f"{label}: {state.completed:,.0f}" + (f"/{total:,}" if total else "")
            if state.time_remaining is not None:
                line += f", {timedelta(seconds=state.time_remaining)} left"
            note(line)

    under_way.append(state)
    try:
        with bar if is_live else nullcontext():
            yield advance
    finally:
        under_way.remove(state)


def track(items: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    """Iterate with `progress`."""
    with progress(label, total) as advance:
        for item in items:
            yield item
            advance(1)

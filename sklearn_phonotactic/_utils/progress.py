"""Progress of a long job on standard error, with an estimate of the remaining time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from time import monotonic

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

LINE_INTERVAL_SECONDS = 5


@contextmanager
def open_progress(
    description: str, total: int | None, *, is_enabled: bool
) -> Iterator[Callable[[int], None]]:
    """Provide a function that takes the number of completed items.

    A terminal gets a bar if rich is installed. A log file gets a line at intervals.
    """
    if is_enabled and sys.stderr.isatty() and find_spec("rich"):
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, redirect_stdout=False) as progress:
            task = progress.add_task(description, total=total)
            yield lambda count: progress.update(task, completed=count)
            progress.update(task, completed=total)
        return
    start_time = last_time = monotonic()

    def print_line(count: int) -> None:
        nonlocal last_time
        is_due = monotonic() - last_time > LINE_INTERVAL_SECONDS
        if is_enabled and is_due and count and count != total:
            last_time, line = monotonic(), f"{description}: {count:,}"
            if total:
                seconds = round((last_time - start_time) / count * (total - count))
                line += f" of {total:,}; about {timedelta(0, seconds)} left"
            print(line, file=sys.stderr, flush=True)

    yield print_line

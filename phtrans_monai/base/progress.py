"""What the user sees while work goes on. All of it goes to standard error."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")
Result = TypeVar("Result")

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
say = console.print

MOST_THREADS = 8  # each holds a whole scan


def progress_bar() -> Progress:
    """A bar with the time left, drawn only on a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
    """Map over threads, in order. zlib, numpy, scipy and torch release the interpreter lock for the heavy parts."""
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool, progress_bar() as bar:
        return list(bar.track(pool.map(function, items), total=len(items), description=description))


def listing(names: Sequence[object], most: int = 5) -> str:
    """The first few names, and how many follow."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest

"""Printing and writing. Names from users' files pass through here as text, never as markup or control codes."""

import csv
import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from maialab._support import files
from maialab._support.errors import InputError
from maialab._support.names import printable
from maialab.inference.conditions import Conditions

PICTURES = (".png", ".svg", ".pdf")

# Output that goes to a file or a pipe has no edge to wrap at.
_PIPED_WIDTH = 160
_LOG_EVERY = 8.0  # seconds


def _console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=_PIPED_WIDTH)


def say(text: str = "", style: str = "") -> None:
    """Print a paragraph."""
    console = _console()
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def heading(subject: str, conditions: Conditions) -> None:
    """Begin a report that rests on steps: what it is about, and how the steps were run."""
    say(f"{subject}, {conditions.how}", "bold")
    say(str(conditions.formats))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: Iterable[int] = (), gap: int = 1) -> None:
    """Print a table after a blank line. Columns in `numbers` are set to the right; a blank header is hidden."""
    grid = Table(box=box.SIMPLE_HEAD if any(header) else None, show_header=any(header), show_edge=False)
    grid.padding = (0, 0, 0, gap) if any(header) else (0, 1)
    right = set(numbers)
    for index, title in enumerate(header):
        grid.add_column(Text(printable(title)), justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def aside(text: str, style: str = "dim") -> None:
    """Print an indented paragraph that belongs to the line above it."""
    console = _console()
    for line in Text(printable(text), style).wrap(console, console.width - 6):
        line.rstrip()
        console.print(Text(" " * 4) + line)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the work done and its total. It moves a bar in a terminal, and else writes a line now and then.

    Both go on by themselves, so work that cannot count its parts is shown to be alive too.
    """
    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns()[:3], TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    )
    task = bar.add_task(title, total=None)
    over = threading.Event()

    def log() -> None:
        while not over.wait(min(_LOG_EVERY, threading.TIMEOUT_MAX)):
            (state,) = bar.tasks
            done = f"{state.completed:,.0f} of {state.total:,.0f}" if state.total else "still working"
            print(f"{title}: {done}, after {state.elapsed:.0f} s", file=sys.stderr)

    if not console.is_terminal:
        threading.Thread(target=log, daemon=True).start()
    try:
        # In older versions of rich even a disabled bar writes a line when it stops.
        with bar if console.is_terminal else nullcontext():
            yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        over.set()


def as_json(data: object) -> str:
    """One JSON object, with nothing in it that a strict parser would refuse."""
    return json.dumps(data, indent=2, allow_nan=False)


def write_csv(file: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write rows in which text stays text."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        # A spreadsheet would run a name that starts like a formula.
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(cell, row) for row in rows)


def check_target(path: Path | None, endings: Sequence[str], inputs: Iterable[Path], *, force: bool) -> None:
    """Raise now, before any work is done, if a file cannot or must not be written."""
    if path is None:
        return
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: the name must end in {' or '.join(endings)}.")
    if not files.existing(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist.")
    if files.existing(path) and any(path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this command, and is not written over.")
    if not force:
        files.check_replaceable(path)

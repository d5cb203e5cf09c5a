"""What every command's output is made of. Users' text is never read as markup or as a control sequence."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column, Table
from rich.text import Text

from sweeper.plain_output import escape_control_characters

SECONDS_BETWEEN_LINES = 5


class EscapingConsole(Console):
    """A console that shows the control characters of every string, including table cells, as text."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


def console(quiet: bool = False) -> Console:
    made = EscapingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
    if not made.is_terminal:
        made.width = 160
    return made


def table(first: str, *others: str) -> Table:
    columns = [Column(header, justify="right", overflow="fold") for header in others]
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, pad_edge=False)


def command(*words: object) -> str:
    return shlex.join(map(str, words))


class Bars:
    """Progress bars with the time left. In a log or a pipe, a line now and then takes their place."""

    def __init__(self, live: Progress) -> None:
        self._live = live

    def add(self, name: str, total: int, unit: str, done: int = 0) -> Callable[[float], None]:
        """Returns the function to call with how much is done."""
        task = self._live.add_task(escape_control_characters(name), total=total, completed=done, note=unit)
        started = printed = time.monotonic()

        def update(completed: float) -> None:
            nonlocal started, printed
            now, note = time.monotonic(), unit
            if completed == done:  # Until then, it was waiting its turn.
                started = printed = now
            if done < completed < total:
                left = (now - started) * (total - completed) / (completed - done)
                note += f", {timedelta(seconds=round(left))} left"
            self._live.update(task, completed=completed, note=note)
            if self._live.disable and (now - printed >= SECONDS_BETWEEN_LINES or completed >= total):
                printed = now
                self._live.console.print(f"{name}: {int(completed)}/{total} {note}")

        return update


@contextmanager
def progress(output: Console) -> Iterator[Bars]:
    name, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    live = Progress(
        name,
        BarColumn(),
        MofNCompleteColumn(),
        note,
        console=output,
        refresh_per_second=4,
        disable=not output.is_terminal,
    )
    if live.disable:
        yield Bars(live)
    else:
        with live:
            yield Bars(live)

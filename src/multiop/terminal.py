"""Progress and messages on standard error. Text from files is never read as markup."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

SECONDS_TO_FIRST_LOG_LINE, SECONDS_BETWEEN_LOG_LINES = 1.0, 5.0

Report = Callable[[float, str], None]
"""Takes the fraction done and a few words on the state of the work."""


class _LossyStream:
    """Drops what cannot be written, so that a closed terminal, a broken pipe or a full log does not end the work."""

    def __init__(self, stream: Any) -> None:
        # While a progress bar shows, Rich has put a proxy in the stream's place.
        self._stream = getattr(stream, "rich_proxied_file", stream)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def console(*, stderr: bool = False) -> Console:
    """Return a Rich console that prints text as it is, on standard output or on standard error."""
    file: Any = _LossyStream(sys.stderr) if stderr and sys.stderr else None
    return Console(file=file, stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    if (string := str(text)).isprintable():
        return string
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in string)


def say(message: object) -> None:
    """Print a message on standard error, which leaves standard output to the results."""
    console(stderr=True).print(printable(message))


def percent(fraction: float | None) -> str:
    """Format a fraction as a percentage with three digits, or say that it was not measured."""
    if fraction is None:
        return "not measured"
    return f"{100 * fraction:.3g}%" if fraction < 10 else f"{100 * fraction:.0f}%"


def tried(contenders: list[dict[str, Any]]) -> str:
    """List the models that `auto` compared with their errors, and with the reasons of any that was tried twice."""
    names = [entry["model"] for entry in contenders]
    texts = []
    for entry in contenders:
        reason = f" ({entry['reason']})" if names.count(entry["model"]) > 1 else ""
        texts.append(f"{entry['model']} {percent(entry['error'])}{reason}")
    return ", ".join(texts)


def numbers(values: Any) -> str:
    """Format a number with four digits, or a list of them in brackets."""
    if isinstance(values, list):
        return f"({', '.join(map(numbers, values))})"
    return f"{values:.4g}" if isinstance(values, float) else str(values)


@contextmanager
def progress(title: str, *, shown: bool) -> Iterator[Report]:
    """Yield a function that shows progress: as a bar on a terminal, and as a line every few seconds in a log."""
    screen = console(stderr=True)
    if not shown:
        yield lambda fraction, state: None
    elif screen.is_terminal or screen.is_jupyter:
        columns = TextColumn(title, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        note = TextColumn("{task.description}", markup=False)
        with Progress(*columns, note, console=screen, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task("", total=1.0)
            yield lambda fraction, state: bar.update(task, completed=fraction, description=state)
    else:
        with _logged(title) as report:
            yield report


@contextmanager
def _logged(title: str) -> Iterator[Report]:
    """Print the latest state from a thread, so that a long step does not leave the log silent."""
    line = title
    has_ended = threading.Event()

    def report(fraction: float, state: str) -> None:
        nonlocal line
        line = f"{title} {min(fraction, 1):4.0%}  {state}".rstrip()

    def keep_printing() -> None:
        seconds = SECONDS_TO_FIRST_LOG_LINE
        while not has_ended.wait(seconds):
            say(line)
            seconds = SECONDS_BETWEEN_LOG_LINES

    printer = threading.Thread(target=keep_printing, daemon=True)
    printer.start()
    try:
        yield report
    finally:
        has_ended.set()
        printer.join()

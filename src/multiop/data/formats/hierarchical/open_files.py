"""Keeping a file open between reads, because opening it costs far more than reading a few samples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class _LastFile:
    """The one file that is held open, and the means to close it."""

    path: Path | None = None
    handle: Any = None
    closer: ExitStack = field(default_factory=ExitStack)


_last_file: ContextVar[_LastFile | None] = ContextVar("last_file", default=None)


@contextmanager
def kept_open() -> Iterator[_LastFile]:
    """Keep the file last read open within this block. Outside it none is, so a solver is free to rewrite them."""
    if (last := _last_file.get()) is not None:
        yield last
        return
    last = _LastFile()
    token = _last_file.set(last)
    try:
        with last.closer:
            yield last
    finally:
        _last_file.reset(token)


@contextmanager
def opened(path: Path, open_file: Callable[[Path], Any]) -> Iterator[Any]:
    """Yield the handle that `open_file` gives, or the one that is still open."""
    with kept_open() as last:
        if last.path != path:
            last.path = None
            last.closer.close()
            last.handle = last.closer.enter_context(closing(open_file(path)))
            last.path = path
        yield last.handle

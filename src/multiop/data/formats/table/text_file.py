"""The lines of a table, with what a message needs to point at one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from multiop.errors import warn

MOST_LEADING_LINES = 200
QUOTED_CHARACTERS = 80
# A spreadsheet saves an empty row as its separators.
BLANK = ' \t,;|"\f'


@dataclass(frozen=True)
class TextFile:
    """The lines of a text file or a sheet. They are numbered from 0 here, and from 1 in messages."""

    lines: list[str]
    origin: str
    """What messages call it, with its quotes."""
    stem: str
    suffix: str = ""
    keeps_cells: bool = False
    """Whether columns of numbers also keep their cells as text, which takes much more memory."""

    def filled(self, start: int = 0) -> list[int]:
        """Return the numbers of the lines from `start` on that are not blank."""
        return [number for number, line in enumerate(self.lines[start:], start) if line.strip(BLANK)]

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank, by which a solver's export is recognised."""
        return list(islice((line for line in self.lines if line.strip(BLANK)), MOST_LEADING_LINES))

    def quote(self, number: int) -> str:
        """Point at a line in a message, by its number and its first characters."""
        return f"line {number + 1}, '{self.lines[number].strip()[:QUOTED_CHARACTERS]}'"

    def warn_left_out(self, numbers: Sequence[int], reason: str) -> None:
        """Warn that these lines, if there are any, are not read. `reason` says what they were taken for."""
        if numbers:
            others = f", and {len(numbers) - 1} more like it" if len(numbers) > 1 else ""
            warn(f"Left out of {self.origin}, as {reason}: {self.quote(numbers[0])}{others}.")

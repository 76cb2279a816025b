"""The one error and the one warning that users meet, and the wording they share."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

LISTED_NAMES = 20
# The keywords whose flags are not simply their names with dashes.
FLAGS = {
    "inputs": "input",
    "params": "param",
    "outputs": "output",
    "coords": "coord",
    "labels": "label",
    "vectors": "vector",
    "options": "option",
}

_is_in_command = ContextVar("is_in_command", default=False)


class MultiopError(ValueError):
    """A mistake in what was given. The message names the cause and the fix."""


class MultiopWarning(UserWarning):
    """The work went on, but its result needs a second look."""


def warn(message: str) -> None:
    """Give a `MultiopWarning`, which the command prints as one line."""
    warnings.warn(message, MultiopWarning, stacklevel=3)


@contextmanager
def speaking_of_flags() -> Iterator[None]:
    """Have messages name the command's flags instead of Python's keywords."""
    token = _is_in_command.set(True)
    try:
        yield
    finally:
        _is_in_command.reset(token)


def argument(keyword: str, value: object = None) -> str:
    """Spell an argument as the caller would: `--holdout 0.2` in a command, and `holdout=0.2` in Python."""
    if not _is_in_command.get():
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    flag = "--" + FLAGS.get(keyword, keyword).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def in_callers_terms(*, command: str, python: str) -> str:
    """Choose between two wordings of advice that differ by more than an argument's spelling."""
    return command if _is_in_command.get() else python


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, and cut a long list short with "and N more"."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > LISTED_NAMES:
        return f"{', '.join(quoted[:LISTED_NAMES])} and {len(quoted) - LISTED_NAMES} more"
    return ", ".join(quoted) or "none"


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> MultiopError:
    """Return the error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    folded = {option.casefold(): option for option in known}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean '{folded[near[0]]}'?" if near else ""
    return MultiopError(f"There is no {kind} '{name}'{where}.{hint} The choices are: {listing(known)}.")


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Return `value` as an int, or raise an error that calls it `name` if it is not one from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise MultiopError(f"{name} must be a whole number from {least:,} to {most:,}, but is {value!r}.")
    return int(value)

"""The one error and the one warning that users meet, and the wording they share."""

import difflib
import warnings
from collections.abc import Iterable

LISTED_NAMES = 20


class MultiopError(ValueError):
    """A mistake in what was given. The message names the cause and the fix."""


class MultiopWarning(UserWarning):
    """The work went on, but its result needs a second look."""


def warn(message: str) -> None:
    warnings.warn(message, MultiopWarning, stacklevel=3)


def listing(names: Iterable[object]) -> str:
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > LISTED_NAMES:
        return f"{', '.join(quoted[:LISTED_NAMES])} and {len(quoted) - LISTED_NAMES} more"
    return ", ".join(quoted) or "none"


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> MultiopError:
    """The error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    folded = {option.casefold(): option for option in known}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean '{folded[near[0]]}'?" if near else ""
    return MultiopError(f"There is no {kind} '{name}'{where}.{hint} The choices are: {listing(known)}.")

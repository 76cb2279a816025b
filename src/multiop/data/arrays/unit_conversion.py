"""Converting a variable to the units that other data has for it, with a warning that says what was done."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from multiop.data.arrays.points import PointSet
from multiop.data.arrays.units import Conversion, conversion, is_understood
from multiop.data.contents import Array
from multiop.errors import MultiopError, warn

# A date in the CF conventions, such as "hours since 2020-01-01".
DATED = re.compile(r"\s*(\w+)\s+since\s+(\S.{0,60})", re.IGNORECASE)
# By the kind of a NumPy type, the units in which its values are read.
IMPLIED_UNITS = {"M": "seconds since 1970-01-01", "m": "s"}
# The two Gregorian calendars agree from 1582 on.
SAME_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


def units_of(array: Array) -> str | None:
    """Return the units in which an array's values are read, which for dates and durations are seconds."""
    return IMPLIED_UNITS.get(array.dtype.kind, array.units) or None


def calendar_of(array: Array) -> str:
    """Return the CF calendar that an array of times declares, or the standard one."""
    return str(array.attributes.get("calendar", "standard")).lower()


def name_some(origins: Iterable[str]) -> str:
    """List up to three files for a message, or two and a count of the rest."""
    first, *others = dict.fromkeys(origins)
    if len(others) < 3:
        return ", ".join([first, *others])
    return f"{first}, {others[0]} and {len(others) - 1} more files"


@dataclass
class Target:
    """The units that a variable must be in, and a record of each conversion to them."""

    name: str
    units: str
    holder: str
    """What has it in those units: a file, or the training data."""
    points: np.ndarray | None = None
    """Its values there, if it is the coordinate of an axis."""
    calendar: str | None = None
    is_strict: bool = True
    """Whether units that are not understood are refused, rather than warned of."""
    _notes: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    def convert(self, array: Array, origin: str) -> Array:
        """Return a view of the array in these units, and note the conversion for `report`."""
        units = units_of(array)
        if units is None or array.dtype.kind in "USO":
            return array
        if DATED.fullmatch(units) or DATED.fullmatch(self.units):
            found, note = self._of_dates(array, units)
        else:
            found = conversion(units, self.units)
            note = f"It is converted, by {found}." if found and found.changes_values else None
        if found is None:
            if self.is_strict or (is_understood(units) and is_understood(self.units)):
                raise MultiopError(
                    f"'{self.name}' is in '{units}' in {origin} but in '{self.units}' in {self.holder}, and the one "
                    "cannot be converted to the other. Convert it yourself. If the two mean the same, state its "
                    "`units` in a description."
                )
            found, note = Conversion(), "Nothing is converted, because the units are not understood."
        if note is not None:
            self._notes.setdefault(note, []).append((origin, units))
        return replace(found.of(array), units=self.units)

    def report(self) -> None:
        """Give one warning for each kind of conversion, however many files needed it."""
        for note, files in self._notes.items():
            origins = name_some(origin for origin, _ in files)
            stated = f"'{files[0][1]}'" if len({units for _, units in files}) == 1 else f"units such as '{files[0][1]}'"
            warn(f"'{self.name}' is in {stated} in {origins}, but in '{self.units}' in {self.holder}. {note}")

    def _of_dates(self, array: Array, units: str) -> tuple[Conversion | None, str | None]:
        """Convert times as dates, or as the time since a run began, whichever fits the axis."""
        source, target = DATED.fullmatch(units), DATED.fullmatch(self.units)
        elapsed = conversion(source[1] if source else units, target[1] if target else self.units)
        if elapsed is None:
            return None, None
        calendar = calendar_of(array)
        dates = None
        calendars = {SAME_CALENDARS.get(name, name) for name in (calendar, self.calendar or calendar)}
        if source and target and len(calendars) == 1:
            offset = _time_between(target[2], source[2], target[1], calendar)
            dates = None if offset is None else Conversion(elapsed.scale, offset)
        as_dates = "The dates are converted." if dates and dates.changes_values else None
        if self.points is None or not array.size:
            return dates, as_dates

        times = np.ravel(array.read(()))
        axis = PointSet(self.points)
        if dates and axis.is_same_set(dates(times)):
            return dates, as_dates
        start = np.nanmin(self.points)
        from_first = Conversion(elapsed.scale, float(start - np.nanmin(elapsed(times))))
        as_elapsed = "The runs are taken to begin on different dates, and are compared by the time since each began."
        if axis.is_same_set(elapsed(times)):
            return elapsed, as_elapsed
        if source and len(times) > 1 and axis.is_same_set(from_first(times)):
            return from_first, as_elapsed
        if dates and abs(np.nanmin(dates(times)) - start) <= abs(from_first.offset):
            return dates, as_dates
        return elapsed, as_elapsed


def _time_between(earlier: str, later: str, step: str, calendar: str) -> float | None:
    """Measure from one origin to another in units of `step`, or return None if either is no date."""
    import cftime

    if earlier == later:
        return 0.0
    per_second = conversion("s", step)
    try:
        with warnings.catch_warnings(action="ignore"):
            first, last = (cftime.num2date(0, f"seconds since {date}", calendar) for date in (earlier, later))
    except (ValueError, TypeError, OverflowError):
        return None
    return None if per_second is None else (last - first).total_seconds() * per_second.scale

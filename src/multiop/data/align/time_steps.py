"""Pairs of consecutive times mean one thing only if time runs forward, in steps of one length."""

import numpy as np

from multiop.data.arrays.points import as_rows
from multiop.data.arrays.unit_conversion import DATED, units_of
from multiop.data.arrays.units import conversion
from multiop.data.contents import Contents
from multiop.errors import warn

# Months differ in length by less than this.
MOST_VARIATION = 0.15


def warn_of_uneven_pairs(files: list[Contents], dim: str) -> None:
    """Warn if any time step of any file differs from the first file's usual one."""
    timed = [f for f in files if dim in f.arrays and f[dim].shape[1:] == () and f[dim].size > 1]
    timed = [file for file in timed if file[dim].dtype.kind in "iufmM"]
    if not timed:
        return
    units = _step_units(timed[0], dim)
    usual = float(np.median(_steps(timed[0], dim, units)))
    for file in timed:
        steps = _steps(file, dim, units)
        if (is_odd := np.abs(steps - usual) > MOST_VARIATION * abs(usual)).any():
            warn(
                f"'{dim}' usually moves by {usual:g} in {timed[0].origin}, but by {steps[is_odd][0]:g} in "
                f"{file.origin}. The model takes every pair for the same step, so use times that are evenly spaced "
                "and in one order."
            )
            return


def usual_step(files: list[Contents], dim: str | None) -> float | None:
    """Return the median step of the first file along `dim`, which is 1 if that has no coordinate, unless it falls."""
    file = files[0]
    if dim is None or dim not in file.arrays:
        return None if dim is None else 1.0
    if file[dim].size < 2 or file[dim].dtype.kind not in "iufmM":
        return None
    step = float(np.median(_steps(file, dim, None)))
    return step if 0 < step < np.inf else None


def _step_units(file: Contents, dim: str) -> str | None:
    units = units_of(file[dim])
    dated = DATED.fullmatch(units or "")
    return dated[1] if dated else units


def _steps(file: Contents, dim: str, units: str | None) -> np.ndarray:
    file_units = _step_units(file, dim)
    found = conversion(file_units, units) if file_units and units else None
    return np.diff(as_rows(file.load(dim)).ravel().astype(np.float64)) * (found.scale if found else 1.0)

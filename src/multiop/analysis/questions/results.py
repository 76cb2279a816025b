"""Labelling the values of quantities, and checking where results are to be written."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.analysis.plots.plot import check_picture_path
from multiop.analysis.questions.fields.axes import Components
from multiop.analysis.questions.fields.terms import Term
from multiop.data.formats import check_output
from multiop.errors import warn

Destination = str | os.PathLike[str] | None


def check_destinations(path: Destination, plot: Destination) -> None:
    """Fail before the work if its table or its picture could not be written."""
    if path is not None:
        check_output(Path(path))
    if plot is not None:
        check_picture_path(Path(plot))


def labelled(
    first_dim: str, terms: Mapping[str, Term], by_suffix: Mapping[str, Mapping[str, np.ndarray]]
) -> xr.Dataset:
    """Gather arrays of shape (first_dim, *axes) as `NAME` plus each suffix, with the coordinates of fields."""
    variables: dict[str, tuple[list[str], np.ndarray]] = {}
    coords: dict[str, tuple[str, np.ndarray]] = {}
    numbers_by_dim: dict[str, np.ndarray] = {}
    for name, term in terms.items():
        dims = [first_dim]
        for axis in () if term.is_number else term.axes:
            # Two quantities may keep different points of one axis.
            is_shared = np.array_equal(numbers_by_dim.setdefault(axis.name, axis.numbers), axis.numbers)
            prefix = "" if is_shared else f"{name}_"
            dims.append(prefix + axis.name)
            coords |= {prefix + key: (dims[-1], values) for key, values in axis.coordinates.items()}
            if isinstance(axis, Components) and axis.labels:
                coords[dims[-1]] = (dims[-1], np.array(axis.labels))
        variables |= {name + suffix: (dims, values[name]) for suffix, values in by_suffix.items()}
    return xr.Dataset(variables, {name: coord for name, coord in coords.items() if name not in variables})


def warn_of_undefined(values: Mapping[str, np.ndarray]) -> None:
    """Name the numbers that some designs lack."""
    for name, found in values.items():
        if found.ndim == 1 and (count := int((~np.isfinite(found)).sum())):
            warn(
                f"'{name}' has no value in {count:,} of {len(found):,} designs, as when a selection is empty, or a "
                "root or a logarithm meets a negative number."
            )

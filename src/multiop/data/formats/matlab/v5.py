"""MATLAB's files up to v7, through SciPy. They are read whole."""

import math
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse
import xarray as xr
from scipy.io.matlab import MatlabFunction, MatlabOpaque, varmats_from_mat

from multiop.data.contents import Array, check_fits
from multiop.data.formats.matlab.classes import from_cells, from_object, from_sparse, from_values
from multiop.data.formats.nesting import leaves
from multiop.data.formats.python.numpy_files import plain_arrays
from multiop.data.formats.self_description import substitute_names
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError

LARGEST_VARIABLE = 2**31
# MATLAB allows 63 characters, and a substitute may gain a number.
LONGEST_SUBSTITUTE = 56


def read(path: Path) -> dict[str, Array]:
    """Load every variable. A struct's fields are named `struct/field`."""
    with path.open("rb") as stream:
        variables = _variables(stream, path)
    arrays: dict[str, Array] = {}
    for name, value in leaves("", variables, _children, origin=path):
        if (array := _array(name, value, path)) is not None:
            arrays[name] = array
        elif isinstance(value, np.ndarray):
            arrays |= from_cells(name, [_array(name, cell, path) for cell in value.ravel(order="F")], path)
    return arrays


def _dense_size(stream: IO[bytes]) -> int | None:
    """Estimate the bytes of all dense variables, or return None if SciPy cannot list them because one is an object."""
    try:
        listed = scipy.io.whosmat(stream)
    except TypeError:
        return None
    return sum(8 * math.prod(shape) for _, shape, kind in listed if kind != "sparse")


def _variables(stream: IO[bytes], path: Path) -> dict[str, Any]:
    if (size := _dense_size(stream)) is not None:
        check_fits(f"'{path}'", size)
        return scipy.io.loadmat(stream)
    # SciPy calls every object "None", so each variable is loaded on its own.
    check_fits(f"'{path}'", path.stat().st_size)
    pieces = [piece for _, piece in varmats_from_mat(stream)]
    check_fits(f"'{path}'", sum(_dense_size(piece) or 0 for piece in pieces))
    variables = {}
    for piece in pieces:
        with piece:
            for name, value in scipy.io.loadmat(piece).items():
                variables[_opaque_text(value, "s0", name)] = value
    return variables


def _opaque_text(value: Any, field: str, default: str) -> str:
    """Return one field of SciPy's record of an object, such as its name or class, or else the default."""
    if not isinstance(value, MatlabOpaque) or field not in (value.dtype.names or ()):
        return default
    text = value[field].item()
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _children(value: Any) -> Any:
    if isinstance(value, dict):
        return [(name, item) for name, item in value.items() if not name.startswith("__")]
    if isinstance(value, np.ndarray) and value.dtype.names and not isinstance(value, MatlabOpaque | MatlabFunction):
        return [(name, value[name].item() if value.size == 1 else value[name]) for name in value.dtype.names]
    return None


def _array(name: str, value: Any, path: Path) -> Array | None:
    """Wrap one value as an array, or return None for a container."""
    if isinstance(value, MatlabFunction):
        return from_object(name, "function handle", path)
    if isinstance(value, MatlabOpaque):
        return from_object(name, _opaque_text(value, "s2", _opaque_text(value, "_Class", "object")), path)
    if scipy.sparse.issparse(value):
        return from_sparse(value)
    if isinstance(value, str):  # SciPy leaves its message in place of a variable that it failed to read.
        raise ValueError(value)
    return from_values(value) if isinstance(value, np.ndarray) and not value.dtype.hasobject else None


def _legal_name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
        return name
    words = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return (words if words[:1].isalpha() else f"x{words}")[:LONGEST_SUBSTITUTE]


def write(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    """Write a v5 file, with substitutes for the names that MATLAB forbids, and the roles as a further variable."""
    for name, variable in dataset.variables.items():
        if variable.nbytes >= LARGEST_VARIABLE:
            raise MultiopError(f"'{name}' is over 2 GB, too large for a .mat file. Write .nc or .npz instead.")
    stored_names = substitute_names(map(str, dataset.variables), _legal_name)
    scipy.io.savemat(path, plain_arrays(dataset, roles, stored_names), oned_as="column")

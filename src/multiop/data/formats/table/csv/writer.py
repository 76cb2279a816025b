"""Writing a long CSV table, with one row for each sample and point."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles, split_spec

ROWS_PER_CHUNK = 100_000


def _escape_formula(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    """Write the outputs last in each row, after their sample's parameters and their point's coordinates."""
    if roles is not None:
        outputs = {split_spec(spec, set(map(str, dataset.variables)))[0] for spec in roles.outputs}
        dataset = dataset.set_coords([name for name in dataset.data_vars if name not in outputs])
    dataset = dataset.assign_coords({SAMPLE: np.arange(dataset.sizes[SAMPLE])})
    points = sum(math.prod(variable.shape[1:]) for variable in dataset.data_vars.values())
    step = max(1, ROWS_PER_CHUNK // points)
    with path.open("w", encoding="utf-8", newline="") as stream:
        for start in range(0, dataset.sizes[SAMPLE], step):
            chunk = dataset.isel({SAMPLE: slice(start, start + step)})
            grids = dict.fromkeys(variable.dims for variable in chunk.data_vars.values())
            frame = pd.concat([_rows(chunk, tuple(map(str, dims))) for dims in grids])
            outputs_last = sorted(frame, key=lambda name: name in chunk.data_vars)
            frame = frame.dropna(subset=list(chunk.data_vars), how="all")[outputs_last]
            frame.rename(columns=_escape_formula).to_csv(stream, header=start == 0, index=False, lineterminator="\n")


def _rows(dataset: xr.Dataset, dims: tuple[str, ...]) -> pd.DataFrame:
    """Tabulate the variables that have these dimensions.

    A coordinate with further axes, such as a mesh's components or a vector α, takes numbered columns.
    """
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    dims_with_coords = {dim for coord in dataset.coords.values() if SAMPLE not in coord.dims for dim in coord.dims}
    variables = {SAMPLE: dataset.variables[SAMPLE]}
    variables |= {dim: xr.Variable(dim, np.arange(sizes[dim])) for dim in dims[1:] if dim not in dims_with_coords}
    variables |= {str(name): coord.variable for name, coord in dataset.coords.items() if set(coord.dims) & set(dims)}
    variables |= {str(name): v.variable for name, v in dataset.data_vars.items() if v.dims == dims}
    columns: dict[str, np.ndarray] = {}
    for name, variable in variables.items():
        further = {str(dim): n for dim, n in variable.sizes.items() if dim not in sizes}
        if variable.dtype.kind in "UO":
            variable = variable.copy(data=np.vectorize(_escape_formula)(variable.values.astype(str))).to_base_variable()
        values = variable.set_dims(sizes | further).values.reshape(math.prod(sizes.values()), -1)
        for number, column in enumerate(values.T):
            heading = f"{name}_{number}" if values.shape[1] > 1 else name
            columns[heading] = column
    return pd.DataFrame(columns)

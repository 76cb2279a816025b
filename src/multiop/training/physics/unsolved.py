"""Inputs and parameters that have no outputs, read as data whose outputs are placeholders."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.align.resample import match
from multiop.data.build.axis_names import with_dims
from multiop.data.contents import Array, Contents, SampleOrigin, from_memory
from multiop.data.files.file_set import job_for, make_bundles, open_files
from multiop.data.files.read import read
from multiop.data.files.read_as_trained import read_for
from multiop.data.files.streamed import StreamedData
from multiop.data.operator_data import (
    OperatorData,
    description_of,
    origin_of,
    read_spec_of,
    row_hashes,
    set_origins,
    wrap_checked,
)
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles
from multiop.equations.custom.spec import EquationSpec
from multiop.errors import MultiopError, argument
from multiop.surrogate.fitted import Data


class Unsolved:
    """Inputs and parameters whose outputs are yet to be found, for `fit(unsolved=…, equation=…)` without any runs.

        inputs = multiop.Unsolved("inputs.npz", inputs="a:sample,x,y", outputs="u:sample,x,y")

    Args:
        source: The paths of files, an `xarray.Dataset`, or a dict of arrays by name.
        **roles: The keywords of `OperatorData`. Each output needs its dimensions, whose lengths come from the inputs
            or from variables of the same names, such as `t`.
    """

    def __init__(self, source: Data, **roles: Any) -> None:
        self.source = source
        self.roles = Roles.given(**roles)


def in_memory(data: OperatorData) -> OperatorData:
    """Return the data with all its samples loaded."""
    return data.load() if isinstance(data, StreamedData) else data


def read_like_runs(unsolved: Unsolved | Data, layout: Layout, read_spec: ReadSpec) -> OperatorData:
    """Read inputs as a surrogate of the runs would for a prediction."""
    source = unsolved.source if isinstance(unsolved, Unsolved) else unsolved
    if isinstance(source, os.PathLike | Sequence):
        contents = read_for(layout, read_spec, source, with_outputs=False).whole()[0]
    else:
        contents = from_memory(in_memory(source).dataset if isinstance(source, OperatorData) else source)
    arrays = match(layout, contents, with_outputs=False).given
    count = len(next(iter(arrays.values())))
    description = layout.description
    arrays |= {output.name: _placeholder((count, *output.shape)) for output in description.outputs}
    variables = {v.name: (v.full_dims, arrays[v.name]) for v in description.variables}
    coords = {dim: layout.coordinates[dim] for dim in description.gridded}
    # The groups of the runs say nothing of these samples.
    group = description.group if description.group in variables else None
    return wrap_checked(xr.Dataset(variables, coords), description.model_copy(update={"group": group}), read_spec)


def read_without_runs(unsolved: Unsolved | Data, spec: EquationSpec) -> OperatorData:
    """Read inputs by their own roles. The equation's keys supply any axis of the outputs that they lack."""
    if isinstance(unsolved, OperatorData):
        return in_memory(unsolved)
    unsolved = unsolved if isinstance(unsolved, Unsolved) else Unsolved(unsolved)
    source, roles = unsolved.source, unsolved.roles
    if not isinstance(source, os.PathLike | Sequence):
        if not roles.outputs:
            raise MultiopError(
                "Without runs, nothing names the variables. Pass unsolved=multiop.Unsolved(arrays, inputs=[…], "
                "params=[…], outputs=[…])."
            )
        bundles = [from_memory(in_memory(source).dataset if isinstance(source, OperatorData) else source)]
    elif not roles.outputs:
        return read(source, **dict(roles))
    else:
        job = job_for(source, ReadSpec(roles=roles.model_copy(update={"outputs": ()})), "train")
        bundles = make_bundles(open_files(job, "train"), job, is_strict=False)
    completed: list[Any] = [_with_placeholders(bundle, roles, spec) for bundle in bundles]
    first, *others = (OperatorData(contents, **dict(roles)) for contents in completed)
    for bundle, other in zip(bundles[1:], others, strict=True):
        if not other.dataset.coords.equals(first.dataset.coords) or description_of(other) != description_of(first):
            raise MultiopError(f"{bundle.origin} has other points than {bundles[0].origin}. Give all the same grid.")
        first = joined(first, other)
    return first


def _placeholder(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.float32(0), shape)


def _with_placeholders(contents: Contents, roles: Roles, spec: EquationSpec) -> Contents:
    """Add each output as zeros, with the lengths that its dimensions have in the other variables."""
    entries = roles.parse(contents.arrays).entries
    sizes: dict[str, int] = {}
    for role, name, dims in entries:
        if role != "output":
            array = contents[name] if dims is None else with_dims(name, contents[name], dims)
            is_bare = array.dims is None or contents.is_table
            for dim, n in (array.sizes if dims or not is_bare else {SAMPLE: max(array.shape[:1], default=1)}).items():
                sizes[dim] = max(n, sizes.get(dim, 1))
    arrays = {}
    for _, name, dims in (entry for entry in entries if entry.role == "output"):
        if dims is None:
            example = argument("outputs", f"{name}:sample,t,x")
            raise MultiopError(f"No run shows the dimensions of the output '{name}'. Name them, as in {example}.")
        for dim in (dim for dim in dims if dim not in sizes):
            if dim not in contents.arrays:
                arrays[dim] = Array.of(_points_in_equation(dim, name, contents, spec, dim in roles.periodic), (dim,))
            sizes[dim] = (arrays[dim] if dim in arrays else contents[dim]).size
        arrays[name] = Array.of(_placeholder(tuple(sizes[dim] for dim in dims)))
    return contents.adding(arrays, is_table=False)


def _points_in_equation(dim: str, output: str, contents: Contents, spec: EquationSpec, is_periodic: bool) -> np.ndarray:
    stated = spec.model_fields_set
    if dim == "t" and "time" in stated:
        return spec.time * np.arange(1, spec.snapshots + 1) / spec.snapshots
    if dim in ("x", "y") and dim in stated:
        low, high = getattr(spec, dim)
        return np.linspace(low, high, spec.points, endpoint=not is_periodic)
    if dim == SAMPLE:
        fix = f"Name the axis that counts the samples, as in {argument('inputs', 'NAME:sample,x')}"
    else:
        keys = "time and snapshots" if dim == "t" else "x and points"
        fix = f"Store its points as a variable named '{dim}', or give the equation keys such as {keys}"
    raise MultiopError(f"The output '{output}' has the dimension '{dim}', which {contents.origin} lacks. {fix}.")


def with_outputs(data: OperatorData, outputs: Mapping[str, np.ndarray]) -> OperatorData:
    """Return the same samples with these values in place of their outputs."""
    dataset = data.dataset.assign({name: data.dataset[name].copy(data=values) for name, values in outputs.items()})
    return wrap_checked(dataset, description_of(data), read_spec_of(data))


def joined(first: OperatorData, second: OperatorData) -> OperatorData:
    """Return the samples of both, which share their variables and points. Messages still name the first's files."""
    variables = {
        name: (array.dims, np.concatenate([array.values, second.dataset[name].values]), array.attrs)
        for name, array in first.dataset.data_vars.items()
        if name in second.dataset
    }
    both = wrap_checked(xr.Dataset(variables, first.dataset.coords), description_of(second), read_spec_of(first))
    origins = [origin_of(first, row) for row in range(len(first))]
    if any(origin.file for origin in origins):
        set_origins(both, origins + [SampleOrigin()] * len(second))
    return both


def rows_in_random_order(unsolved: OperatorData, runs: OperatorData | None, seed: int) -> np.ndarray:
    """Shuffle the rows, since a file may be sorted, and leave out those whose inputs are a run's."""
    names = [variable.name for variable in description_of(unsolved).with_role("input", "param")]

    def hashes(data: OperatorData) -> np.ndarray:
        arrays = (data.dataset[name].values for name in names)
        return row_hashes(len(data), [a.astype(np.float32) if a.dtype.kind in "fiu" else a for a in arrays])

    rows = np.random.default_rng(seed).permutation(len(unsolved))
    if runs is not None:
        rows = rows[~np.isin(hashes(unsolved)[rows], hashes(runs))]
    if not len(rows):
        raise MultiopError(f"Every sample of {argument('unsolved')} is among the runs. Give further inputs.")
    return rows

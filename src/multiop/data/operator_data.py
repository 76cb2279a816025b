"""Samples of a family of operators, with the role of every variable."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.build.dataset import assemble
from multiop.data.build.sample_axis import arranged
from multiop.data.build.variables import derived
from multiop.data.contents import Contents, SampleOrigin, from_memory
from multiop.data.formats import write_file
from multiop.data.schema.description import SAMPLE, Description
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Names, Periodic, Roles
from multiop.errors import MultiopError, listing


class OperatorData:
    """Inputs u, parameters α and outputs `G[α][u]`, checked and with their samples first.

    `source` is an `xarray.Dataset` or a dict of arrays. Each name in `inputs`, `params`, `outputs` and
    `coords` is `NAME` or `NAME:dim,dim,…`, where the dimension `sample` counts the cases. `periodic` lists
    dimensions, or maps them to periods. `along` maps a dimension to another that samples the same physical
    axis. Samples with equal values of the variable `group` stay together in validation. Models see the
    logarithm of the variables in `log`, and the parameters in `labels` as categories even if they are numbers.
    Every channel is scaled on its own, except the components of the `vectors`, each of which is `U` or `Ux,Uy`.
    Where each row of the arrays is one point, rows form a sample if they share the variable `sample_id`, or by
    default their parameters and inputs.

    `len(data)` counts the samples, `data[:100]` selects some, and `data.dataset` holds the values.
    """

    dataset: xr.Dataset
    _description: Description
    _recipe: ReadSpec
    _origins: Sequence[SampleOrigin] = ()
    """Empty for data that was made in memory."""

    def __init__(
        self,
        source: xr.Dataset | Mapping[str, Any],
        *,
        inputs: Names = (),
        params: Names = (),
        outputs: Names = (),
        coords: Names = (),
        periodic: Periodic = (),
        along: Mapping[str, str] | None = None,
        group: str | None = None,
        log: Names = (),
        labels: Names = (),
        vectors: Names = (),
        sample_id: str | None = None,
    ) -> None:
        roles = Roles.given(
            inputs=inputs,
            params=params,
            outputs=outputs,
            coords=coords,
            periodic=periodic,
            along=along,
            group=group,
            log=log,
            labels=labels,
            vectors=vectors,
        )
        contents = from_memory(source)
        require_task(roles, contents)
        self._recipe = ReadSpec(roles=roles, sample_id=sample_id)
        contents = derived(contents, self._recipe, None)
        self.dataset, self._description = assemble(*arranged(contents, self._recipe))

    def __len__(self) -> int:
        return self.dataset.sizes[SAMPLE]

    def __getitem__(self, samples: int | slice | Sequence[int] | np.ndarray) -> "OperatorData":
        chosen = [samples] if isinstance(samples, int | np.integer) else samples
        some = described(self.dataset.isel({SAMPLE: chosen}), self._description, self._recipe)
        if self._origins:
            some._origins = [self._origins[row] for row in np.arange(len(self))[chosen]]
        return some

    def __repr__(self) -> str:
        return "\n".join([f"OperatorData of {len(self)} samples", *variable_lines(self._description)])

    @property
    def _overview(self) -> "OperatorData":
        """Enough of the samples to describe them all."""
        return self

    @property
    def _bytes_per_sample(self) -> int:
        return sum(v.nbytes for v in self.dataset.data_vars.values() if SAMPLE in v.dims) // max(1, len(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that describes itself, so that `multiop.read` needs no roles for it."""
        write_file(self.dataset, Path(path), Roles.of(self._description))


def described(dataset: xr.Dataset, description: Description, recipe: ReadSpec | None = None) -> OperatorData:
    """Wrap what `assemble` has already checked."""
    data = object.__new__(OperatorData)
    data.dataset, data._description, data._recipe = dataset, description, recipe or ReadSpec()
    return data


def require_task(roles: Roles, contents: Contents) -> None:
    if not roles.outputs or not (roles.inputs or roles.params):
        lacking = "input or parameter" if roles.outputs else "output"
        raise MultiopError(
            f"No {lacking} is named. Name at least one --output, and one --input or --param (in Python: "
            f"outputs=, inputs=, params=). The variables in {contents.origin} are: {listing(contents.arrays)}."
        )


def origin_of(data: OperatorData, row: int) -> SampleOrigin:
    """Where this sample came from."""
    return data._origins[row] if data._origins else SampleOrigin()


def set_origins(data: OperatorData, origins: Sequence[SampleOrigin]) -> None:
    """Record the file and row of each sample, for messages and reports that name them."""
    data._origins = origins


def description_of(data: OperatorData) -> Description:
    """Return the roles, dimensions and sizes of the variables."""
    return data._description


def bytes_per_sample(data: OperatorData) -> int:
    """Return the memory that one sample takes, without reading any from streamed data."""
    return data._bytes_per_sample


def overview_of(data: OperatorData) -> OperatorData:
    """Return enough samples to describe them all: the data itself, or a few from all over streamed data."""
    return data._overview


def recipe_of(data: OperatorData) -> ReadSpec:
    return data._recipe


def layout_of(data: OperatorData) -> Layout:
    data, description = data._overview, data._description
    coordinates = {
        dim: data.dataset[dim].values if dim in description.gridded else np.arange(n) / n
        for dim, n in description.sizes.items()
    }
    for coord in description.coords:
        if coord.name in description.coordinate_names:
            values = data.dataset[coord.name].values
            coordinates[coord.name] = (values.mean(axis=0) if coord.per_sample else values).astype(np.float64)
    return Layout(description, coordinates)


def operator_keys(data: OperatorData) -> np.ndarray:
    """A 64-bit hash of each sample's group, or else of its parameters."""
    description = data._description
    names = [description.group] if description.group else [param.name for param in description.params]
    return row_hashes(len(data), [data.dataset[name].values for name in names])


def row_hashes(count: int, arrays: Sequence[Sequence[np.ndarray] | np.ndarray]) -> np.ndarray:
    """64 bits for each row of the arrays side by side. Text counts by its characters, whatever its padding."""
    columns = [
        np.char.encode(rows.astype(str)).ravel().tolist()
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "USO"
        else [row.tobytes() for row in rows]
        for rows in arrays
    ]
    rows = zip(*columns, strict=True) if columns else [()] * count
    return np.frombuffer(b"".join(hashlib.blake2b(b"".join(row), digest_size=8).digest() for row in rows), "<i8").copy()


def operators_of(description: Description, keys: np.ndarray) -> np.ndarray | None:
    """Number the distinct keys in order of appearance. None where nothing repeats, or there is nothing to."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    repeats = description.group or (description.params and len(firsts) < len(keys))
    return firsts.argsort().argsort()[numbers] if repeats else None


def variable_lines(description: Description) -> list[str]:
    lines = []
    for variable in description.variables:
        sizes = [f"{dim} {n}" for dim, n in zip(variable.dims, variable.shape, strict=True)]
        notes = [f"[{variable.units}]"] * bool(variable.units) + ["on a log scale"] * variable.log
        notes += [f"one of {listing(variable.categories)}"] if variable.categories else []
        shape = ", ".join([SAMPLE] * variable.per_sample + sizes)
        lines.append(" ".join([f"  {variable.role:<7}{variable.name} ({shape})", *notes]))
    lines += [f"  {dim} has the period {period:g}" for dim, period in description.periodic.items()]
    lines += [f"  {dim} lies along {target}" for dim, target in description.along.items()]
    return lines

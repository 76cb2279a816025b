"""Samples of a family of operators, with the role of every variable."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from multiop.data.build.dataset import assemble
from multiop.data.build.sample_axis import arrange_samples
from multiop.data.build.variables import add_variables
from multiop.data.contents import Contents, SampleOrigin, from_memory
from multiop.data.formats import write_file
from multiop.data.meshes.datasets import holds_datasets
from multiop.data.schema.description import SAMPLE, Description, Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Names, Periodic, Roles
from multiop.errors import MultiopError, in_callers_terms, listing

if TYPE_CHECKING:
    from multiop.data.meshes.task import MeshVariable


class OperatorData:
    """Inputs u, parameters α and outputs `G[α][u]`, checked and with their samples first.

    Each name in `inputs`, `params`, `outputs` and `coords` is `NAME` or `NAME:dim,dim,…`, where the dimension
    `sample` counts the cases. A lone name may stand for a list of one.

    `len(data)` counts the samples, `data[:100]` selects some, and `data.dataset` holds the values.

    Args:
        source: An `xarray.Dataset`, a dict of arrays by name, or a list of PyVista meshes.
        inputs: The input functions, such as an initial condition or a forcing.
        params: The numbers, labels or functions that select an operator of the family.
        outputs: The variables to predict.
        coords: The variables that give the positions of the points, such as the nodes of a mesh.
        periodic: The dimensions that wrap round, or a dict from each to its period. Without a period, the points
            must be evenly spaced.
        along: A dict from a dimension to another that samples the same physical axis.
        group: A variable with one value for each sample. Samples with equal values stay together in validation.
        log: The variables whose logarithm the models see.
        labels: The parameters to read as categories, even if they are numbers.
        vectors: The vectors and tensors, each as `U` or `Ux,Uy`. The components of one share a scale, whereas every
            other channel is scaled separately.
        sample_id: Where each row of the arrays is one point, the variable that says which sample it belongs to. By
            default, rows form a sample if they share their parameters and inputs.
        causal: The time axis of histories, which may differ in length or be one long record. `fit` then trains a
            causal surrogate.
    """

    dataset: xr.Dataset
    _description: Description
    _read_spec: ReadSpec
    _origins: Sequence[SampleOrigin] = ()
    """Where each sample came from. It is empty for data that was made in memory."""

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
        causal: str | None = None,
    ) -> None:
        arguments: dict[str, Any] = {
            "inputs": inputs,
            "params": params,
            "outputs": outputs,
            "coords": coords,
            "periodic": periodic,
            "along": along,
            "group": group,
            "log": log,
            "labels": labels,
            "vectors": vectors,
        }
        if holds_datasets(source):
            from multiop.data.meshes.dispatch import read_if_meshes

            # This becomes the subclass for meshes, which a `__new__` could return only by hiding the signature.
            meshes: Any = read_if_meshes(source, sample_id=sample_id, causal=causal, **arguments)
            self.__class__, self.__dict__ = type(meshes), vars(meshes)
            return
        roles = Roles.given(**arguments)
        contents = from_memory(source)
        require_task(roles, contents)
        self._read_spec = ReadSpec(roles=roles, sample_id=sample_id, causal=causal)
        contents = add_variables(contents, self._read_spec, None)
        self.dataset, self._description = assemble(*arrange_samples(contents, self._read_spec), allows_padding=True)

    def __len__(self) -> int:
        return self.dataset.sizes[SAMPLE]

    def __getitem__(self, samples: int | slice | Sequence[int] | np.ndarray) -> "OperatorData":
        rows = [samples] if isinstance(samples, int | np.integer) else samples
        subset = wrap_checked(self.dataset.isel({SAMPLE: rows}), self._description, self._read_spec)
        if self._origins:
            subset._origins = [self._origins[row] for row in np.arange(len(self))[rows]]
        return subset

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
        """Write a file that describes itself, so that `multiop.read` needs no roles for it.

        Args:
            path: The file to write. Its suffix selects the format.
        """
        write_file(self.dataset, Path(path), Roles.of(self._description))


def wrap_checked(dataset: xr.Dataset, description: Description, read_spec: ReadSpec | None = None) -> OperatorData:
    """Wrap what `assemble` has already checked."""
    data = object.__new__(OperatorData)
    data.dataset, data._description, data._read_spec = dataset, description, read_spec or ReadSpec()
    return data


def require_task(roles: Roles, contents: Contents) -> None:
    """Refuse roles that name nothing to predict, or nothing to predict it from."""
    if not roles.outputs or not (roles.inputs or roles.params):
        lacking = "input or parameter" if roles.outputs else "output"
        fix = in_callers_terms(
            command="Name at least one --output, and one --input or --param",
            python="Name at least one variable in outputs=, and one in inputs= or params=",
        )
        raise MultiopError(
            f"No {lacking} is named. {fix}. The variables in {contents.origin} are: {listing(contents.arrays)}."
        )


def origin_of(data: OperatorData, row: int) -> SampleOrigin:
    """Return the file and the place in it that a sample came from, as far as they are known."""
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


def read_spec_of(data: OperatorData) -> ReadSpec:
    """Return how the data was read, so that a surrogate can read later files in the same way."""
    return data._read_spec


def layout_of(data: OperatorData) -> Layout:
    """Return the variables with the points of their grids and meshes. An axis with no coordinate is at i/n."""
    description = data._description
    data = data._overview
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
    """Return a 64-bit hash of each sample's group, or else of its parameters."""
    description = data._description
    names = [description.group] if description.group else [param.name for param in description.params]
    return row_hashes(len(data), [data.dataset[name].values for name in names])


def row_hashes(count: int, arrays: Sequence[Sequence[np.ndarray] | np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each row of the arrays side by side. The padding of text does not count."""
    numbers = [rows for rows in arrays if isinstance(rows, np.ndarray) and rows.dtype.kind not in "USO"]
    joined: Iterable[np.ndarray | bytes]
    if count and numbers and len(numbers) == len(arrays):
        joined = np.hstack([np.ascontiguousarray(rows).reshape(count, -1).view(np.uint8) for rows in numbers])
    else:
        columns = [
            np.char.encode(rows.astype(str)).ravel().tolist()
            if isinstance(rows, np.ndarray) and rows.dtype.kind in "USO"
            else [row.tobytes() for row in rows]
            for rows in arrays
        ]
        joined = map(b"".join, zip(*columns, strict=True)) if columns else [b""] * count
    digests = [hashlib.blake2b(row, digest_size=8).digest() for row in joined]  # type: ignore[arg-type]
    return np.frombuffer(b"".join(digests), "<i8").copy()


def operators_of(description: Description, keys: np.ndarray) -> np.ndarray | None:
    """Number each sample's operator, in order of first appearance among the `operator_keys`.

    Return None unless there is a group, or some samples share their parameters.
    """
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    params_repeat = bool(description.params) and len(firsts) < len(keys)
    if not (description.group or params_repeat):
        return None
    rank_of_appearance = firsts.argsort().argsort()
    return rank_of_appearance[numbers]


def variable_line(variable: "Variable | MeshVariable", shape: str) -> str:
    """Describe one variable in an indented line, for a `repr`."""
    line = f"  {variable.role:<7}{variable.name} ({shape})"
    if variable.units:
        line += f" [{variable.units}]"
    if variable.log:
        line += " on a log scale"
    if variable.categories:
        line += f" one of {listing(variable.categories)}"
    return line


def variable_lines(description: Description) -> list[str]:
    """Describe each variable, period and shared axis in an indented line, for a `repr`."""
    lines = []
    for variable in description.variables:
        sizes = [f"{dim} {n}" for dim, n in zip(variable.dims, variable.shape, strict=True)]
        shape = ", ".join([SAMPLE, *sizes] if variable.per_sample else sizes)
        lines.append(variable_line(variable, shape))
    lines += [f"  {dim} has the period {period:g}" for dim, period in description.periodic.items()]
    lines += [f"  {dim} lies along {target}" for dim, target in description.along.items()]
    return lines

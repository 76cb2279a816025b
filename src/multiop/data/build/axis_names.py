"""Giving a name to every axis of every variable that has a role. Equal length alone never joins two axes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE, Role
from multiop.data.schema.roles import ParsedRoles, format_spec, role_arguments
from multiop.errors import MultiopError, in_callers_terms, listing


@dataclass
class NamedVariable:
    """A variable with its role, and the names of its axes once they have been worked out."""

    name: str
    role: Role
    shape: tuple[int, ...]
    dims: tuple[str, ...] = ()
    """The names of its axes, in the file's order."""

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis by name."""
        return dict(zip(self.dims, self.shape, strict=True))

    def as_argument(self, dims: tuple[str, ...]) -> str:
        """Spell the argument that would give the variable these dimensions, for a message."""
        return role_arguments((self.role, format_spec(self.name, dims)))


def name_axes(contents: Contents, roles: ParsedRoles) -> list[NamedVariable]:
    """Name each variable's axes as the roles state, or else as the file does, or else with the samples first."""
    variables: list[NamedVariable] = []
    as_stored, bare = [], []
    for role, name, dims in roles.entries:
        variable = NamedVariable(name, role, contents[name].shape)
        _check_new(variable, variables)
        variables.append(variable)
        if dims is not None:
            variable.shape = with_dims(name, contents[name], dims).shape
            variable.dims = dims
        elif (stored := contents[name].dims) is not None:
            variable.dims = stored
            as_stored.append(variable)
        else:
            bare.append(variable)
    sample_dims = _sample_dims(contents, variables, as_stored)
    for variable in as_stored:
        variable.dims = tuple(SAMPLE if dim in sample_dims else dim for dim in variable.dims)
    taken = {*contents.arrays, *(dim for variable in variables for dim in variable.dims)}
    fresh = (name for i in itertools.count() if (name := f"dim_{i}") not in taken)
    for variable in sorted(bare, key=lambda variable: variable.role == "coord"):
        name_bare = _attach_coord if variable.role == "coord" else _put_samples_first
        name_bare(variable, variables, fresh)
    _check_sample_counts(variables, bare)
    _check_dims(variables)
    return variables


def _check_new(variable: NamedVariable, earlier: list[NamedVariable]) -> None:
    for other in earlier:
        if other.name == variable.name:
            raise MultiopError(
                f"'{variable.name}' is given twice, as {other.role} and as {variable.role}. Give it one role."
            )
    if 0 in variable.shape:
        raise MultiopError(f"'{variable.name}' is empty: its shape is {variable.shape}. Check the file.")


def with_dims(name: str, array: Array, dims: tuple[str, ...]) -> Array:
    """Name the axes of an array, after dropping any of length 1 that are too many."""
    squeezed = array.squeezed(len(dims))
    if len(squeezed.shape) != len(dims):
        raise MultiopError(
            f"'{name}' has the shape {array.shape}, but {len(dims)} dimensions were named "
            f"({', '.join(dims)}). Give one name for each axis."
        )
    return squeezed.named(*dims)


def _sample_dims(contents: Contents, variables: list[NamedVariable], as_stored: list[NamedVariable]) -> set[str]:
    """Find what the file calls its samples, such as `run`.

    That is the dimension that the user renamed, or else the one that all variables share or start with.
    """
    if any(SAMPLE in variable.dims for variable in as_stored):
        return set()
    stored = [(v, contents[v.name].squeezed(len(v.dims)).dims) for v in variables if SAMPLE in v.dims]
    if renamed := {dims[v.dims.index(SAMPLE)] for v, dims in stored if dims}:
        return renamed
    fields = [variable for variable in as_stored if variable.role != "coord" and variable.dims]
    if not any(variable.role == "output" for variable in fields):
        return set()
    common = set.intersection(*(set(variable.dims) for variable in fields))
    candidates = common if len(common) == 1 else {variable.dims[0] for variable in fields}
    named = {variable.name for variable in variables}
    # A dimension with real coordinates, such as time, is more likely a grid than a count of cases.
    is_grid = any(contents[dim].dtype.kind in "fM" for dim in candidates & set(contents.arrays) - named)
    if len(candidates) != 1 or is_grid:
        last = fields[-1]
        example = last.as_argument((SAMPLE, *last.dims[1:]))
        raise MultiopError(
            f"No dimension is called 'sample', and none clearly counts the cases: '{last.name}' has "
            f"{listing(last.dims)}. Name the one that does, as in {example}. If each file is one sample, write a "
            "description with one_sample_per_file = true."
        )
    return candidates


def _put_samples_first(variable: NamedVariable, variables: list[NamedVariable], fresh: Iterator[str]) -> None:
    """Name unnamed axes. An input and an output whose grids have equal shapes share their names."""
    if not variable.shape:
        return
    lengths = [n for n in variable.shape[1:] if n > 1]
    shared: list[str] = []
    for other in variables:
        grid = {dim: n for dim, n in other.sizes.items() if dim != SAMPLE and n > 1} if other.dims else {}
        if {variable.role, other.role} <= {"input", "output"} and list(grid.values()) == lengths:
            shared = shared or list(grid)
    variable.dims = (
        SAMPLE,
        *(shared.pop(0) if shared and n > 1 else next(fresh) for n in variable.shape[1:]),
    )


def _attach_coord(coord: NamedVariable, variables: list[NamedVariable], fresh: Iterator[str]) -> None:
    """Name a coordinate's unnamed axes after the output axis that is as long."""
    coord.shape = tuple(n for n in coord.shape if n > 1)
    axes = {d: n for v in variables if v.role == "output" for d, n in v.sizes.items() if d != SAMPLE}
    matches = [(i, dim) for i, n in enumerate(coord.shape) for dim in axes if axes[dim] == n]
    # A mesh's (node, xy) also matches the two channels of a vector field; the nodes are the longer axis.
    matches = [(i, dim) for i, dim in matches if axes[dim] == max(coord.shape)]
    if len(matches) != 1 or len(coord.shape) > 2 or (len(coord.shape) == 2 and min(coord.shape) > 3):
        example = role_arguments(("output", "NAME:sample,node"), ("coord", f"{coord.name}:node,xy"))
        raise MultiopError(
            f"Cannot tell which output axis the coordinate '{coord.name}', of shape {coord.shape}, belongs "
            f"to: the output axes have the lengths {list(axes.values())}. Name the dimensions of both, as "
            f"in {example}."
        )
    position, dim = matches[0]
    coord.dims = tuple(dim if i == position else next(fresh) for i in range(len(coord.shape)))


def _check_sample_counts(variables: list[NamedVariable], bare: list[NamedVariable]) -> None:
    """Require equal numbers of samples, except that one parameter value or input may serve all."""
    counted = [v for v in variables if v.sizes.get(SAMPLE, 1) > 1 or (v.role == "output" and SAMPLE in v.dims)]
    for variable in variables:
        if variable.role == "output" and SAMPLE not in variable.dims:
            raise MultiopError(
                f"The output '{variable.name}' has no 'sample' dimension, only {listing(variable.dims)}. Name "
                f"the axis that counts the samples, as in {variable.as_argument((SAMPLE, *variable.dims[1:]))}."
            )
    for first, other in itertools.pairwise(counted):
        if first.sizes[SAMPLE] == other.sizes[SAMPLE]:
            continue
        fix = "Every variable needs one entry for each sample."
        if first.shape[-1] == other.shape[-1] and (first in bare or other in bare):
            example = role_arguments(*((v.role, _spec_with_samples_last(v)) for v in (first, other)))
            fix = f"If the samples are on the last axis, pass {example}."
        elif other in bare:
            example = role_arguments((other.role, f"{other.name}:DIM,sample"))
            fix += f" If its samples are on another axis, name the axes: {example}."
        axis = "its first axis" if first in bare else "its sample axis"
        raise MultiopError(
            f"'{other.name}' has {other.sizes[SAMPLE]} samples but '{first.name}' has {first.sizes[SAMPLE]} "
            f"on {axis}. {fix}"
        )


def _spec_with_samples_last(variable: NamedVariable) -> str:
    dims = [f"{variable.name.lower()}{axis}" for axis in range(1, len(variable.shape))]
    return format_spec(variable.name, [*dims, SAMPLE])


def _check_dims(variables: list[NamedVariable]) -> None:
    seen: dict[str, NamedVariable] = {}
    for variable in variables:
        if len(set(variable.dims)) < len(variable.dims) or "" in variable.dims:
            raise MultiopError(
                f"The dimensions of '{variable.name}' ({', '.join(variable.dims)}) repeat a name or lack "
                "one. Give each axis its own."
            )
        for dim, n in variable.sizes.items():
            other = seen.setdefault(dim, variable)
            if dim != SAMPLE and other.sizes[dim] != n:
                example = in_callers_terms(command=f"--along OTHER={dim}", python=f"along={{'OTHER': {dim!r}}}")
                raise MultiopError(
                    f"The dimension '{dim}' has {other.sizes[dim]} points in '{other.name}' but {n} in "
                    f"'{variable.name}'. Give the two different names; if they sample one physical axis, "
                    f"join them with {example}."
                )
    for variable in variables:
        is_axis_coordinate = variable.role == "coord" and variable.dims == (variable.name,)
        if variable.name in seen and not is_axis_coordinate:
            other = seen[variable.name]
            raise MultiopError(
                f"'{variable.name}' names both a dimension and the {variable.role} '{variable.name}'. Call "
                f"the dimension something else, as in {role_arguments((other.role, f'{other.name}:sample,s'))}."
            )

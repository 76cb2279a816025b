"""The Well (Ohana et al., 2024): fields grouped by tensor order, each saying which axes it has."""

from dataclasses import replace

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.conventions.trajectories import LATER_TIME, STORED_TIME, first_and_later, with_times
from multiop.data.formats.lazy_arrays import stack_arrays, with_last_axes
from multiop.data.schema.checks import as_text
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles
from multiop.errors import warn

COMPONENTS = {"scalars": (), "t0_fields": (), "t1_fields": ("component",), "t2_fields": ("row", "column")}


def _words(value: object) -> list[str]:
    return as_text(np.atleast_1d(np.asarray(value))).tolist()


def recognise(contents: Contents) -> Contents | None:
    """Add the task from each trajectory's first time to its later ones, or return None if this is not The Well's."""
    if "dimensions/spatial_dims" not in contents.attributes or "dimensions/time" not in contents.arrays:
        return None
    space = _words(contents.attributes["dimensions/spatial_dims"])
    arrays, coords = _space_axes(contents, space)
    variables = _variables(contents, space)
    evolving = [name for name, (group, field) in variables.items() if group != "scalars" and STORED_TIME in field.sizes]
    # A field that evolves alike in every trajectory drives the others, unless the file has only one trajectory.
    solved = [name for name in evolving if SAMPLE in variables[name][1].sizes] or evolving

    params: list[str] = []
    inputs, outputs = [], []
    for name, (group, field) in variables.items():
        if name in solved:
            trajectories = field if SAMPLE in field.sizes else stack_arrays([field]).named(SAMPLE, *field.sizes)
            arrays[f"initial_{name}"], arrays[f"later_{name}"] = first_and_later(trajectories)
            inputs.append(f"initial_{name}")
            outputs.append(f"later_{name}")
        elif group == "scalars" and STORED_TIME not in field.sizes:
            params.append(name)
        else:
            inputs.append(name)
        arrays.setdefault(name, field)
    for name in _words(contents.attributes.get("simulation_parameters", [])):
        value = contents.attributes.get(name, ())
        if name not in arrays and np.size(value) == 1:
            arrays[name] = Array.of(np.asarray(value).reshape(()), ())
            params.append(name)

    has_history = any(STORED_TIME in arrays[name].sizes for name in inputs)
    roles = Roles.given(
        inputs=inputs,
        params=params,
        outputs=outputs,
        coords=coords,
        periodic=[dim for dim in _periodic_dims(contents) if dim in space and dim in arrays],
        along={STORED_TIME: LATER_TIME} if has_history and outputs else {},
    )
    times = contents.load("dimensions/time")
    count = max((field.sizes.get(SAMPLE, 1) for _, field in variables.values()), default=1)
    if times.ndim >= 2 and len(times) != 1:
        count = len(times)
    if times.ndim > 0:
        times = times.reshape(-1, times.shape[-1])
    known = contents.adding(arrays, roles=roles, convention="The Well")
    return with_times(known, times, count, contents["dimensions/time"].units)


def _space_axes(contents: Contents, space: list[str]) -> tuple[dict[str, Array], list[str]]:
    """Give each axis's coordinate, and the names of those that each trajectory has for itself."""
    arrays, per_sample = {}, []
    for dim in space:
        stored = contents[f"dimensions/{dim}"]
        points = contents.load(f"dimensions/{dim}")
        if stored.attributes.get("time_varying") and points.ndim > 1:
            if (points != points[..., :1, :]).any():
                warn(f"'{dim}' moves in time in {contents.origin}, which The Well does not support. Its start is used.")
            points = points[..., 0, :]
        rows = points.reshape(-1, points.shape[-1])
        if (rows == rows[0]).all():
            arrays[dim] = Array.of(rows[0], (dim,), stored.units)
        else:
            arrays[f"{dim}_points"] = Array.of(rows, (SAMPLE, dim), stored.units)
            per_sample.append(f"{dim}_points")
    return arrays, per_sample


def _variables(contents: Contents, space: list[str]) -> dict[str, tuple[str, Array]]:
    """Give each scalar and field with its group."""
    variables = {}
    for path, stored in contents.arrays.items():
        group, _, name = path.partition("/")
        if group not in COMPONENTS or not name:
            continue
        field = _with_axis_names(stored, [] if group == "scalars" else space, COMPONENTS[group])
        if field is None:
            warn(
                f"'{path}' in {contents.origin} is left out: its shape {stored.shape} does not fit its sample_varying, "
                "time_varying and dim_varying attributes. Correct them, or name its axes."
            )
        else:
            variables[name] = group, replace(field, is_vector=bool(COMPONENTS[group]))
    return variables


def _with_axis_names(field: Array, space: list[str], components: tuple[str, ...]) -> Array | None:
    """Name a field's axes by its attributes, or return None if its shape does not fit them.

    Rank alone is ambiguous. An axis that does not vary is absent or of length 1.
    """
    flags = field.attributes
    leading = [dim for dim, flag in ((SAMPLE, "sample_varying"), (STORED_TIME, "time_varying")) if flags.get(flag)]
    varying = np.broadcast_to(flags.get("dim_varying", True), len(space) or 1)[: len(space)]
    kept = [dim for dim, varies in zip(space, varying, strict=True) if varies]
    square = (len(space), len(space))
    if len(components) == 2 and field.shape[-1:] == (len(space) ** 2,) and field.shape[-2:] != square:
        # The specification has a tensor's entries on one axis, and the published files on two.
        field = with_last_axes(
            field, len(field.shape) - 1, square, lambda flat: flat.reshape(*flat.shape[:-1], *square)
        )
    if len(field.shape) == len(leading) + len(space) + len(components):
        leading_index = [slice(None)] * len(leading)
        space_index = [slice(None) if varies else 0 for varies in varying]
        field = field[(*leading_index, *space_index)]
    field = field.squeezed(len(leading) + len(kept) + len(components))
    dims = (*leading, *kept, *components)
    return field.named(*dims) if len(dims) == len(field.shape) else None


def _periodic_dims(contents: Contents) -> list[str]:
    return [
        dim
        for key, kind in contents.attributes.items()
        if key.endswith("/bc_type") and str(kind).lower() == "periodic"
        for dim in _words(contents.attributes.get(key.replace("/bc_type", "/associated_dims"), []))
    ]

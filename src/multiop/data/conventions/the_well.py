"""The Well (Ohana et al., 2024): fields grouped by tensor order, each saying which axes it has."""

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.conventions.trajectories import STORED_TIME, first_and_later, time_axes
from multiop.data.description import SAMPLE
from multiop.data.roles import Roles
from multiop.data.values import as_text

COMPONENTS = {"scalars": (), "t0_fields": (), "t1_fields": ("component",), "t2_fields": ("row", "column")}


def _words(value: object) -> list[str]:
    return as_text(np.atleast_1d(np.asarray(value))).tolist()


def recognise(contents: Contents) -> Contents | None:
    if "dimensions/spatial_dims" not in contents.attributes or "dimensions/time" not in contents.arrays:
        return None
    space = _words(contents.attributes["dimensions/spatial_dims"])

    def axis(name: str) -> Array:
        stored = contents[f"dimensions/{name}"]
        return stored[(0,) * (len(stored.shape) - 1)].named(name)

    arrays = {name: axis(name) for name in space} | time_axes(axis("time"))
    params: list[str] = []
    inputs, outputs = [], []
    for path, stored in contents.arrays.items():
        group, _, name = path.partition("/")
        if group not in COMPONENTS:
            continue
        field = _named(stored, [] if group == "scalars" else space, COMPONENTS[group])
        if field is None:
            continue
        if STORED_TIME in (field.dims or ()):
            if group != "scalars" and SAMPLE in (field.dims or ()):
                arrays[f"initial_{name}"], arrays[f"later_{name}"] = first_and_later(field)
                inputs.append(f"initial_{name}")
                outputs.append(f"later_{name}")
        else:
            (params if group == "scalars" else inputs).append(name)
        arrays.setdefault(name, field)
    for name in _words(contents.attributes.get("simulation_parameters", [])):
        if name not in arrays and name in contents.attributes:
            arrays[name] = Array.of(np.asarray(contents.attributes[name]).reshape(()), ())
            params.append(name)
    periodic = [
        dim
        for key, kind in contents.attributes.items()
        if key.endswith("/bc_type") and str(kind).lower() == "periodic"
        for dim in _words(contents.attributes.get(key.replace("/bc_type", "/associated_dims"), []))
        if dim in space
    ]
    roles = Roles.given(inputs=inputs, params=params, outputs=outputs, periodic=periodic)
    return contents.adding(arrays, roles=roles, convention="The Well")


def _named(field: Array, space: list[str], components: tuple[str, ...]) -> Array | None:
    """Rank alone is ambiguous, so the attributes decide. An axis that does not vary is absent or of length 1."""
    flags = field.attributes
    leading = [SAMPLE] * bool(flags.get("sample_varying")) + [STORED_TIME] * bool(flags.get("time_varying"))
    varying = np.broadcast_to(flags.get("dim_varying", True), len(space) or 1)[: len(space)]
    kept = [dim for dim, varies in zip(space, varying, strict=True) if varies]
    if len(field.shape) == len(leading) + len(space) + len(components):
        field = field[(*[slice(None)] * len(leading), *(slice(None) if varies else 0 for varies in varying))]
    field = field.squeezed(len(leading) + len(kept) + len(components))
    dims = (*leading, *kept, *components)
    return field.named(*dims) if len(dims) == len(field.shape) else None

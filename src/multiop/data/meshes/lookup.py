"""Finding a variable in a mesh by the name that a user gives it."""

import re
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from multiop.data.meshes.mesh import Mesh, MeshField

INITIAL = "[0]"
"""What follows the name of an input that is a field's first time, such as an initial condition."""
COMPONENT = re.compile(r"(.+?)[_:]?([xyzXYZ])")


def field_of(mesh: Mesh, name: str) -> MeshField | None:
    """Find a field, a component such as `U_x`, or a field of the body on one boundary such as `wall/T`."""
    if name in mesh.fields:
        return mesh.fields[name]
    for boundary in mesh.boundaries:
        whole = mesh.fields.get(name.removeprefix(f"{boundary}/"))
        if whole is not None and whole.location == "points" and whole.boundary is None:
            points = KDTree(mesh.grid.points).query(mesh.boundaries[boundary].points)[1]
            return replace(whole, values=whole.values[:, points], boundary=boundary)
    if (match := COMPONENT.fullmatch(name)) and (vector := field_of(mesh, match[1])):
        axis = "xyz".index(match[2].lower())
        if max(1, axis) < vector.values.shape[2] <= 3:
            return replace(vector, values=vector.values[..., axis : axis + 1])
    return None


def stored_names(name: str) -> set[str]:
    """List the fields that `field_of` may need for a name."""
    names = {name, *(name[slash.end() :] for slash in re.finditer("/", name))}
    return names | {match[1] for match in map(COMPONENT.fullmatch, names) if match}


def numbers_of(mesh: Mesh) -> dict[str, np.ndarray]:
    """Return the numbers and labels that the mesh has once, which VTK calls field data."""
    return {name: np.ravel(np.array(mesh.grid.field_data[name])) for name in mesh.grid.field_data}


def times_present(field: MeshField) -> np.ndarray:
    """Mark the times at which the solver wrote the field."""
    return ~np.isnan(field.values).all(axis=(1, 2))

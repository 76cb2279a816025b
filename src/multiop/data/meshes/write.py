"""Writing fields on a mesh for ParaView."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from multiop.atomic import replacing
from multiop.data.meshes.files.library import raising_logged_errors, require_pyvista
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.errors import MultiopError

if TYPE_CHECKING:
    import pyvista

SUFFIXES = (".vtu", ".pvd")
Numbers = Mapping[str, np.ndarray]


def to_pyvista(
    mesh: Mesh, fields: Mapping[str, MeshField], *, time: int = -1, numbers: Numbers | None = None
) -> "pyvista.UnstructuredGrid | pyvista.MultiBlock":
    """Return the mesh in its own order, with these fields in place of its own.

    If some fields are on boundaries, the result is a MultiBlock of the body, as `mesh`, and of those boundaries.

    Args:
        mesh: The mesh, which is not changed.
        fields: The fields by name.
        time: The index of the time to take, where the fields have several.
        numbers: Values of the whole run, such as a drag, which become field data.
    """
    grids = {part: _grid(mesh, part, own, time, numbers) for part, own in _by_part(fields).items()}
    if len(grids) == 1:
        return grids[None]
    blocks = require_pyvista().MultiBlock()
    for part, grid in grids.items():
        blocks.append(grid, "mesh" if part is None else part)
    return blocks


def write_mesh(
    mesh: Mesh,
    fields: Mapping[str, MeshField],
    times: Sequence[float],
    path: str | os.PathLike[str],
    *,
    numbers: Numbers | None = None,
) -> list[Path]:
    """Write the mesh with these fields, and return the files to open: the body's, and then each boundary's.

    With several times, `run.vtu` becomes the series `run.pvd`, whose files are in the folder `run`. The fields of a
    boundary `wall` go to `run_wall.vtu` or `run_wall.pvd`. `numbers` are values of the whole run, such as a drag.
    """
    path = Path(path)
    check_mesh_output(path)
    for name, field in fields.items():
        if len(field.values) not in (1, len(times)):
            raise MultiopError(f"'{name}' has {len(field.values)} times, but {len(times)} are to be written.")
    is_series = len(times) > 1 or path.suffix.lower() == ".pvd"
    written: list[Path] = []
    for part, own in _by_part(fields).items():
        target = path.with_suffix(".pvd") if is_series else path
        if part is not None:
            target = target.with_stem(f"{path.stem}_{re.sub(r'[^a-zA-Z0-9.-]+', '_', part)}")
        while target in written:
            target = target.with_stem(f"{target.stem}_")
        if is_series:
            steps = [float(time) for time in times] or [0.0]
            pieces = [Path(target.stem, f"{target.stem}_{index:04}.vtu") for index in range(len(steps))]
            for index, piece in enumerate(pieces):
                _save(_grid(mesh, part, own, index, numbers), target.parent / piece)
            _save_series(steps, pieces, target)
        else:
            _save(_grid(mesh, part, own, 0, numbers), target)
        written.append(target)
    return written


def check_mesh_output(path: Path) -> None:
    """Refuse a name that `write_mesh` cannot write, before any work is spent on it."""
    if path.suffix.lower() not in SUFFIXES:
        raise MultiopError(f"Cannot write '{path}': fields on a mesh are written as .vtu, or as a .pvd series.")


def _by_part(fields: Mapping[str, MeshField]) -> dict[str | None, dict[str, MeshField]]:
    """Group the fields by their boundary, whose name they then need not carry."""
    parts: dict[str | None, dict[str, MeshField]] = {None: {}}
    for name, field in fields.items():
        short = name if field.boundary is None else name.removeprefix(f"{field.boundary}/")
        parts.setdefault(field.boundary, {})[short] = replace(field, values=np.asarray(field.values))
    return parts


def _grid(
    mesh: Mesh, part: str | None, fields: Mapping[str, MeshField], time: int, numbers: Numbers | None
) -> "pyvista.UnstructuredGrid":
    from multiop.data.meshes.files.series import bare

    if part is not None and part not in mesh.boundaries:
        raise MultiopError(f"The mesh '{mesh.name}' has no boundary '{part}'.")
    grid = bare(mesh.grid if part is None else mesh.boundaries[part]).copy()
    for name, field in fields.items():
        values = field.values[time if len(field.values) > 1 else 0]
        data, count = (grid.point_data, grid.n_points) if field.location == "points" else (grid.cell_data, grid.n_cells)
        if len(values) != count:
            raise MultiopError(
                f"'{name}' has {len(values):,} values, but '{mesh.name}' has {count:,} {field.location}."
            )
        data[name] = np.array(values[:, 0] if values.shape[1] == 1 else values)
    for name, values in (numbers or {}).items():
        grid.field_data[name] = np.ravel(values)
    return grid


def _save(grid: "pyvista.UnstructuredGrid", path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MultiopError(f"Cannot make the folder '{path.parent}': {error.strerror}. Choose another path.") from error
    with replacing(path) as scratch:
        try:
            with raising_logged_errors():
                grid.save(scratch)
        except RuntimeError as error:
            raise OSError(str(error).replace(str(scratch), str(path))) from error


def _save_series(times: list[float], pieces: list[Path], path: Path) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for time, piece in zip(times, pieces, strict=True):
        ElementTree.SubElement(collection, "DataSet", timestep=repr(time), part="0", file=piece.as_posix())
    ElementTree.indent(root)
    with replacing(path) as scratch:
        ElementTree.ElementTree(root).write(scratch, encoding="utf-8", xml_declaration=True)

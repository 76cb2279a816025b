"""Opening a solver's file, a case folder or a PyVista dataset as a `Mesh`.

`paths` tells the formats apart without VTK. Each reader returns a `Series` of `Snapshot`s, which `series` stacks in
time. The readers import PyVista, so they are themselves imported only when a mesh is opened.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from multiop.data.formats import check_readable
from multiop.data.formats.failures import explaining_failures
from multiop.data.meshes.datasets import is_dataset
from multiop.data.meshes.files.library import quietly, require_pyvista
from multiop.data.meshes.files.paths import OPENFOAM, MeshFormat, mesh_format, name_of, runs_in
from multiop.data.meshes.mesh import Mesh
from multiop.errors import MultiopError

__all__ = ["Times", "as_mesh", "open_mesh", "times_of"]

Times = Literal["all", "first", "last"]
SLICES = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}


def open_mesh(path: str | os.PathLike[str], *, times: Times = "all", fields: Collection[str] | None = None) -> Mesh:
    """Read a mesh file or a case folder.

    Args:
        path: The file, the OpenFOAM case, or a folder that holds one run.
        times: Which of the stored times to read.
        fields: The fields to keep, by default all. Leaving some out saves memory where there are many times.
    """
    require_pyvista()
    from multiop.data.meshes.files.series import stack

    path = Path(path)
    file, kind = _locate(path)
    with explaining_failures(file, kind.name), quietly(below_python=kind.prints):
        return stack(_series(file, kind.reader), name_of(path), f"'{path}'", SLICES[times], fields)


def times_of(path: Path) -> tuple[float, ...]:
    """List the times that a file holds, without reading their fields."""
    require_pyvista()
    file, kind = _locate(path)
    with explaining_failures(file, kind.name), quietly(below_python=kind.prints):
        return _series(file, kind.reader).times


def as_mesh(source: Any, name: str = "mesh", *, times: Times = "all", fields: Collection[str] | None = None) -> Mesh:
    """Return a path, a PyVista dataset or a MultiBlock as a `Mesh`, without changing it.

    `name` is for a dataset, since the others have their own. `times` and `fields` are those of `open_mesh`.
    """
    if isinstance(source, str | os.PathLike):
        return open_mesh(source, times=times, fields=fields)
    if isinstance(source, Mesh):
        chosen = SLICES[times]
        kept = {key: replace(field, values=field.values[chosen]) for key, field in source.fields.items()}
        return source if times == "all" else replace(source, fields=kept, times=source.times[chosen])
    if not is_dataset(source):
        raise MultiopError(f"Expected the path of a mesh or a PyVista dataset, but got {type(source).__name__}.")
    require_pyvista()
    from multiop.data.meshes.files.blocks import leaves, snapshot_of
    from multiop.data.meshes.files.series import Series, stack

    with quietly():
        return stack(Series((), lambda _: snapshot_of(leaves(source))), name, f"'{name}'", SLICES[times], fields)


def _locate(path: Path) -> tuple[Path, MeshFormat]:
    kind = mesh_format(path)
    if kind is None and path.is_dir():
        runs = runs_in(path)
        if len(runs) != 1:
            holds = f"{len(runs):,} runs, where one is expected" if runs else "no mesh file, and is no OpenFOAM case"
            raise MultiopError(f"The folder '{path}' holds {holds}.")
        return _locate(runs[0])
    if kind is not OPENFOAM:
        check_readable(path)
    if kind is None:
        raise MultiopError(f"'{path}' is in no format of meshes that can be read. Save it from ParaView as .vtu.")
    return path, kind


def _series(path: Path, reader: str) -> Any:
    module, function = reader.split(".")
    return getattr(import_module(f"{__name__}.{module}"), function)(path)

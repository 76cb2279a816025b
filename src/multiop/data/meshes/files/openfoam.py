"""OpenFOAM cases, whole or decomposed. Nothing is written into the case."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from scipy.spatial import KDTree

from multiop.data.meshes.files.blocks import leaves, snapshot_of, welded
from multiop.data.meshes.files.library import first_error, quietly
from multiop.data.meshes.files.series import Series, Snapshot, bare
from multiop.data.meshes.files.vtk_formats import new_reader, output_at, stated_times
from multiop.errors import MultiopError

TIME = re.compile(r"-?\d+\.?\d*(e[+-]?\d+)?")
DECOMPOSED = 0


def read(path: Path) -> Series:
    """Read a case from its folder or its `.foam` file. The processors' folders are used if they have later times."""
    if not path.exists():
        raise MultiopError(f"The case '{path}' does not exist. Check the name and the folder.")
    case = path if path.is_dir() else path.parent
    if any(_last_time(folder) > max(0, _last_time(case)) for folder in case.glob("processors*")):
        raise MultiopError(f"'{case}' is decomposed in the collated format, which cannot be read. Run reconstructPar.")
    first = case / "processor0"
    if _has_mesh(first) and (_last_time(first) > _last_time(case) or not _has_mesh(case)):
        return _decomposed(case)
    if not _has_mesh(case):
        raise MultiopError(f"The case '{case}' has no mesh in constant/polyMesh. Run its mesher, such as blockMesh.")
    return _series(case, new_reader("vtkIOGeometry.vtkOpenFOAMReader"))


def _has_mesh(case: Path) -> bool:
    return any(any(case.glob(f"{folder}/polyMesh/faces*")) for folder in ("*", "constant/*"))


def _last_time(case: Path) -> float:
    return max((float(child.name) for child in case.iterdir() if TIME.fullmatch(child.name)), default=-np.inf)


def _series(case: Path, reader: Any) -> Series:
    # The reader takes only the folder from this name, so the file need not exist.
    reader.SetFileName(str(case.absolute() / "case.foam"))
    reader.SetCreateCellToPoint(False)
    reader.SetSkipZeroTime(False)
    reader.UpdateInformation()
    reader.EnableAllPatchArrays()
    reader.DisableAllLagrangianArrays()
    times = stated_times(reader)

    def read_time(index: int) -> Snapshot:
        # A field that VTK cannot parse, such as one with #codeStream, is merely missing. The mesh is still of use.
        with quietly() as window:
            blocks = list(leaves(output_at(reader, times, index)))
        if not any(name == "internalMesh" and data.GetNumberOfCells() for name, data in blocks):
            cause = (first_error(window) or "it has no cells").replace(str(case.absolute()), "…")
            raise MultiopError(f"The mesh of the case '{case}' cannot be read ({cause}). Check it with checkMesh.")
        return snapshot_of(blocks)

    return Series(times, read_time)


def _decomposed(case: Path) -> Series:
    reader = new_reader("vtkIOParallel.vtkPOpenFOAMReader")
    reader.SetCaseType(DECOMPOSED)
    pieces = _series(case, reader)
    whole = _series(case, new_reader("vtkIOGeometry.vtkOpenFOAMReader")).read(0) if _has_mesh(case) else None

    def read_time(index: int) -> Snapshot:
        snapshot = pieces.read(index)
        originals = {} if whole is None else whole.boundaries
        body = _reconstructed(snapshot.body, None if whole is None else whole.body)
        return Snapshot(
            body, {key: _reconstructed(part, originals.get(key)) for key, part in snapshot.boundaries.items()}
        )

    return Series(pieces.times, read_time)


def _reconstructed(pieces: pv.UnstructuredGrid, whole: pv.UnstructuredGrid | None) -> pv.UnstructuredGrid:
    """Put the processors' fields on the undivided mesh, in its order, if the case still has that mesh."""
    if whole is not None and whole.n_cells == pieces.n_cells:
        distances, cells = KDTree(pieces.cell_centers().points).query(whole.cell_centers().points)
        if distances.max() <= 1e-5 * whole.length and len(np.unique(cells)) == len(cells):
            grid = bare(whole)
            for name, values in pieces.cell_data.items():
                grid.cell_data.set_array(values[cells], name)
            if pieces.point_data:
                points = KDTree(pieces.points).query(whole.points)[1]
                for name, values in pieces.point_data.items():
                    grid.point_data.set_array(values[points], name)
            return grid
    return welded(pieces)

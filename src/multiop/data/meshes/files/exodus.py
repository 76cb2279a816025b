"""Exodus II, with its side sets as boundaries and its global variables as numbers of the run."""

from pathlib import Path

import numpy as np
import pyvista as pv

from multiop.data.formats import open_file
from multiop.data.meshes.files.blocks import as_boundary, join, leaves, unstructured
from multiop.data.meshes.files.library import raising_logged_errors
from multiop.data.meshes.files.series import Series, Snapshot
from multiop.data.meshes.files.vtk_formats import new_reader, stated_times
from multiop.errors import MultiopError

ELEMENT_BLOCKS, SIDE_SETS = 0, 4


def read(path: Path) -> Series:
    """Read the undeformed mesh, with all its blocks of elements as the body."""
    _check_layout(path)
    reader = new_reader("vtkIOExodus.vtkExodusIIReader")
    reader.SetFileName(str(path))
    reader.SetApplyDisplacements(False)
    reader.SetGenerateObjectIdCellArray(False)
    # Blocks are joined by their nodes' numbers, so that parts in contact stay apart.
    reader.SetGenerateGlobalNodeIdArray(True)
    reader.SetGenerateImplicitNodeIdArray(True)
    with raising_logged_errors():
        reader.UpdateInformation()
    for kind in (reader.NODAL, reader.ELEM_BLOCK, reader.SIDE_SET, reader.GLOBAL):
        for index in range(reader.GetNumberOfObjectArrays(kind)):
            reader.SetObjectArrayStatus(kind, index, 1)
    for index in range(reader.GetNumberOfObjects(reader.SIDE_SET)):
        reader.SetObjectStatus(reader.SIDE_SET, index, 1)
    numbers = [reader.GetGlobalResultArrayName(index) for index in range(reader.GetNumberOfGlobalResultArrays())]

    def read_time(index: int) -> Snapshot:
        reader.SetTimeStep(index)
        with raising_logged_errors():
            reader.Update()
        output = reader.GetOutputDataObject(0)
        blocks = [unstructured(data) for _, data in leaves(output.GetBlock(ELEMENT_BLOCKS)) if data.GetNumberOfCells()]
        body = _in_file_order(join(blocks)) if blocks else pv.UnstructuredGrid()
        histories = {name: np.array(body.field_data[name]) for name in numbers if name in body.field_data}
        body.GetFieldData().Initialize()
        for name, history in histories.items():
            body.field_data[name.rstrip("_")] = np.ravel(history[min(index, len(history) - 1)])
        sides = {name: unstructured(data) for name, data in leaves(output.GetBlock(SIDE_SETS))}
        boundaries = {name: as_boundary(side, body) for name, side in sides.items() if side.n_cells}
        return Snapshot(_with_plain_names(body), boundaries)

    return Series(stated_times(reader), read_time)


def _check_layout(path: Path) -> None:
    """VTK would give zeros for the fields of a file that mixes the two layouts of Exodus."""
    contents = open_file(path)
    if "vals_nod_var1" in contents.arrays and "coord" in contents.arrays:
        raise MultiopError(
            f"'{path}' stores its nodes in the old layout of Exodus and its fields in the new one, as meshio does. "
            "VTK cannot read that. Write it as a .vtu instead."
        )


def _in_file_order(grid: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """VTK numbers the nodes as the elements meet them. Polyhedra stay that way, since their faces are stored apart."""
    if pv.CellType.POLYHEDRON in grid.celltypes:
        return grid
    order = np.argsort(grid.point_data["ImplicitNodeId"])
    cells = pv.CellArray.from_arrays(grid.cell_offsets, np.argsort(order)[grid.cell_connectivity], deep=True)
    ordered = pv.UnstructuredGrid(cells.cells, np.array(grid.celltypes), np.array(grid.points[order]))
    ordered.GetCellData().ShallowCopy(grid.GetCellData())
    ordered.GetFieldData().ShallowCopy(grid.GetFieldData())
    for name, values in grid.point_data.items():
        ordered.point_data.set_array(np.array(values[order]), name)
    return ordered


def _with_plain_names(grid: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """VTK gathers `disp_x` and `disp_y` as `disp_`."""
    for data in (grid.point_data, grid.cell_data):
        for name in list(data):
            if name.endswith("_") and name.rstrip("_") not in ("", *data):
                data.set_array(np.array(data.pop(name)), name.rstrip("_"))
    return grid

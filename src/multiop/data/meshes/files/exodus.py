"""Exodus II, with its side sets as boundaries and its global variables as numbers of the run."""

from pathlib import Path

import numpy as np
import pyvista as pv

from multiop.data.meshes.files.blocks import as_boundary, join, leaves, unstructured
from multiop.data.meshes.files.library import raising_logged_errors
from multiop.data.meshes.files.series import Series, Snapshot
from multiop.data.meshes.files.vtk_formats import new_reader, stated_times

ELEMENT_BLOCKS, SIDE_SETS = 0, 4


def read(path: Path) -> Series:
    """Read the undeformed mesh, with all its blocks of elements as the body."""
    reader = new_reader("vtkIOExodus.vtkExodusIIReader")
    reader.SetFileName(str(path))
    reader.SetApplyDisplacements(False)
    reader.SetGenerateObjectIdCellArray(False)
    # Every block then has all the nodes in the file's order, and blocks are joined by their nodes' numbers.
    reader.SetSqueezePoints(False)
    reader.SetGenerateGlobalNodeIdArray(True)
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
        body = join(blocks) if blocks else pv.UnstructuredGrid()
        histories = {name: np.array(body.field_data[name]) for name in numbers if name in body.field_data}
        body.GetFieldData().Initialize()
        for name, history in histories.items():
            body.field_data[name.rstrip("_")] = np.ravel(history[min(index, len(history) - 1)])
        sides = {name: unstructured(data) for name, data in leaves(output.GetBlock(SIDE_SETS))}
        boundaries = {name: as_boundary(side, body) for name, side in sides.items() if side.n_cells}
        return Snapshot(_with_plain_names(body), boundaries)

    return Series(stated_times(reader), read_time)


def _with_plain_names(grid: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """VTK gathers `disp_x` and `disp_y` as `disp_`."""
    for data in (grid.point_data, grid.cell_data):
        for name in list(data):
            if name.endswith("_") and name.rstrip("_") not in ("", *data):
                data.set_array(np.array(data.pop(name)), name.rstrip("_"))
    return grid

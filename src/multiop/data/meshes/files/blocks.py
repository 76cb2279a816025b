"""Joining the blocks and pieces of a dataset into one body, with the blocks of lower dimension as its boundaries."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.vtkCommonDataModel import vtkCellTypeUtilities, vtkCompositeDataSet
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from multiop.data.meshes.files.series import Snapshot

Leaf = tuple[str, Any]
"""A block's name, which may be empty, and its dataset."""


def leaves(data: Any, name: str = "") -> Iterator[Leaf]:
    """Yield the datasets of any of VTK's trees. One without a name has that of the block that holds it."""
    if data is None:
        return
    if data.IsA("vtkDataSet"):
        yield name, data
    elif data.IsA("vtkPartitionedDataSet"):
        for index in range(data.GetNumberOfPartitions()):
            yield from leaves(data.GetPartition(index), name)
    elif data.IsA("vtkMultiBlockDataSet") or data.IsA("vtkPartitionedDataSetCollection"):
        is_blocks = data.IsA("vtkMultiBlockDataSet")
        for index in range(data.GetNumberOfBlocks() if is_blocks else data.GetNumberOfPartitionedDataSets()):
            own = data.GetMetaData(index).Get(vtkCompositeDataSet.NAME()) if data.HasMetaData(index) else None
            child = data.GetBlock(index) if is_blocks else data.GetPartitionedDataSet(index)
            yield from leaves(child, (own or name).strip())


def snapshot_of(blocks: Iterable[Leaf]) -> Snapshot:
    """Join the blocks of the highest dimension, and name the others as boundaries."""
    grids = [(name, unstructured(data)) for name, data in blocks if data.GetNumberOfPoints()]
    if len(grids) < 2:
        return Snapshot(grids[0][1] if grids else pv.UnstructuredGrid())
    dimensions = [dimension_of(grid) for _, grid in grids]
    top = max(dimensions)
    body = join([grid for (_, grid), dimension in zip(grids, dimensions, strict=True) if dimension == top])
    parts: dict[str, list[pv.UnstructuredGrid]] = {}
    for (name, grid), dimension in zip(grids, dimensions, strict=True):
        if dimension == top - 1:
            parts.setdefault(name or "boundary", []).append(grid)
    return Snapshot(body, {name: as_boundary(join(pieces), body) for name, pieces in parts.items()})


def unstructured(data: Any) -> pv.UnstructuredGrid:
    """Return any dataset as a grid that may be changed, without the copies of cells that parallel pieces share."""
    if data.IsA("vtkUnstructuredGrid"):
        grid = pv.UnstructuredGrid()
        grid.ShallowCopy(data)
    else:
        grid = pv.wrap(data, validate=False).cast_to_unstructured_grid()
        grid.GetFieldData().ShallowCopy(data.GetFieldData())
    if grid.HasAnyGhostCells():
        grid = grid.copy()
        grid.RemoveGhostCells()
        grid.GetCellData().RemoveArray("vtkGhostType")
        grid.GetPointData().RemoveArray("vtkGhostType")
    return grid


def dimension_of(grid: pv.UnstructuredGrid) -> int:
    """Return the highest dimension among the cells."""
    kinds = np.unique(grid.celltypes).tolist() if grid.n_cells else []
    return max(map(vtkCellTypeUtilities.GetDimension, kinds), default=0)


def join(grids: Sequence[pv.UnstructuredGrid]) -> pv.UnstructuredGrid:
    """Put the cells end to end. A field that some blocks lack is NaN on those."""
    if len(grids) == 1:
        return grids[0]
    _fill_missing([grid.point_data for grid in grids], [grid.n_points for grid in grids])
    _fill_missing([grid.cell_data for grid in grids], [grid.n_cells for grid in grids])
    return welded(*grids)


def welded(*grids: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """Merge the points that pieces share, by their global numbers or else by position, so that no seam is left."""
    append = vtkAppendFilter()
    append.MergePointsOn()
    for grid in grids:
        append.AddInputData(grid)
    append.Update()
    whole = unstructured(append.GetOutput())
    whole.GetFieldData().ShallowCopy(grids[0].GetFieldData())
    return whole


def as_boundary(part: pv.UnstructuredGrid, body: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """Drop what a boundary only repeats of the body: the points that it does not use, and the fields at points."""
    for name in set(part.point_data) & set(body.point_data):
        part.GetPointData().RemoveArray(name)
    uses_all = len(np.unique(part.cell_connectivity)) == part.n_points
    return part if uses_all or not part.n_cells else cells_of(part, np.arange(part.n_cells))


def cells_of(grid: pv.UnstructuredGrid, cells: np.ndarray) -> pv.UnstructuredGrid:
    """Return these cells, with only their own points."""
    if len(cells) < grid.n_cells:
        return grid.extract_cells(cells)
    # Asked for every cell, VTK would pass the points through as they are.
    return grid.remove_unused_points()


def _fill_missing(arrays: list[Any], counts: list[int]) -> None:
    examples = {name: own[name] for own in arrays for name in own}
    for name, example in examples.items():
        if example.dtype.kind == "f":
            for own, count in zip(arrays, counts, strict=True):
                if name not in own and count:
                    own.set_array(np.full((count, *example.shape[1:]), np.nan, example.dtype), name)

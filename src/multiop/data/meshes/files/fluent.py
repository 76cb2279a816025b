"""Fluent's case files, with the values of the data file of the same name."""

from pathlib import Path

from multiop.data.formats import check_readable
from multiop.data.meshes.files.series import Series
from multiop.data.meshes.files.vtk_formats import new_reader, series_of


def read_hdf(path: Path) -> Series:
    """Read a `.cas.h5` and its `.dat.h5`, given either."""
    case = path.with_name(path.name[: -len(".cas.h5")] + ".cas.h5")
    check_readable(case)
    reader = new_reader("vtkIOFLUENTCFF.vtkFLUENTCFFReader")
    reader.SetFileName(str(case))
    return series_of(reader, reader.EnableAllCellArrays)


def read_legacy(path: Path) -> Series:
    """Read the zones of cells in a `.cas` and its `.dat`, or in a `.msh`."""
    reader = new_reader("vtkIOGeometry.vtkFLUENTReader")
    reader.SetFileName(str(path))

    def select_cells() -> None:
        reader.EnableAllCellArrays()
        # For a zone of faces, VTK gives the cells behind them once more.
        selection = reader.GetZoneSectionSelection()
        zones = [selection.GetArrayName(index) for index in range(selection.GetNumberOfArrays())]
        of_faces = [zone for zone in zones if not zone.endswith((":fluid", ":solid"))]
        for zone in of_faces if len(of_faces) < len(zones) else ():
            selection.DisableArray(zone)

    return series_of(reader, select_cells)

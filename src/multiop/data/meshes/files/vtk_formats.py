"""VTK's own formats, and those that one of its readers takes with little help: CGNS, XDMF and EnSight."""

import json
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from multiop.data.formats import check_readable
from multiop.data.meshes.files.blocks import Leaf, leaves, snapshot_of, unstructured, welded
from multiop.data.meshes.files.library import raising_logged_errors
from multiop.data.meshes.files.series import Series, Snapshot
from multiop.errors import MultiopError

XML_KINDS = {"vtu": "UnstructuredGrid", "vtp": "PolyData", "vts": "StructuredGrid", "vtr": "RectilinearGrid"}
XML_KINDS["vti"] = "ImageData"
READERS = {
    **{f".{suffix}": f"vtkIOXML.vtkXML{kind}Reader" for suffix, kind in XML_KINDS.items()},
    **{f".p{suffix}": f"vtkIOXML.vtkXMLP{kind}Reader" for suffix, kind in XML_KINDS.items()},
    ".vtk": "vtkIOLegacy.vtkDataSetReader",
    ".stl": "vtkIOGeometry.vtkSTLReader",
    ".obj": "vtkIOGeometry.vtkOBJReader",
    ".ply": "vtkIOPLY.vtkPLYReader",
}
MULTIBLOCK = (".vtm", ".vtmb")
LEGACY_ATTRIBUTES = ("Scalars", "Vectors", "Normals", "Tensors", "Fields")


def new_reader(name: str) -> Any:
    """Make a reader, given as `module.class` within vtkmodules."""
    module, kind = name.split(".")
    return getattr(import_module(f"vtkmodules.{module}"), kind)()


def stated_times(reader: Any) -> tuple[float, ...]:
    """Return the times that a reader offers."""
    return tuple(reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or ())


def output_at(reader: Any, times: tuple[float, ...], index: int) -> Any:
    """Run a reader for one of its times."""
    if times:
        reader.UpdateTimeStep(times[index])
    else:
        reader.Update()
    return reader.GetOutputDataObject(0)


def series_of(reader: Any, prepare: Callable[[], None] | None = None) -> Series:
    """Wrap a reader that has its file. `prepare` may choose among the arrays, once the reader has listed them."""
    with raising_logged_errors():
        reader.UpdateInformation()
        if prepare is not None:
            prepare()
            reader.UpdateInformation()
    times = stated_times(reader)

    def read_time(index: int) -> Snapshot:
        with raising_logged_errors():
            output = output_at(reader, times, index)
        return snapshot_of(leaves(output))

    return Series(times, read_time)


def read(path: Path) -> Series:
    """Read a file of one time, which may list its blocks or pieces in other files."""
    return Series((), lambda _: snapshot_of(_blocks(path, "")))


def read_pvd(path: Path) -> Series:
    """Read ParaView's list of the files for each time."""
    entries = ElementTree.parse(path).iter("DataSet")
    return _listed(path, [(float(e.get("timestep") or 0), e.attrib["file"], e.get("name", "")) for e in entries])


def read_json_series(path: Path) -> Series:
    """Read a `.series` file, as foamToVTK writes."""
    return _listed(
        path, [(float(entry["time"]), entry["name"], "") for entry in json.loads(path.read_bytes())["files"]]
    )


def read_hdf(path: Path) -> Series:
    """Read VTKHDF."""
    reader = new_reader("vtkIOHDF.vtkHDFReader")
    reader.SetFileName(str(path))
    return series_of(reader)


def read_cgns(path: Path) -> Series:
    """Read every base and zone of a CGNS file, with its boundary conditions as boundaries."""
    reader = new_reader("vtkIOCGNSReader.vtkCGNSReader")
    reader.SetFileName(str(path))
    reader.SetLoadBndPatch(True)

    def prepare() -> None:
        reader.EnableAllBases()
        reader.EnableAllFamilies()
        reader.EnableAllPointArrays()
        reader.EnableAllCellArrays()

    return series_of(reader, prepare)


def read_xdmf(path: Path) -> Series:
    """Read XDMF, after checking that it is whole: the reader does not survive a missing file of values."""
    items = ElementTree.parse(path).iter("DataItem")
    for name in {re.sub(r":[^:]*$", "", (item.text or "").strip()) for item in items if item.get("Format") == "HDF"}:
        _listed_file(path, name)
    reader = new_reader("vtkIOXdmf2.vtkXdmfReader")
    reader.SetFileName(str(path.absolute()))
    return series_of(reader)


def read_ensight(path: Path) -> Series:
    """Read an EnSight case. Its parts of lower dimension are boundaries."""
    reader = new_reader("vtkIOEnSight.vtkGenericEnSightReader")
    reader.SetCaseFileName(str(path.absolute()))
    reader.ReadAllVariablesOn()
    return series_of(reader)


def _listed(path: Path, entries: list[tuple[float, str, str]]) -> Series:
    times = tuple(sorted({time for time, _, _ in entries}))

    def read_time(index: int) -> Snapshot:
        files = [(_listed_file(path, file), name) for time, file, name in entries if time == times[index]]
        return snapshot_of(leaf for file, name in files for leaf in _blocks(file, name))

    return Series(times, read_time)


def _listed_file(index: Path, name: str) -> Path:
    file = index.parent / name.replace("\\", "/")
    if not file.exists():
        raise MultiopError(f"'{index}' needs the file '{file}', which does not exist. Copy it too.")
    check_readable(file)
    return file


def _blocks(path: Path, name: str) -> Iterator[Leaf]:
    if path.suffix.lower() in MULTIBLOCK:
        # VTK's own reader gives up on nested pieces, and passes over a missing file.
        yield from _tree(path, ElementTree.parse(path).getroot(), name)
    else:
        yield name, _dataset(path)


def _tree(path: Path, element: ElementTree.Element, name: str) -> Iterator[Leaf]:
    name = element.get("name") or name
    if file := element.get("file"):
        yield name, _dataset(_listed_file(path, file))
    for child in element:
        yield from _tree(path, child, name)


def _dataset(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise MultiopError(f"'{path}' is listed as a part of a mesh, but is none of VTK's datasets. Save it as .vtu.")
    reader = new_reader(READERS[suffix])
    reader.SetFileName(str(path))
    if suffix == ".vtk":
        for attribute in LEGACY_ATTRIBUTES:
            getattr(reader, f"ReadAll{attribute}On")()
    with raising_logged_errors():
        reader.Update()
    data = reader.GetOutputDataObject(0)
    if data is None:
        raise RuntimeError("it holds no dataset")
    is_in_pieces = suffix.endswith(("vtu", "vtp")) and reader.GetNumberOfPieces() > 1
    return welded(unstructured(data)) if is_in_pieces else data

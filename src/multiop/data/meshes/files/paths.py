"""Which paths are meshes, which of a folder's files are its runs, and what those runs are called."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import h5py

from multiop.data.formats.folders import natural_order
from multiop.data.formats.hierarchical.zarr_stores import is_zarr_folder

HEAD_BYTES = 8192
DEEPEST_RUN = 3
DOUBLE_SUFFIXES = (".cas.h5", ".dat.h5", ".msh.h5")


class Rank(IntEnum):
    """Of the files that one run leaves, that of the highest rank stands for it."""

    GEOMETRY = 0
    DECK = 1
    EXPORT = 2
    RESULT = 3
    PIECES = 4
    BLOCKS = 5
    SERIES = 6


@dataclass(frozen=True)
class MeshFormat:
    """How the files of one format are recognised and read."""

    name: str
    reader: str
    """The module of this folder, and its function that takes a path and returns a `Series`."""
    rank: Rank = Rank.RESULT
    signature: bytes = b""
    """What the start of the file must match, where other kinds of file share the extension."""
    holds_arrays: bool = False
    """Whether the file can be read as plain arrays or as a table too."""
    prints: bool = False
    """Whether its library writes to standard error by itself."""


VTK = MeshFormat("VTK", "vtk_formats.read")
OPENFOAM = MeshFormat("OpenFOAM", "openfoam.read")
EXODUS = MeshFormat("Exodus", "exodus.read", signature=rb"CDF|\x89HDF", holds_arrays=True, prints=True)
VTKHDF = MeshFormat("VTKHDF", "vtk_formats.read_hdf", holds_arrays=True, prints=True)
FLUENT = MeshFormat("Fluent", "fluent.read_legacy", signature=rb"\s*\(\d", prints=True)
FLUENT_MESH = MeshFormat("Fluent", "fluent.read_legacy", Rank.DECK, rb"\s*\(\d", prints=True)
FLUENT_HDF = MeshFormat("Fluent", "fluent.read_hdf", holds_arrays=True, prints=True)
DECK = MeshFormat("CalculiX input", "deck.read", Rank.DECK, rb"(?ims).*^\s*\*(node|include|heading)\b")
TECPLOT = MeshFormat(
    "Tecplot",
    "tecplot.read",
    Rank.EXPORT,
    rb"(?ims).*^\s*ZONE\b.*\b(?:(?:E|ELEMENTS)\s*=\s*\d|J\s*=\s*(?:[2-9]|\d\d))",
    holds_arrays=True,
)
FORMATS: dict[str, tuple[MeshFormat, ...]] = {
    **dict.fromkeys((".vtu", ".vtp", ".vts", ".vtr", ".vti", ".vtk"), (VTK,)),
    **dict.fromkeys((".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti"), (MeshFormat("VTK", VTK.reader, Rank.PIECES),)),
    **dict.fromkeys((".vtm", ".vtmb"), (MeshFormat("VTK", VTK.reader, Rank.BLOCKS),)),
    ".pvd": (MeshFormat("ParaView series", "vtk_formats.read_pvd", Rank.SERIES),),
    ".series": (MeshFormat("ParaView series", "vtk_formats.read_json_series", Rank.SERIES, rb"\s*\{"),),
    ".vtkhdf": (VTKHDF,),
    ".foam": (OPENFOAM,),
    ".frd": (MeshFormat("CalculiX result", "frd.read"),),
    ".inp": (DECK,),
    **dict.fromkeys((".e", ".exo", ".ex2", ".exii", ".g", ".gen"), (EXODUS,)),
    ".cgns": (MeshFormat("CGNS", "vtk_formats.read_cgns", holds_arrays=True, prints=True),),
    **dict.fromkeys((".xdmf", ".xmf"), (MeshFormat("XDMF", "vtk_formats.read_xdmf", Rank.BLOCKS, prints=True),)),
    **dict.fromkeys(
        (".case", ".encas"), (MeshFormat("EnSight", "vtk_formats.read_ensight", Rank.BLOCKS, rb"(?ms).*^\s*FORMAT"),)
    ),
    ".cas": (FLUENT,),
    **dict.fromkeys((".cas.h5", ".dat.h5"), (FLUENT_HDF,)),
    ".msh": (MeshFormat("Gmsh", "gmsh.read", Rank.DECK, rb"\s*\$(MeshFormat|Comments)"), FLUENT_MESH, DECK),
    ".stl": (MeshFormat("STL", VTK.reader, Rank.GEOMETRY),),
    ".ply": (MeshFormat("PLY", VTK.reader, Rank.GEOMETRY, rb"ply"),),
    ".obj": (MeshFormat("OBJ", VTK.reader, Rank.GEOMETRY, rb"(?ms).*^v\s"),),
    **dict.fromkeys((".tec", ".dat", ".plt", ".tp"), (TECPLOT,)),
}
"""The formats that each extension, in lower case, may stand for."""


def mesh_format(path: Path) -> MeshFormat | None:
    """Return the format of a mesh file or a case folder, or None if it is neither."""
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        return OPENFOAM if _is_case(path) else None
    suffix = suffix_of(path)
    if suffix in (".hdf", ".h5", ".hdf5"):
        return VTKHDF if _is_vtkhdf(path) else None
    formats = FORMATS.get(suffix, ())
    if not any(kind.signature for kind in formats):
        return next(iter(formats), None)
    head = _head(path)
    if not head:
        # What a failed run left, or a slip in the name, is best explained by the reader of meshes.
        return None if formats[0] is TECPLOT else formats[0]
    return next((kind for kind in formats if re.match(kind.signature, head)), None)


def suffix_of(path: Path) -> str:
    """Return the extension in lower case, with both parts of Fluent's `.cas.h5`."""
    return next((suffix for suffix in DOUBLE_SUFFIXES if path.name.lower().endswith(suffix)), path.suffix.lower())


def name_of(path: Path) -> str:
    """Return the name of a file without its extension, or that of a folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - Path.resolve would follow a link to another name
    if path.is_dir():
        return path.name
    if suffix_of(path) == ".foam":
        return path.parent.name
    stem = path.name[: len(path.name) - len(suffix_of(path))]
    return Path(stem).stem if suffix_of(path) == ".series" else stem


def run_names(paths: Sequence[Path]) -> list[str]:
    """Name each run after its file or, where those are alike, after the parts of its path that differ."""
    names = [name_of(path) for path in paths]
    if len(set(names)) == len(names):
        return names
    parts = [[name, *reversed(path.absolute().parent.parts[1:])] for name, path in zip(names, paths, strict=True)]
    levels = range(max(map(len, parts)))
    differing = [level for level in levels if len({tuple(own[level : level + 1]) for own in parts}) > 1]
    for count in range(1, len(differing) + 1):
        names = ["_".join(own[level] for level in differing[:count][::-1] if level < len(own)) for own in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{name}_{number}" for number, name in enumerate(names)]


def runs_in(folder: Path, depth: int = DEEPEST_RUN) -> list[Path]:
    """List the runs in or below a folder, in natural order. A file or a case is its own only run."""
    if not os.path.isdir(folder) or _is_case(folder):  # noqa: PTH112
        return [folder]
    if is_zarr_folder(folder) or not os.access(folder, os.R_OK | os.X_OK):
        return []
    children = sorted(folder.iterdir(), key=lambda child: natural_order(child.name))
    children = [child for child in children if not child.name.startswith(".")]
    files = _best_files([child for child in children if child.is_file()])
    # The files that a series or a multiblock lists lie in folders beside it.
    if depth == 0 or (files and _best_rank(files) > Rank.RESULT):
        return files
    nested = [run for child in children if child.is_dir() for run in runs_in(child, depth - 1)]
    return max(files, nested, key=lambda runs: (min(_best_rank(runs), Rank.RESULT), len(runs)))


def one_file_per_run(paths: Sequence[Path]) -> list[Path]:
    """Of paths that differ only in their extension, such as a deck and its result, keep the best."""
    best: dict[Path, Path] = {}
    for path in paths:
        is_named_after_folder = suffix_of(path) == ".foam" and not path.is_dir()
        run = path.absolute().parent if is_named_after_folder else path.absolute().parent / name_of(path)
        if run not in best or _rank(path) > _rank(best[run]):
            best[run] = path
    return list(best.values())


def without_numbers(path: Path) -> str:
    """Return a run's name with `*` for each number, which is what the runs of one study share."""
    return re.sub(r"\d+", "*", name_of(path))


def _best_files(files: list[Path]) -> list[Path]:
    ranks = {file: _rank(file) for file in one_file_per_run(files)}
    top = max(ranks.values(), default=-1)
    if top < 0:
        return []
    ((suffix, _),) = Counter(suffix_of(file) for file, rank in ranks.items() if rank == top).most_common(1)
    results = {file for file, rank in ranks.items() if rank == top and suffix_of(file) == suffix}
    # A deck that is named like the results, but has none, is a run that failed. It must not go unnoticed.
    patterns = set(map(without_numbers, results))
    return [f for f, rank in ranks.items() if f in results or (rank == Rank.DECK and without_numbers(f) in patterns)]


def _rank(path: Path) -> int:
    kind = mesh_format(path)
    return -1 if kind is None else kind.rank


def _best_rank(paths: list[Path]) -> int:
    return max(map(_rank, paths), default=-1)


def _is_case(folder: Path) -> bool:
    marks = ("constant/polyMesh", "system/controlDict", "processor0/constant/polyMesh")
    return any(os.path.exists(folder / mark) for mark in marks)  # noqa: PTH110 - it never raises


def _head(path: Path) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return b""
    with path.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def _is_vtkhdf(path: Path) -> bool:
    if not _head(path).startswith(b"\x89HDF"):
        return False
    try:
        with h5py.File(path, "r") as file:
            return file.get("VTKHDF", getlink=True) is not None
    except (OSError, KeyError, RuntimeError):
        return False

"""Choosing the reader of a table by what the file holds, since solvers write under any extension."""

from pathlib import Path

from multiop.data.contents import Contents, check_fits
from multiop.data.formats.table import parquet, workbook
from multiop.data.formats.table.csv import reader as csv_reader
from multiop.data.formats.table.labels import with_cells_on_demand
from multiop.data.formats.table.not_tables import check_is_table
from multiop.data.formats.table.solvers import abaqus, comsol, fluent, openfoam, tecplot
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import Variables
from multiop.data.formats.text_encoding import is_binary, read_text
from multiop.errors import MultiopError

SOLVERS = (comsol, fluent, tecplot, abaqus, openfoam)
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
SUFFIXES = (*TEXT_SUFFIXES, *workbook.SUFFIXES, *parquet.SUFFIXES)
INSPECTED_BYTES = 4096
ADVICE_BY_SIGNATURE = {
    b"#!TDV": "It is Tecplot's binary format: write it as ASCII.",
    b"#!SZPLT": "It is Tecplot's binary format: write it as ASCII.",
    b"\x1f\x8b": "It is compressed with gzip: unpack it.",
    b"PK\x03\x04": "It is a zip archive: unpack it, or if it is a workbook give it the extension .xlsx.",
    b"\x89HDF": "It is HDF5: give it the extension .h5, or .nc if it is NetCDF.",
    b"CDF": "It is NetCDF: give it the extension .nc.",
}


def read(path: Path) -> Contents:
    """Read a table of any kind: Parquet, a workbook, a solver's export, or else CSV."""

    def read_contents(keeps_cells: bool) -> Contents:
        return Contents(_variables(path, keeps_cells), is_table=True)

    return with_cells_on_demand(read_contents(keeps_cells=False), lambda: read_contents(keeps_cells=True))


def _variables(path: Path, keeps_cells: bool) -> Variables:
    if parquet.is_folder(path):
        return parquet.read(path)
    with path.open("rb") as stream:
        start = stream.read(INSPECTED_BYTES)
    suffix = path.suffix.lower()
    if suffix in parquet.SUFFIXES or (start.startswith(parquet.SIGNATURE) and is_binary(start)):
        return parquet.read(path)
    # Instruments often call a text table .xls, so that Excel opens it.
    if suffix in workbook.SUFFIXES and is_binary(start):
        return workbook.read(path, keeps_cells)
    if is_binary(start):
        raise _not_text_error(path, start)
    check_fits(f"Parsing '{path}'", 4 * path.stat().st_size)
    file = TextFile(read_text(path).split("\n"), f"'{path}'", path.stem, path.suffix, keeps_cells)
    check_is_table(file)
    for solver in SOLVERS:
        if solver.recognises(file):
            return solver.read(file)
    return csv_reader.read(file)


def _not_text_error(path: Path, start: bytes) -> MultiopError:
    # The registry imports this module.
    from multiop.data.formats import FORMATS

    advice = [text for signature, text in ADVICE_BY_SIGNATURE.items() if start.startswith(signature)]
    binary = sorted(suffix for suffix in FORMATS if suffix not in TEXT_SUFFIXES)
    return MultiopError(
        f"'{path}' is not text, and its extension names no binary format that can be read. "
        f"{advice[0] if advice else 'Export it as a table, or give it its own extension.'} Text tables are read "
        f"under any name, as are the text exports of COMSOL, Fluent, ParaView, Tecplot, Abaqus and OpenFOAM. "
        f"The other formats are {', '.join(binary)}."
    )

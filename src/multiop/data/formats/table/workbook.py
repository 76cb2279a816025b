"""Excel and OpenDocument workbooks. Each sheet is read as its CSV would be."""

import re
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

from multiop.data.contents import check_fits
from multiop.data.formats.limits import check_limit
from multiop.data.formats.table.blocks import Block, merge_blocks
from multiop.data.formats.table.csv import reader as csv_reader
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import Variables
from multiop.data.formats.text_encoding import TYPOGRAPHY
from multiop.errors import MultiopError, warn

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ZIP_SIGNATURE = b"PK\x03\x04"
ENCRYPTED_PART = "EncryptedPackage".encode("utf-16-le")
LARGEST_UNPACKED = 2_000_000_000
MOST_CELLS = 20_000_000
FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>/]*>')
ERROR_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>/]* t="e"[^<>]*>(?:<f[^<]*(?:</f>)?)?<v>(#[^<]*)')
UNCALCULATED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"(?: s="\d+")?><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
UNCALCULATED = "#UNCALCULATED!"

Faults = dict[tuple[int, int], str]
"""The error in each faulty cell, such as #DIV/0!, by its row and column."""


def read(path: Path, keeps_cells: bool) -> Variables:
    """Read every sheet that holds a table, and warn of the others. `keeps_cells` is as in `TextFile`."""
    blocks, refusals = [], []
    for title, lines in _sheets(path).items():
        file = TextFile(lines, f"the sheet '{title}' of '{path}'", path.stem, keeps_cells=keeps_cells)
        try:
            blocks.append(Block(title, csv_reader.read(file, separator="\t")))
        except MultiopError as error:
            refusals.append(str(error)[0].upper() + str(error)[1:])
    if not blocks:
        raise MultiopError(" ".join(refusals) or f"The workbook '{path}' has no filled cell. Save it again.")
    with_numbers = [block for block in blocks if any(array.dtype.kind != "U" for array in block.columns.values())]
    if with_numbers:
        notes = [block.title for block in blocks if block not in with_numbers]
        refusals += [f"The sheet '{title}' of '{path}' has no column of numbers." for title in notes]
        blocks = with_numbers
    for refusal in refusals:
        warn(f"{refusal} That sheet is left out.")
    return merge_blocks(blocks)


def _sheets(path: Path) -> dict[str, list[str]]:
    """Return the rows of each filled sheet, as lines of text with tabs between the cells."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum

    # An .xls file is no archive, though it may hold one.
    with path.open("rb") as stream:
        is_archive = stream.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
    sheets = {}
    try:
        faults = _inspect_archive(path) if is_archive else {}
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            for title in [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]:
                sheet = workbook.get_sheet_by_name(title)
                if sheet.end is not None:
                    _check_extent(path, title, sheet.end[0] + 1, sheet.end[1] + 1)
                    sheets[title] = _lines(sheet.to_python(skip_empty_area=False), faults.get(title, {}))
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        if "limit exceeded" in str(error):
            check_limit(f"The number of cells in a sheet of '{path}'", MOST_CELLS + 1, MOST_CELLS)
        if isinstance(error, PasswordError) or ENCRYPTED_PART in path.read_bytes():
            raise MultiopError(f"The workbook '{path}' has a password. Save a copy without one.") from error
        raise MultiopError(
            f"'{path}' is truncated, damaged or not a workbook ({str(error)[:160]}). Save or copy it again."
        ) from error
    return {title: lines for title, lines in sheets.items() if any(line.strip() for line in lines)}


def _check_extent(path: Path, title: str, rows: int, columns: int) -> None:
    check_limit(f"The number of cells up to the last filled one in '{title}' of '{path}'", rows * columns, MOST_CELLS)


def _lines(rows: list[list], faults: Faults) -> list[str]:
    cells = [[_cell_text(value) for value in row] for row in rows]
    width = max([len(cells[0]), *(column + 1 for _, column in faults)])
    cells += [[] for _ in range(len(cells), max((row + 1 for row, _ in faults), default=0))]
    for row in cells:
        row += [""] * (width - len(row))
    for (row_number, column), fault in faults.items():
        cells[row_number][column] = fault
    # A table need not start in the first column, and may have empty ones within it.
    filled = [column for column in range(width) if any(row[column] for row in cells)]
    return ["\t".join(row[column] for column in filled) for row in cells] + [""]


def _cell_text(value: object) -> str:
    """Write a value as it would stand in a CSV file."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    text = re.sub(r"\s*[\t\r\n]\s*", " ", str(value).translate(TYPOGRAPHY)).strip()
    if '"' not in text:
        return text
    escaped = text.replace('"', '""')
    return f'"{escaped}"'


def _inspect_archive(path: Path) -> dict[str, Faults]:
    """Check the limits before anything is unpacked, and find the cells that the library would give as empty."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        check_limit(f"The unpacked size of '{path}', in bytes,", unpacked, LARGEST_UNPACKED)
        check_fits(f"Unpacking '{path}'", 4 * unpacked)
        # This also finds a part that is larger than it declares.
        if (part := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"its part {part} fails its checksum")
        return {title: _faults(path, title, archive.read(part)) for title, part in _sheet_parts(archive).items()}


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Find where an .xlsx or .xlsm file keeps each of its sheets."""
    parts = set(archive.namelist())
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= parts:
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
    return {
        sheet.get("name", ""): targets[value]
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and targets.get(value) in parts
    }


def _faults(path: Path, title: str, xml: bytes) -> Faults:
    """Find the cells that hold an error, or a formula without a stored result."""
    last_row, letters = 0, {b"A"}
    for cell in FILLED_CELL.finditer(xml):
        last_row = max(last_row, int(cell[2]))
        letters.add(cell[1])
    _check_extent(path, title, last_row, max(map(_column_number, letters)) + 1)
    faults = {(int(row) - 1, _column_number(column)): text.decode() for column, row, text in ERROR_CELL.findall(xml)}
    if uncalculated := UNCALCULATED_CELL.findall(xml):
        warn(
            f"The sheet '{title}' of '{path}' has {len(uncalculated)} formula(s) with no stored result, first in "
            f"{b''.join(uncalculated[0]).decode()}. To use them, open the workbook in a spreadsheet and save it."
        )
    return faults | {(int(row) - 1, _column_number(column)): UNCALCULATED for column, row in uncalculated}


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1

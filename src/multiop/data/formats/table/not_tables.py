"""Text files that solvers write and that are no tables, though their rows of numbers could pass for one."""

import re

from multiop.data.formats.table.text_file import TextFile
from multiop.errors import MultiopError

EXPORT = "Export its values as a table, as ParaView's Save Data does."
SAMPLE_FIELD = "Write the values with a function object, such as probes, sets or surfaces, and read postProcessing."
KINDS = {
    r"(?:/[*/].*\n(?:.*\n){0,20}?)?FoamFile\s*\{": f"an OpenFOAM field or dictionary. {SAMPLE_FIELD}",
    r"# vtk DataFile|(?:<\?xml.*\n?)?<VTKFile": f"a VTK file. {EXPORT}",
    r"<\?xml|(?i:<!DOCTYPE|<html)": "XML or HTML. Save its values as CSV, or as an .xlsx workbook.",
    r"\$MeshFormat": f"a Gmsh mesh. {EXPORT}",
    r"1C.*\n *1U": f"a CalculiX result file. {EXPORT}",
}


def check_is_table(file: TextFile) -> None:
    """Refuse a text that is known to be no table, and say how to export one from it."""
    start = "\n".join(line[:200] for line in file.head[:25]).lstrip()
    for signature, kind in KINDS.items():
        if re.match(signature, start):
            raise MultiopError(f"{file.origin} is no table, but {kind}")

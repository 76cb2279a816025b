"""What OpenFOAM's function objects write under postProcessing: probes, forces, residuals, sets and surfaces."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np

from multiop.data.contents import Array
from multiop.data.formats.table.csv import reader as csv_reader
from multiop.data.formats.table.csv.body import Body
from multiop.data.formats.table.csv.columns import parse_columns
from multiop.data.formats.table.csv.header import heading_count_error
from multiop.data.formats.table.csv.rows import changed_headings_error, data_rows
from multiop.data.formats.table.numbers import is_word, to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import (
    UNNAMED_FAMILY,
    Variables,
    as_unlisted,
    name_columns,
    number_repeats,
    stack_columns,
    vector_of,
)
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, warn

PROBE = re.compile(r"#\s*Probe\s+(\d+)\s+\(([^)]*)\)(.*)")
TIME_HEADING = re.compile(r"#\s*Time(?:\s|$)")
SURFACE = re.compile(r"#\s*\S+\s+(?:POINT|FACE)_DATA\s+(\d+)")
# A vector in its brackets, or a word, which may hold brackets of its own as mag(U) does.
VALUE = re.compile(r"\(([^()]*)\)|[^\s()]+(?:\([^\s()]*\))?")
HEADING = re.compile(r"\([^()]*\)|[^\s()]+(?:\((?:[^()]|\([^()]*\))*\)\S*)?")
FORCE_PARTS = re.compile(r"(\w+)\((pressure[\w\s,]*)\)")
LOAD_TITLE = re.compile(r"#\s*(Force|Moment)s?\s*")
COMPONENTS = {
    3: ("x", "y", "z"),
    6: ("xx", "xy", "xz", "yy", "yz", "zz"),
    9: ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
}
# What a probe outside the mesh reads, in double and in single precision, and as openfoam.org writes it.
NO_VALUE = (-1e300, -1e37, -1.79769e307)
SET_SCALARS = "p_rgh|pMean|p|T|k|epsilon|omega|nuTilda|nut|rho|alphat|alpha\\.[a-z]+"
SET_FIELD = re.compile(rf"_({SET_SCALARS}|UMean|U)(?=_|$)")


def recognises(file: TextFile) -> bool:
    """Tell OpenFOAM's output by the extension .xy, or by the comments at its top."""
    if file.suffix == ".xy":
        return True
    comments = _comments(file)
    return any(PROBE.match(line) or TIME_HEADING.match(line) or SURFACE.match(line) for line in comments)


def read(file: TextFile) -> Variables:
    """Read probes, or a table whose vectors may stand in brackets. Components are also gathered into vectors."""
    comments = _comments(file)
    first_row = next((line for line in file.lines if line.strip() and not line.startswith("#")), "")
    if any(PROBE.match(line) for line in comments) or _has_old_probe_positions(comments):
        return _read_probes(file, comments, first_row)
    if comments and re.search(r"\s\(+[-+\d.]+[^\s,]* ", first_row):
        return _with_load_names(_with_vectors(_read_brackets(file, len(comments), first_row)), comments)
    if any(re.search(r"_x \w+_y ", line) for line in comments):
        # Tabs part the vectors, and spaces their components.
        file = replace(file, lines=[line.replace("\t", " ") for line in file.lines])
    variables = csv_reader.read(file)
    rows = next(iter(variables.values())).shape[0]
    for declared in filter(None, map(SURFACE.match, comments)):
        if int(declared[1]) > rows:
            warn(f"{file.origin} declares {declared[1]} points, but has {rows} rows. It may have been cut short.")
    if file.suffix == ".xy" and "column_0" in variables:
        variables |= _columns_named_by_file(file.stem, variables)
    return _with_load_names(_with_vectors(variables), comments)


def _with_load_names(variables: Variables, comments: list[str]) -> Variables:
    """Give `total_x` the second name `force_total_x` or `moment_total_x`, as both files have the same headings."""
    title = LOAD_TITLE.fullmatch(comments[0]) if comments else None
    if title is None or "total" not in variables:
        return variables
    loads = {name: array for name, array in variables.items() if name != "Time"}
    return variables | {f"{title[1].lower()}_{name}": as_unlisted(array) for name, array in loads.items()}


def _comments(file: TextFile) -> list[str]:
    return list(takewhile(lambda line: line.startswith("#") or not line.strip(), file.lines))


def _has_old_probe_positions(comments: list[str]) -> bool:
    """Tell whether the probes' positions are three rows with no names, as versions up to 2.2 write them."""
    return [line.lstrip("# \t").split()[:1] for line in comments[:4]] == [["x"], ["y"], ["z"], ["Time"]]


def _sizes(row: str) -> list[int | None]:
    """Return the number of components of each value in a row, and None for a scalar."""
    return [None if value[1] is None else len(value[1].split()) for value in VALUE.finditer(row)]


def _component_names(name: str, size: int | None) -> list[str]:
    if size is None:
        return [name]
    return [f"{name}_{component}" for component in COMPONENTS.get(size, range(size))]


def _parse_without_brackets(file: TextFile, start: int, names: list[str]) -> list[Array]:
    def without_brackets(line: str) -> str:
        return line if line.startswith("#") else re.sub(r"(?<![^\s(])\(+|(?<=[\d.])\)+|(?<=nan|inf)\)+", " ", line)

    lines = [without_brackets(line) for line in file.lines]
    last = file.filled()[-1]
    if file.lines[last].count("(") > file.lines[last].count(")"):
        file.warn_left_out([last], "a last row that was cut short")
        lines[last] = ""
    flat = replace(file, lines=lines)
    return parse_columns(flat, data_rows(flat, Body.of_numbers(len(names)), start, None), names)


def _read_brackets(file: TextFile, start: int, first_row: str) -> Variables:
    number = max(n for n in range(start) if file.lines[n].strip("# \t") or n == 0)
    for later in range(start, len(file.lines)):
        if TIME_HEADING.match(file.lines[later]) and file.lines[later].split() != file.lines[number].split():
            raise changed_headings_error(file, later)
    headings = []
    for heading in HEADING.findall(file.lines[number].lstrip("#").replace("local ", "local_")):
        parts = FORCE_PARTS.fullmatch(heading)
        if parts:
            headings += [f"{parts[1]}_{part}" for part in re.findall(r"\w+", parts[2])]
        else:
            headings.append(heading)
    sizes = _sizes(first_row)
    if len(headings) == sum(size or 1 for size in sizes):
        names = headings
    elif len(headings) == len(sizes):
        names = []
        for heading, size in zip(headings, sizes, strict=True):
            components = heading.strip("()").split() if heading.startswith("(") else _component_names(heading, size)
            if len(components) != (size or 1):
                raise heading_count_error(file, number, len(components), size or 1)
            names += components
    else:
        raise heading_count_error(file, number, len(headings), len(sizes))
    names = number_repeats(names, file.origin)
    return name_columns(names, _parse_without_brackets(file, start, names), file.origin)


def _with_vectors(variables: Variables) -> Variables:
    """Add the vector `U` for `U_x`, `U_y` and `U_z`, and likewise for tensors."""
    vectors: Variables = {}
    for stem in [name.rpartition("_")[0] for name in variables if name.endswith(("_x", "_xx"))]:
        for size in sorted(COMPONENTS, reverse=True):
            names = _component_names(stem, size)
            if stem and stem not in variables and all(name in variables for name in names):
                vectors.setdefault(stem, vector_of(variables[name] for name in names))
    return variables | vectors


def _read_probes(file: TextFile, comments: list[str], first_row: str) -> Variables:
    """Read a field that is named by the file, with an axis for the probes and one for any components."""
    probes = [match for line in comments if (match := PROBE.match(line))]
    if probes:
        positions = [probe[2].split() for probe in probes]
    else:
        coordinates = [line.lstrip("# \t").split()[1:] for line in comments[:3]]
        positions = [list(position) for position in zip(*coordinates, strict=False)]
    sizes = _sizes(first_row)[1:]
    if not first_row:
        raise MultiopError(f"Found no row of data below the headings of {file.origin}. Let the solver write some.")
    if len(sizes) < len(probes):
        # Some versions write no column for a probe that lies outside the mesh.
        probes = [probe for probe in probes if "Not Found" not in probe[3]]
        positions = [probe[2].split() for probe in probes]
    if len(sizes) != len(positions) or len(set(sizes)) != 1:
        raise MultiopError(
            f"{file.origin} lists {len(positions)} probes, but its first row has {len(sizes)} values after the time, "
            "so they cannot be matched. Write or copy it again."
        )
    labels = [probe[1] for probe in probes] or [str(number) for number in range(len(positions))]
    names = [name for label in labels for name in _component_names(f"probe_{label}", sizes[0])]
    time, *columns = _parse_without_brackets(file, len(comments), ["Time", *names])

    count = sizes[0] or 1
    by_probe = [columns[start : start + count] for start in range(0, len(columns), count)]
    not_found = {probe[1] for probe in probes if "Not Found" in probe[3]}
    for index, label in enumerate(labels):
        is_outside = _lacks_value(by_probe[index][0]) | (label in not_found)
        if is_outside.any():
            when = "" if is_outside.all() else f" at {is_outside.sum()} of its times"
            warn(f"Probe {label} of {file.origin} lies outside the mesh{when}. Those values are read as missing.")
            by_probe[index] = [Array.of(np.where(is_outside, np.nan, column.read(()))) for column in by_probe[index]]
    series = [probe_columns[0] if sizes[0] is None else vector_of(probe_columns) for probe_columns in by_probe]

    def field(name: str) -> Array:
        dims = (SAMPLE, "probe") if sizes[0] is None else (SAMPLE, "probe", f"{name}_component")
        return replace(stack_columns(series), dims=dims, is_vector=sizes[0] is not None)

    others = {f"probe_{label}": one for label, one in zip(labels, series, strict=True)}
    others |= dict(zip(names, (column for probe_columns in by_probe for column in probe_columns), strict=True))
    others[UNNAMED_FAMILY] = field(UNNAMED_FAMILY)
    if sizes[0] is None:
        others |= dict(zip(labels, series, strict=True))
    if all(len(position) == 3 and not any(map(is_word, position)) for position in positions):
        where = np.array([[to_number(cell) for cell in position] for position in positions])
        others["probe_position"] = Array.of(where, ("probe", "probe_position_component"))
    # A phase's field, such as alpha.water, has no extension though it seems to.
    name = file.stem if file.suffix in (".dat", ".txt", ".csv") else file.stem + file.suffix
    return {key: as_unlisted(array) for key, array in others.items()} | {"Time": time, name: field(name)}


def _lacks_value(column: Array) -> np.ndarray:
    return np.asarray(np.isclose(column.read(())[:, None], NO_VALUE, rtol=1e-3).any(axis=1))


def _columns_named_by_file(stem: str, variables: Variables) -> Variables:
    """Name the columns of a set without headings, such as line_p_U.xy: its position, then the fields in its name.

    A field's name may hold underscores itself, so only the standard ones are trusted.
    """
    listed = stem[len(stem.partition("_")[0]) :]
    fields = SET_FIELD.findall(listed)
    names = [name for field in fields for name in _component_names(field, 3 if field.startswith("U") else None)]
    width = sum(name.startswith("column_") for name in variables)
    position = {1: ["position"], 3: ["x", "y", "z"]}.get(width - len(names))
    if not fields or SET_FIELD.sub("", listed) or position is None:
        return {}
    named = {name: variables[f"column_{number}"] for number, name in enumerate(position + names)}
    return {name: as_unlisted(array) for name, array in variables.items()} | named

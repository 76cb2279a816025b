"""Making each named variable from a file: an array, a slice of one, an attribute, or the file's name."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from multiop.data.arrays.labels import tidy_labels
from multiop.data.arrays.unit_conversion import Target
from multiop.data.arrays.units import conversion
from multiop.data.arrays.views import map_values
from multiop.data.build.padding import with_cells_padded
from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.table import split_brackets
from multiop.data.schema.checks import reads_as_number
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec, VariableSource
from multiop.errors import MultiopError, listing, unknown, warn

ONLY_ARRAY = "*"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class _AxisUse(NamedTuple):
    """The first variable that uses a dimension, the indices that it takes, and the coordinate at those."""

    variable: str
    indices: range
    coordinate: Array | None


def add_variables(contents: Contents, read_spec: ReadSpec, path: Path | None) -> Contents:
    """Add every variable that this file can supply, and the coordinates that its slices leave."""
    roles = read_spec.roles
    whole_names = {*read_spec.sources, *(spec for spec in roles.specs if lookup(contents, spec) is not None)}
    dims_of = roles.parse(whole_names).dims_by_name()
    wanted = [*read_spec.sources, *dims_of, *filter(None, [roles.group, read_spec.sample_id])]
    wanted += [read_spec.causal] if read_spec.causal and contents.is_table else []
    contents = with_cells_padded(contents, {*wanted, *filter(None, [read_spec.causal])}, read_spec.causal)
    arrays: dict[str, Array] = {}
    axes: dict[str, _AxisUse] = {}
    for name in dict.fromkeys(wanted):
        source = read_spec.sources.get(name, VariableSource())
        stored_name = source.array or name
        is_constant = source.attribute or source.filename or source.by_file
        found = None if is_constant else _from_array(contents, stored_name)
        if found is not None:
            whole, index = found
            if contents.is_table and not index and stored_name not in contents.arrays:
                whole = _in_units_of_name(stored_name, whole)
            array = whole[index] if index else whole
            _note_axes(contents, name, whole, index, dims_of.get(name), axes)
        elif (value := _constant(contents, name, source, path)) is not None:
            values = np.squeeze(value)
            array = Array.of(values, tuple(f"{name}_{axis}" for axis in range(values.ndim)))
        else:
            continue
        if name in roles.labels:
            array = array.as_labels()
        if array.dtype.kind in "USO":
            array = map_values(array, tidy_labels, array.dtype)
        if source.units:
            array = _in_stated_units(name, array, source.units)
        arrays[name] = array
    coordinates = {dim: use.coordinate for dim, use in axes.items() if use.coordinate and dim not in arrays}
    return contents.adding(coordinates | arrays)


def _in_stated_units(name: str, array: Array, units: str) -> Array:
    """Convert values that are in other units of the same quantity, and overrule any other units."""
    if array.units and conversion(array.units, units) is not None:
        target = Target(name, units, "the description")
        array = target.convert(array, "a file")
        target.report()
    return replace(array, units=units)


def lookup(contents: Contents, name: str) -> Array | None:
    """Find an array by name, or return None. `*` is a file's only array, and a table's headings match loosely."""
    if name == ONLY_ARRAY and name not in contents.arrays:
        bare = [array for array in contents.arrays.values() if len(contents.arrays) == 1 or len(array.shape) > 1]
        return bare[0] if len(bare) == 1 else None
    if name in contents.arrays or not contents.is_table:
        return contents.arrays.get(name)
    # People retype a table's headings in other letter cases.
    alike = [other for other in contents.arrays if other.casefold().split() == name.casefold().split()]
    alike = alike or _with_other_units(contents, name)
    return contents[alike[0]] if len(alike) == 1 else None


def _with_other_units(table: Contents, name: str) -> list[str]:
    """`p` and `p (Pa)` both find `p (kPa)`. Here letter case counts, because `t` is no `T (K)`."""
    stem, units = split_brackets(name)
    return [
        heading
        for heading, column in table.arrays.items()
        if heading.startswith(stem) and column.units and split_brackets(heading) == (stem, column.units)
        if units is None or conversion(column.units, units) is not None
    ]


def _in_units_of_name(name: str, column: Array) -> Array:
    units = split_brackets(name)[1]
    found = conversion(column.units, units) if units and column.units else None
    if found is None or not found.changes_values:
        return column
    warn(f"A table has '{name}' in '{column.units}'. It is converted, by {found}.")
    return replace(found.of(column), units=units)


def source_name(text: str) -> str:
    """Return the array's name in a source such as `u[:, 1:]`."""
    return re.sub(r"\s*\[[-\d:,. ]*\]$", "", text)


def _from_array(contents: Contents, text: str) -> tuple[Array, Index] | None:
    if (array := lookup(contents, text)) is not None:
        return array, ()
    name, bracket, inside = text.strip().removesuffix("]").rpartition("[")
    array = lookup(contents, name.strip()) if bracket else None
    return None if array is None else (array, parse_index(inside, array.shape, text))


def parse_index(text: str, shape: tuple[int, ...], whole: str) -> Index:
    """Parse NumPy's basic indexing, without evaluating it. `whole` is the text to quote in errors."""
    parts = [part.strip() for part in text.split(",")]
    if "..." in parts:
        at = parts.index("...")
        parts[at : at + 1] = [":"] * (len(shape) - len(parts) + 1)
    if len(parts) > len(shape):
        raise MultiopError(f"'{whole}' has {len(parts)} indices, but the array has the shape {shape}. Remove some.")
    index: list[int | slice] = []
    for part, n in zip(parts, shape, strict=False):
        fields = [field.strip() for field in part.split(":")]
        if not part or len(fields) > 3 or not all(re.fullmatch(r"(-?\d{1,18})?", field) for field in fields):
            raise MultiopError(f"Cannot read '{part}' in '{whole}'. Write a number, or START:STOP:STEP as in Python.")
        numbers = [int(field) if field else None for field in fields]
        if len(numbers) == 3 and numbers[2] is not None and numbers[2] < 1:
            raise MultiopError(f"The step in '{whole}' must be at least 1.")
        pick = slice(*numbers) if len(numbers) > 1 else int(fields[0])
        selects_some = len(range(n)[pick]) > 0 if isinstance(pick, slice) else -n <= pick < n
        if not selects_some:
            raise MultiopError(f"'{part}' in '{whole}' selects nothing from an axis of length {n}. Indices start at 0.")
        index.append(pick)
    return tuple(index)


def _note_axes(
    contents: Contents,
    name: str,
    whole: Array,
    index: Index,
    dims: tuple[str, ...] | None,
    axes: dict[str, _AxisUse],
) -> None:
    """Record the variable's dimensions in `axes`, so that coordinates follow slices and changes of name."""
    picks = [*index, *[slice(None)] * (len(whole.shape) - len(index))]
    stored = whole.dims or (None,) * len(picks)
    kept = [(old, n, pick) for old, n, pick in zip(stored, whole.shape, picks, strict=True) if isinstance(pick, slice)]
    if dims is not None and len(dims) < len(kept):
        kept = [(old, n, pick) for old, n, pick in kept if len(range(n)[pick]) > 1]
    new_dims: tuple[str | None, ...] = dims or tuple(old for old, _, _ in kept)
    if len(new_dims) != len(kept):
        return
    for dim, (old, n, pick) in zip(new_dims, kept, strict=True):
        if dim in (None, SAMPLE):
            continue
        coordinate = contents.arrays.get(old or "") or contents.arrays.get(str(dim))
        fits = (
            coordinate is not None
            and coordinate.size == n == max(coordinate.shape, default=0)
            and coordinate is not whole
        )
        sliced = coordinate.squeezed(1)[pick].named(str(dim)) if coordinate and fits else None
        other, taken, known = axes.setdefault(str(dim), _AxisUse(name, range(n)[pick], sliced))
        if known and sliced and taken != range(n)[pick]:
            raise MultiopError(
                f"'{other}' and '{name}' take different parts of the dimension '{dim}'. Give one of them its own "
                f'dimension names, such as dims = ["sample", "{dim}_in", …].'
            )


def _constant(contents: Contents, name: str, source: VariableSource, path: Path | None) -> Any:
    """Return one value for all of a file's samples, from its name or attributes, or None if it has none."""
    if source.filename is not None and path is not None:
        return _from_file_name(name, source.filename, path)
    if source.by_file is not None and path is not None:
        keys = [key for key in source.by_file if path.match(key) or key == path.stem]
        if not keys:
            raise unknown("value", path.name, source.by_file, f" in the by_file of '{name}'")
        return source.by_file[keys[0]]
    return contents.attributes.get(source.attribute or source.array or name)


def _from_file_name(name: str, pattern: str, path: Path) -> float | str:
    before, braces, after = pattern.partition("{}")
    if not braces:
        raise MultiopError(f"The filename pattern of '{name}', '{pattern}', needs {{}} where the value stands.")
    text = path.name if after.endswith(path.suffix) else path.stem
    if "/" in pattern:
        text = path.with_name(text).absolute().as_posix()
    start, end = re.escape(before) or "^", re.escape(after)
    numbers = list(re.finditer(f"{start}({NUMBER})(?={end or '[_/-]|$'})", text)) if before or after else []
    if numbers and not after and numbers[-1][1].isdecimal() and re.match(r"_\d", text[numbers[-1].end() :]):
        raise MultiopError(
            f"In '{path.name}', the value of '{name}' could end at the underscore or use it as a decimal point. "
            f'If it ends there, write filename = "{pattern}_". Otherwise give the values with by_file.'
        )
    found = [number[1] for number in numbers] or re.findall(f"{start}([^/]+?){end or '$'}", text)
    if not found:
        raise MultiopError(
            f"The name of '{path}' does not match '{pattern}', the filename pattern of '{name}'. Rename the file, "
            f"or change the pattern. The file's name has the parts {listing(path.stem.split('_'))}."
        )
    return float(found[-1]) if reads_as_number(found[-1]) else found[-1]

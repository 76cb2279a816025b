"""From columns to variables. Each column is one, and so is each family such as u_0 … u_99, and each vector."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.table.units import unit_in_heading
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, warn

Variables = dict[str, Array]

MEMBER = re.compile(r"(.*?[^\d_ .\[(=-])?(?:[_ .=]?(\d+)|[_ =\[(]?(-?\d*\.?\d+(?:[eE][+-]?\d+)?)[\])]?)")
LONGEST_MEMBER = 256
COMPONENT = re.compile(r"(.+):(\d+)")
UNNAMED_FAMILY = "values"
UNLISTED = "left out of listings"
MOST_LISTED_MEMBERS = 3
VECTOR_SIZES = (2, 3, 6, 9)


def as_unlisted(array: Array) -> Array:
    """Mark a variable that repeats what another one shows."""
    return replace(array, attributes={**array.attributes, UNLISTED: True})


def members_of_families(contents: Contents) -> set[str]:
    """Return the columns that a listing can leave to their family, and second names for the same values."""
    return {name for name, array in contents.arrays.items() if UNLISTED in array.attributes}


def name_columns(names: list[str], columns: list[Array], origin: str, units: Sequence[str | None] = ()) -> Variables:
    """Give columns their headings and units. One without a heading is an index, and is left out."""
    variables: Variables = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name in variables and not _is_copy(column, variables[name]):
            raise MultiopError(f"{origin} has {names.count(name)} columns called '{name}'. Give each its own name.")
        if name:
            stated = units[position] if position < len(units) else None
            variables[name] = replace(column, units=stated or column.units or unit_in_heading(name))
    return variables


def _is_copy(column: Array, other: Array) -> bool:
    """Tell whether two columns are equal. Fluent writes the coordinates twice if they are among the quantities."""
    return np.array_equal(column.read(()), other.read(()))


def number_repeats(names: list[str], origin: str) -> list[str]:
    """Tell equal headings apart, in an export whose user could not choose them."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        if seen[name] == 2:
            warn(f"{origin} has several columns called '{name}'. The later ones are '{name}_2' and so on.")
    return numbered


def stack_columns(columns: list[Array]) -> Array:
    """Stack columns along a second axis, as one variable."""

    def read_columns(index: Index) -> np.ndarray:
        return np.stack([column.read(()) for column in columns], axis=1)[index]

    rows, *entries = columns[0].shape
    dtype = np.result_type(*{column.dtype for column in columns})
    units = columns[0].units if len({column.units for column in columns} - {None}) == 1 else None
    return Array((rows, len(columns), *entries), dtype, read_columns, units=units)


def vector_of(components: Iterable[Array]) -> Array:
    """Stack columns as the components of one vector or tensor."""
    return replace(stack_columns(list(components)), is_vector=True)


def with_families(columns: Variables, decimal: str = ".") -> Variables:
    """Add one variable for each family of numbered columns, such as `u` for u_0 … u_99, in numerical order.

    Numbers that are no plain count, as in u_0.1 and u_0.25, become the family's coordinate.
    """
    members = _numbered_columns(columns, decimal)
    # Newer versions of ParaView write U_0 for U:0, which only their coordinates tell from any other family.
    is_paraview = {"Points_0", "Points_1", "Points_2"} <= set(columns)
    families = _colon_vectors(columns)
    columns = dict(columns)
    axes: dict[tuple[float, ...], str] = {}
    for name, by_number in members.items():
        if len(by_number) < 2 or name in columns or name in families:
            continue
        numbers = tuple(sorted(by_number))
        family = stack_columns([columns[by_number[number]] for number in numbers])
        is_plain_count = numbers[0] in (0, 1) and set(np.diff(numbers)) == {1}
        if not is_plain_count:
            dim = axes.setdefault(numbers, f"{name}_at")
            families[name] = family.named(SAMPLE, dim)
            families[dim] = Array.of(np.array(numbers), (dim,))
        elif name.endswith(":") and name[:-1] in families:
            families[name] = as_unlisted(family)
        else:
            families[name] = replace(family, is_vector=is_paraview and numbers[0] == 0 and len(numbers) in VECTOR_SIZES)
        if len(numbers) > MOST_LISTED_MEMBERS:
            columns |= {member: as_unlisted(columns[member]) for member in by_number.values()}
    return families | columns


def _numbered_columns(columns: Variables, decimal: str) -> dict[str, dict[float, str]]:
    """Return, for each stem such as `u`, the names of its columns by their numbers. Stems may differ in case."""
    members: dict[str, dict[float, str]] = {}
    spellings: dict[str, str] = {}
    for name, column in columns.items():
        is_candidate = len(column.shape) == 1 and len(name) <= LONGEST_MEMBER
        if is_candidate and (match := MEMBER.fullmatch(name.replace(decimal, "."))):
            stem = match[1] or UNNAMED_FAMILY
            first_spelling = spellings.setdefault(stem.casefold(), stem)
            number = float(match[2] or match[3])
            members.setdefault(first_spelling, {})[number] = name
    return members


def _colon_vectors(columns: Variables) -> Variables:
    """Gather the vectors whose components ParaView calls `U:0`, `U:1` and `U:2`."""
    counts = Counter(match[1] for name in columns if (match := COMPONENT.fullmatch(name)))
    components = {stem: [f"{stem}:{number}" for number in range(count)] for stem, count in counts.items()}
    return {
        stem: vector_of(columns[name] for name in names)
        for stem, names in components.items()
        if len(names) > 1 and stem not in columns and all(name in columns for name in names)
    }

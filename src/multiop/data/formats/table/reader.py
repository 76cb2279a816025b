"""CSV and other text tables. Each column is a variable, and so is each family such as u_0 … u_99."""

import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from multiop.data.contents import CELLS, Array, Contents, Index, check_fits
from multiop.data.description import SAMPLE
from multiop.data.formats.limits import MOST_COLUMNS, check_limit
from multiop.data.formats.table.dialect import MISSING, NUMBER, Dialect, sniff
from multiop.data.formats.text import read_text
from multiop.errors import MultiopError, warn

MEMBER = re.compile(r"(.*?[^\d_ .\[(=-])?(?:[_ .=]?(\d+)|[_ =\[(]?(-?\d*\.?\d+(?:[eE][+-]?\d+)?)[\])]?)")
UNNAMED_FAMILY = "values"
# A whole cell such as 1 200,5. The separators around it rule out a table that spaces separate.
SPACED = r"-?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?"
SPACED_THOUSANDS = re.compile(rf'(?<=[;,"\t]){SPACED}(?=[;,"\t]|$)|^{SPACED}(?=[;,\t])', re.MULTILINE)
SUMMARY_ROW = re.compile(r'[\s,;|"]*(grand )?(total|sum|average|mean)s?:?[\s"]*[,;|\t ]', re.IGNORECASE)


def read(path: Path) -> Contents:
    check_fits(f"Parsing '{path}'", 4 * path.stat().st_size)
    text = read_text(path)
    if re.search(r" \d{3}\b", text):
        text = SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)
    lines = text.split("\n")
    dialect = sniff(lines, path)
    check_limit(f"The number of columns in '{path}'", dialect.width, MOST_COLUMNS)
    kept = [n for n in range(dialect.first_line, len(lines)) if lines[n].strip(" \t,;|") and lines[n][0] != "#"]
    kept = [n for n in kept if dialect.first_line == 0 or lines[n] != lines[dialect.first_line - 1]]
    if SUMMARY_ROW.match(lines[kept[-1]]) and not any(SUMMARY_ROW.match(lines[number]) for number in kept[:-1]):
        warn(f"The last row of '{path}' looks like a summary, and is left out: '{lines[kept.pop()][:60]}'.")
    frame = _parse([lines[number] for number in kept], dialect, path)

    names = dialect.header or [f"column_{number}" for number in range(dialect.width)]
    # A heading that a spreadsheet would run is written behind an apostrophe.
    names = [re.sub(r"^'(?=[=+@-])", "", name) for name in names[: frame.shape[1]]]
    repeated, count = Counter(filter(None, names)).most_common(1)[0]
    if count > 1:
        raise MultiopError(f"'{path}' has {count} columns called '{repeated}'. Give each its own name.")
    units = dict(enumerate(dialect.units or ()))
    columns = {
        name: _column(frame[i], dialect, units.get(i) or None, f"Column '{name}' of '{path}'", kept)
        for i, name in enumerate(names)
        if name
    }
    if dialect.header is None:
        whole = _side_by_side(list(columns.values()))
        return Contents({path.stem: whole.squeezed(1), **columns}, is_table=True)
    return Contents(_families(columns, dialect) | columns, is_table=True)


def _parse(lines: list[str], dialect: Dialect, path: Path) -> pd.DataFrame:
    width = max(dialect.width, len(dialect.header or ()))
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=dialect.separator,
            decimal=dialect.decimal,
            thousands=dialect.thousands,
            header=None,
            # One more than the header has, to see a row that overflows it.
            names=range(width + 1),
            index_col=False,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise MultiopError(f"The data rows of '{path}' do not form a table ({cause}). Repair that row.") from error
    if (overflows := frame[width].notna()).any():
        raise MultiopError(
            f"'{path}' has {width} columns, but this row has more: '{lines[overflows.argmax()][:80]}'. Repair "
            "it, and quote any value that holds the separator."
        )
    return frame.iloc[:, :width]


def _column(column: pd.Series, dialect: Dialect, units: str | None, where: str, line_numbers: list[int]) -> Array:
    if column.dtype.kind in "biuf":
        return Array.of(column.to_numpy(), units=units)
    words = column.fillna("").astype(str).str.strip().str.replace(r"^'(?=[=+@-])", "", regex=True)
    is_number, is_missing = words.str.fullmatch(NUMBER.pattern), words.isin(MISSING)
    if is_number.sum() <= (~is_missing).sum() / 2:
        return Array.of(words.to_numpy(dtype=str), units=units)
    plain = words.str.replace(dialect.thousands or " ", "").str.replace(dialect.decimal, ".")
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=np.float64)
    strays = np.flatnonzero(np.isnan(numbers) & ~is_missing.to_numpy())

    def read_numbers(index: Index) -> np.ndarray:
        # A faulty column matters only once it is used.
        if len(strays):
            raise MultiopError(
                f"{where} holds numbers, but line {line_numbers[strays[0]] + 1} has '{words.iloc[strays[0]]}'. "
                "Repair or remove that line. If the column holds labels, pass --label NAME."
            )
        return np.asarray(numbers[index])

    return Array(numbers.shape, numbers.dtype, read_numbers, units=units, attributes={CELLS: words.to_numpy(dtype=str)})


def _side_by_side(columns: list[Array]) -> Array:
    def read_columns(index: Index) -> np.ndarray:
        return np.stack([column.read(()) for column in columns], axis=1)[index]

    dtype = np.result_type(*{column.dtype for column in columns})
    return Array((*columns[0].shape, len(columns)), dtype, read_columns, units=columns[0].units)


def _families(columns: dict[str, Array], dialect: Dialect) -> dict[str, Array]:
    """Members go in numerical order. Numbers that are no plain count are the family's coordinate."""
    members: dict[str, dict[float, str]] = {}
    spellings: dict[str, str] = {}
    for name in columns:
        if match := MEMBER.fullmatch(name.replace(dialect.decimal, ".")):
            stem = match[1] or UNNAMED_FAMILY
            members.setdefault(spellings.setdefault(stem.casefold(), stem), {})[float(match[2] or match[3])] = name
    arrays: dict[str, Array] = {}
    axes: dict[tuple[float, ...], str] = {}
    for family, by_number in members.items():
        if len(by_number) < 2 or family in columns:
            continue
        numbers = tuple(sorted(by_number))
        arrays[family] = _side_by_side([columns[by_number[number]] for number in numbers])
        if numbers[0] not in (0, 1) or set(np.diff(numbers)) != {1}:
            dim = axes.setdefault(numbers, f"{family}_at")
            arrays[family] = arrays[family].named(SAMPLE, dim)
            arrays[dim] = Array.of(np.array(numbers), (dim,))
    return arrays


def members_of_families(contents: Contents) -> set[str]:
    """The columns that a listing can leave to their family."""
    families = {
        name.casefold() for name, array in contents.arrays.items() if len(array.shape) == 2 and array.shape[1] > 3
    }
    matches = {name: MEMBER.fullmatch(name.replace(",", ".")) for name in contents.arrays if contents.is_table}
    return {name for name, match in matches.items() if match and (match[1] or UNNAMED_FAMILY).casefold() in families}

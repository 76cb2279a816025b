"""Joining each run's file to its row in a table of parameters."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np

from multiop.data.build.views import holding
from multiop.data.contents import Contents
from multiop.data.deriving import derived, source_name
from multiop.data.description_file import ParameterTable
from multiop.data.formats import open_file
from multiop.data.recipe import Recipe
from multiop.data.roles import Roles, split_spec
from multiop.data.values import as_text, reads_as_number
from multiop.errors import MultiopError


def _key(value: object) -> str | float:
    text = str(value).strip()
    return float(text) if reads_as_number(text) else PureWindowsPath(text).as_posix().removeprefix("./")


def with_table_rows(files: list[Contents], paths: list[Path], join: ParameterTable, recipe: Recipe) -> list[Contents]:
    """Each file gains the wanted columns of its row, as values for all of its samples."""
    names = [split_spec(spec, ())[0] for spec in recipe.roles.specs] + [recipe.roles.group or join.key]
    names = [source_name(recipe.sources[n].array or n) if n in recipe.sources else n for n in names]
    table = derived(open_file(Path(join.file)), Recipe(roles=Roles(params=(*names, join.key))), None)
    columns = {name: table.load(name) for name in names if name in table.arrays}
    rows: dict[str | float, list[int]] = {}
    for row, value in enumerate(as_text(table.load(join.key)).ravel()):
        rows.setdefault(_key(value), []).append(row)

    joined = []
    for file, row in zip(files, _row_of_each(files, paths, rows, join, table.origin), strict=True):
        arrays = {
            name: holding(table[name], np.asarray(values[row]), (f"{name}_entry",)[: values.ndim - 1])
            for name, values in columns.items()
            if name not in file.arrays
        }
        joined.append(file.adding(arrays))
    return joined


def _spellings(path: Path) -> list[str]:
    """Each way in which a table might name a run, in the same order for every path."""
    numbers = [*re.findall(r"\d+", path.parent.name)[-1:], *re.findall(r"\d+", path.stem)][::-1]
    return [
        *("/".join(path.parts[-depth:]) for depth in (3, 2, 1)),
        path.stem,
        path.parent.name,
        *(numbers + [""] * 4)[:4],
    ]


def _row_of_each(
    files: list[Contents], paths: list[Path], rows: dict[str | float, list[int]], join: ParameterTable, origin: str
) -> list[int]:
    """One way of naming must fit all runs and tell them apart, so that `v2` in every name matches nothing."""
    if join.id is None:
        ways = list(zip(*map(_spellings, paths), strict=True))
        ways = [names for names in ways if len(set(names)) == len(names)] or ways[:1]
    else:
        stated = (file.attributes[join.id] if join.id in file.attributes else file.load(join.id) for file in files)
        ways = [tuple(as_text(np.ravel(value))[0] for value in stated)]
    names = max(ways, key=lambda names: sum(_key(name) in rows for name in names))
    for name, path in zip(names, paths, strict=True):
        if len(found := rows.get(_key(name), [])) != 1:
            raise MultiopError(
                f"{origin} has {len(found)} rows for '{path}' in its column '{join.key}', but needs exactly one, "
                f"such as '{name if found or join.id else path.name}'."
            )
    return [rows[_key(name)][0] for name in names]

"""Joining each run's file to its row in a table of parameters."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np

from multiop.data.build.labels import tidy
from multiop.data.build.views import holding
from multiop.data.contents import Contents
from multiop.data.deriving import NUMBER, derived, source_name
from multiop.data.description_file import ParameterTable
from multiop.data.files.failed_runs import series_of
from multiop.data.files.run_names import Naming, namings
from multiop.data.formats import open_file
from multiop.data.recipe import Recipe
from multiop.data.roles import Roles, names_in
from multiop.data.values import as_text
from multiop.errors import MultiopError

Key = str | float


def _key(name: str) -> Key:
    text = tidy(name)
    return float(text) if re.fullmatch(NUMBER, text) else PureWindowsPath(text).as_posix().removeprefix("./")


def with_table_rows(
    files: list[Contents], paths: list[Path], join: ParameterTable, recipe: Recipe
) -> tuple[list[Contents], list[int]]:
    """Each file gains the wanted columns of its row, as values for all of its samples. Also gives those rows."""
    table = open_file(Path(join.file))
    specs = recipe.roles.specs
    names = [*specs, *names_in(specs, {*table.arrays, *recipe.sources}), recipe.roles.group or join.key]
    names = [source_name(recipe.sources[n].array or n) if n in recipe.sources else n for n in names]
    labels = [name for name in recipe.roles.labels if name in names]
    table = derived(table, Recipe(roles=Roles(params=(*names, join.key), labels=tuple(labels))), None)
    columns = {name: table.load(name) for name in names if name in table.arrays}
    rows: dict[Key, list[int]] = {}
    for row, value in enumerate(as_text(table.load(join.key)).ravel()):
        rows.setdefault(_key(value), []).append(row)

    joined, row_of_each = [], _row_of_each(files, paths, rows, join, table.origin)
    for file, row in zip(files, row_of_each, strict=True):
        arrays = {
            name: holding(table[name], np.asarray(values[row]), (f"{name}_entry",)[: values.ndim - 1])
            for name, values in columns.items()
            if name not in file.arrays
        }
        joined.append(file.adding(arrays))
    return joined, row_of_each


def _row_of_each(
    files: list[Contents], paths: list[Path], rows: dict[Key, list[int]], join: ParameterTable, origin: str
) -> list[int]:
    if join.id is None:
        names = _names_from_paths(paths, rows, join, origin)
    else:
        stated = (file.attributes[join.id] if join.id in file.attributes else file.load(join.id) for file in files)
        names = tuple(as_text(np.ravel(value))[0] for value in stated)
    for name, path in zip(names, paths, strict=True):
        if len(found := rows.get(_key(name), [])) != 1:
            raise MultiopError(
                f"{origin} has {len(found)} rows for '{path}' in its column '{join.key}', but needs exactly one, "
                f"such as '{name}'."
            )
    return [rows[_key(name)][0] for name in names]


def _names_from_paths(
    paths: list[Path], rows: dict[Key, list[int]], join: ParameterTable, origin: str
) -> tuple[str, ...]:
    """One way of naming must fit all runs and tell them apart, so that `v2` in every name matches nothing."""
    keys = {naming: [_key(name) for name in naming.names] for naming in dict.fromkeys(namings(paths, Path(join.file)))}
    distinct = [naming for naming, own in keys.items() if len(set(own)) == len(paths)]
    # A run may have several files, of different kinds.
    series = [series_of(path) for path in paths]
    by_run = [naming for naming, own in keys.items() if _groups_by_run(own, series)]
    for candidates in (distinct, by_run):
        if fitting := [naming for naming in candidates if all(key in rows for key in keys[naming])]:
            return _surest(fitting, keys, paths, join, origin).names
    if not distinct + by_run:
        raise MultiopError(f"Some runs, such as '{paths[0]}', are listed twice or cannot be told apart by their paths.")
    return max(distinct + by_run, key=lambda naming: sum(key in rows for key in keys[naming])).names


def _groups_by_run(keys: list[Key], series: list[str]) -> bool:
    """Whether every run then has one file of each kind."""
    return len(set(zip(keys, series, strict=True))) == len(keys) == len(set(keys)) * len(set(series))


def _surest(
    fitting: list[Naming], keys: dict[Naming, list[Key]], paths: list[Path], join: ParameterTable, origin: str
) -> Naming:
    """A whole name comes before a number, and a number after the key's own name before any other."""
    by_name = [naming for naming in fitting if naming.is_whole and isinstance(keys[naming][0], str)]
    words = re.findall(r"[^\W\d_]+", join.key.casefold())
    first, *others = by_name or [naming for naming in fitting if naming.word in words] or fitting
    for other in others:
        for number, path in enumerate(paths):
            if keys[first][number] != keys[other][number]:
                raise MultiopError(
                    f"'{path}' could be '{first.names[number]}' or '{other.names[number]}' in the column '{join.key}' "
                    f"of {origin}. Write the names of the files, or of their folders, in that column."
                )
    return first

"""Joining each run's file to its row in a table of parameters."""

import posixpath
import re
from functools import cache
from pathlib import Path

import numpy as np

from multiop.data.build.labels import tidy
from multiop.data.build.views import holding
from multiop.data.contents import Contents
from multiop.data.deriving import NUMBER, derived, source_name
from multiop.data.description_file import ParameterTable
from multiop.data.files.failed_runs import series_of
from multiop.data.files.run_names import WORD, Naming, namings
from multiop.data.formats import open_file
from multiop.data.recipe import Recipe
from multiop.data.roles import Roles, names_in
from multiop.data.values import as_text
from multiop.errors import MultiopError

Key = str | float


def _key(name: str) -> Key:
    text = tidy(name)
    return float(text) if re.fullmatch(NUMBER, text) else posixpath.normpath(text.replace("\\", "/"))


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
    key_of = cache(_key)
    keys = {
        naming: [key_of(name) for name in naming.names] for naming in dict.fromkeys(namings(paths, Path(join.file)))
    }
    distinct = [naming for naming, own in keys.items() if len(set(own)) == len(paths)]
    # A run may have several files, of different kinds.
    series = [series_of(path) for path in paths]
    by_run = [naming for naming, own in keys.items() if _groups_by_run(own, series)]
    for candidates in (distinct, by_run):
        if fitting := [naming for naming in candidates if all(key in rows for key in keys[naming])]:
            return _surest(fitting, keys, paths, join, origin).names
    for naming, own in keys.items():
        if all(isinstance(key, str) and key in rows for key in own) or not distinct + by_run:
            _refuse_shared_name(naming, paths, series)
    return max(distinct + by_run or keys, key=lambda naming: sum(key in rows for key in keys[naming])).names


def _refuse_shared_name(naming: Naming, paths: list[Path], series: list[str]) -> None:
    """As where a solver that was restarted wrote a second file."""
    firsts: dict[tuple[str, str], Path] = {}
    for name, kind, path in zip(naming.names, series, paths, strict=True):
        if (name, kind) in firsts:
            raise MultiopError(f"'{firsts[name, kind]}' and '{path}' are both the run '{name}'. Keep one of them.")
        firsts[name, kind] = path


def _groups_by_run(keys: list[Key], series: list[str]) -> bool:
    """Whether no run then has two files of one kind, and most have one of each."""
    runs, kinds = len(set(keys)), len(set(series))
    return len(set(zip(keys, series, strict=True))) == len(keys) and 2 * len(keys) > runs * kinds


def _surest(
    fitting: list[Naming], keys: dict[Naming, list[Key]], paths: list[Path], join: ParameterTable, origin: str
) -> Naming:
    """A whole name comes before a number, and a number after the key's own name before any other."""
    by_name = [naming for naming in fitting if naming.is_whole and isinstance(keys[naming][0], str)]
    words = WORD.findall(join.key.casefold())
    first, *others = by_name or [naming for naming in fitting if naming.word in words] or fitting
    for other in others:
        for number, (key, other_key) in enumerate(zip(keys[first], keys[other], strict=True)):
            if key != other_key:
                raise MultiopError(
                    f"'{paths[number]}' could be '{first.names[number]}' or '{other.names[number]}' in the column "
                    f"'{join.key}' of {origin}. Write the names of the files, or of their folders, in that column."
                )
    return first

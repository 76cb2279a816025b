"""Joining each run's file to its row in a table of parameters."""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from multiop.data.contents import Array, Contents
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
    for file, path in zip(files, paths, strict=True):
        if join.id is None:
            endings = ["/".join(path.parts[-depth:]) for depth in (3, 2, 1)]
            numbers = re.findall(r"\d+", path.stem) or re.findall(r"\d+", path.parent.name)
            candidates = [*endings, path.stem, path.parent.name, *numbers[-1:]]
        else:
            stated = file.attributes[join.id] if join.id in file.attributes else file.load(join.id)
            candidates = as_text(np.ravel(stated))[:1].tolist()
        found = next((rows[_key(candidate)] for candidate in candidates if _key(candidate) in rows), [])
        if len(found) != 1:
            raise MultiopError(
                f"{table.origin} has {len(found)} rows for '{path}' in its column '{join.key}', but needs exactly "
                f"one, such as '{path.name if join.id is None else candidates[0]}'."
            )
        arrays = {
            name: replace(
                Array.of(np.asarray(values[found[0]]), (f"{name}_entry",)[: values.ndim - 1]),
                units=table[name].units,
            )
            for name, values in columns.items()
            if name not in file.arrays
        }
        joined.append(file.adding(arrays))
    return joined

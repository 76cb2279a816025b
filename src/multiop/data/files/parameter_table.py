"""Joining each run's file to its row in a table of parameters."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from multiop.data.arrays.views import replace_values
from multiop.data.build.variables import add_variables, lookup, source_name
from multiop.data.contents import Array, Contents, Index
from multiop.data.files.failed_runs import series_of
from multiop.data.files.run_rows import Keys, rows_by_name, rows_by_path
from multiop.data.files.toml_spec import Job, ParameterTable
from multiop.data.formats import open_file
from multiop.data.schema.checks import as_text
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles, split_spec
from multiop.errors import MultiopError, listing, warn


def with_table_rows(files: list[Contents], job: Job, join: ParameterTable) -> tuple[list[Contents], list[int]]:
    """Add the wanted columns of its row to each file, for all its samples. Return the files and the rows."""
    table = open_file(Path(join.file))
    roles = job.read_spec.roles
    names = _stored_names((*roles.specs, roles.group or join.key), job.read_spec)
    labels = [name for name in roles.labels if name in names]
    table = add_variables(table, ReadSpec(roles=Roles(params=(*names, join.key), labels=tuple(labels))), None)
    columns = {name: table.load(name) for name in names if name in table.arrays}
    keys = Keys(as_text(table.load(join.key)).ravel().tolist(), join.key, Path(join.file))
    if join.id is None:
        rows = rows_by_path(job.paths, _kinds(files, job), keys)
    else:
        stated = (file.attributes[join.id] if join.id in file.attributes else file.load(join.id) for file in files)
        rows = rows_by_name([as_text(np.ravel(value))[0] for value in stated], job.paths, keys)
    if not job.has_other_split:
        _announce_rows_without_files(rows, keys)

    params = [
        name for name in _stored_names(roles.params, job.read_spec) if name in columns and columns[name].ndim == 1
    ]
    is_blank = {name: as_text(columns[name]) == "" for name in params}
    extended = []
    overruled: set[str] = set()
    for file, row in zip(files, rows, strict=True):
        fields = {name for name in params if job.read_spec.one_sample_per_file and _is_field(file, name)}
        overruled |= fields
        arrays = {
            name: replace_values(table[name], np.asarray(values[row]), (f"{name}_entry",)[: values.ndim - 1])
            for name, values in columns.items()
            if name not in file.arrays or name in fields
        }
        for name in arrays.keys() & params:
            if is_blank[name][row]:
                arrays[name] = _refusing_blank(arrays[name], name, file, keys, row)
        extended.append(file.adding(arrays))
    if overruled:
        warn(
            f"The runs' files also have a column {listing(sorted(overruled))}. The parameter is that of {table.origin}."
        )
    return extended, rows


def _refusing_blank(array: Array, name: str, file: Contents, keys: Keys, row: int) -> Array:
    """Return an array that raises when it is read, since a blank cell matters only if its run is used."""

    def read(index: Index) -> np.ndarray:
        raise MultiopError(
            f"'{keys.table}' has no value of '{name}' for {file.origin}, in the row whose '{keys.column}' is "
            f"'{keys.names[row]}'. Fill it in, or leave that run out."
        )

    return replace(array, read=read)


def _stored_names(specs: tuple[str, ...], read_spec: ReadSpec) -> list[str]:
    """List what a file may call these variables: each spec whole, and without its dimensions."""
    names = dict.fromkeys([*specs, *(split_spec(spec, read_spec.sources)[0] for spec in specs)])
    return [source_name(read_spec.sources[n].array or n) if n in read_spec.sources else n for n in names]


def _kinds(files: list[Contents], job: Job) -> list[str | None]:
    """Classify the files so that a run has one of each kind. A file with nothing to learn from is of no kind."""
    roles = job.read_spec.roles
    wanted = _stored_names(roles.inputs + roles.params + roles.outputs, job.read_spec)
    held = [[name for name in wanted if lookup(file, name) is not None] for file in files]
    return [
        f"{series_of(path)} {names}" if names or not any(held) else None
        for path, names in zip(job.paths, held, strict=True)
    ]


def _is_field(file: Contents, name: str) -> bool:
    """Return whether the run's file has a varying column of this name, such as the velocity at each node."""
    return file.is_table and name in file.arrays and len(np.unique(file.load(name))) > 1


def _announce_rows_without_files(rows: list[int], keys: Keys) -> None:
    """Warn of rows that have no file, unless the table is a catalogue of mostly other runs."""
    used = set(rows)
    unused = [name for row, name in enumerate(keys.names) if row not in used]
    if 0 < len(unused) < len(used):
        warn(
            f"{len(unused)} of the {len(keys.names)} rows of '{keys.table}' have no file, and are left out: "
            f"{listing(unused)}. Check whether those runs failed."
        )

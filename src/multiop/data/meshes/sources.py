"""From what a user gives, such as patterns, folders and PyVista datasets, to a list of named runs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from multiop.data.files.run_folder import RUN_TABLE, finished_runs, is_run_folder
from multiop.data.files.toml_spec import expand_pattern
from multiop.data.formats import check_readable
from multiop.data.meshes.datasets import is_dataset
from multiop.data.meshes.files.paths import (
    mesh_format,
    name_of,
    one_file_per_run,
    run_names,
    runs_in,
    without_numbers,
)
from multiop.data.meshes.mesh import Mesh
from multiop.errors import MultiopError, listing, warn

Table = str | os.PathLike[str] | None


def with_folder_of_runs(sources: Any, table: Table) -> tuple[Any, Table]:
    """For a folder that `multiop run` has filled, return the mesh of each finished run, and the folder's own table."""
    folder = sources[0] if isinstance(sources, list | tuple) and len(sources) == 1 else sources
    if not isinstance(folder, str | os.PathLike) or not is_run_folder(Path(folder)):
        return sources, table
    # Of several results in a folder, such as those of each step, the last is the run's.
    meshes = {run.folder.name: (runs_in(run.folder) or [run.folder])[-1] for run in finished_runs([Path(folder)])}
    return meshes, table or Path(folder) / RUN_TABLE


def find_runs(sources: Any, table: Table = None) -> dict[str, Any]:
    """Return each run's path or dataset by its name. A dict of datasets gives their names itself."""
    if isinstance(sources, Mapping):
        runs = {str(name): source for name, source in sources.items()}
    else:
        is_one = isinstance(sources, str | os.PathLike) or is_dataset(sources) or not isinstance(sources, Iterable)
        items = [sources] if is_one else list(sources)
        if all(isinstance(item, str | os.PathLike) for item in items):
            paths = _run_paths([path for item in items for path in expand_pattern(os.fspath(item), Path())], table)
            runs = dict(zip(run_names(paths), paths, strict=True))
        else:
            runs = dict(zip(_names_in_memory(items), items, strict=True))
    for source in runs.values():
        if not isinstance(source, str | os.PathLike) and not is_dataset(source):
            raise MultiopError(f"Expected the path of a mesh or a PyVista dataset, but got {type(source).__name__}.")
    if not runs:
        raise MultiopError("No mesh is given. Give mesh files, OpenFOAM cases, or the folder that holds them.")
    return {name: Path(source) if isinstance(source, str | os.PathLike) else source for name, source in runs.items()}


def _names_in_memory(items: list[Any]) -> list[str]:
    names = [
        item.name if isinstance(item, Mesh) else name_of(Path(item)) if isinstance(item, str | os.PathLike) else "mesh"
        for item in items
    ]
    return names if len(set(names)) == len(names) else [f"{name}_{number}" for number, name in enumerate(names)]


def _run_paths(paths: list[Path], table: Table) -> list[Path]:
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
            check_readable(path)
    paths = [path for path in paths if table is None or path.resolve() != Path(table).resolve()]
    inside = {path: runs_in(path) for path in paths}
    found = one_file_per_run([run for path in paths for run in inside[path] or [path]])
    patterns = {without_numbers(path) for path in paths if any(map(mesh_format, inside[path][:1]))}
    # A folder that is named like the others, but holds no mesh, is a run that failed. It is kept, so as to be named.
    runs = [run for run in found if mesh_format(run) or (run.is_dir() and without_numbers(run) in patterns)]
    if found and not runs:
        raise MultiopError(f"There is no mesh file or OpenFOAM case in {listing(found)}.")
    if others := sorted(set(found) - set(runs)):
        warn(f"Left out, as no meshes: {listing(others)}.")
    return runs

"""Whether what `read` is given is a study of meshes, or arrays and tables."""

import os
from collections.abc import Collection, Mapping, Sized
from pathlib import Path
from typing import Any

from multiop.data.build.variables import lookup, source_name
from multiop.data.files.run_folder import is_run_folder
from multiop.data.files.toml_spec import expand_pattern
from multiop.data.formats import open_file
from multiop.data.meshes.datasets import holds_datasets
from multiop.data.meshes.files.paths import MeshFormat, Rank, mesh_format, runs_in
from multiop.data.meshes.sources import Table
from multiop.data.meshes.study import MeshData, read_meshes
from multiop.data.schema.roles import Roles, split_spec
from multiop.errors import MultiopError, argument

# A pattern such as runs/* also takes in a table and some logs, and a run that failed may have left no mesh.
SAMPLED_PATHS = 20
NEEDLESS_FOR_MESHES = {
    "coords": "A mesh brings its own coordinates",
    "periodic": "A mesh has no periodic dimensions",
    "along": "A mesh has no dimensions to pair",
    "sample_id": "Each mesh is one sample",
    "group": "Runs with their own meshes cannot be grouped",
    "vectors": "The components of a mesh's field belong together already",
    "causal": "A causal surrogate needs one grid or mesh for all runs, given as arrays",
    "split": "Meshes have no stored split, so give the test runs' own paths",
}


def read_if_meshes(sources: Any, *, table: Table = None, **arguments: Any) -> MeshData | None:
    """Read a study of meshes with the arguments of `read`, or return None if the sources are arrays or tables."""
    if arguments.get("split") == "train":
        del arguments["split"]
    needless = [key for key in NEEDLESS_FOR_MESHES if _is_given(arguments.pop(key, None))]
    if not holds_datasets(sources):
        paths = sampled_paths(sources)
        kind = format_among(paths)
        if kind is None or (needless and (kind.holds_arrays or mesh_format(paths[0]) is None)):
            return None
        if kind.holds_arrays and _names_arrays(paths, arguments):
            return None
        # A solver may leave its deck beside results that are tables.
        if kind.rank <= Rank.DECK and all(map(is_run_folder, paths)):
            return None
    if needless:
        raise MultiopError(f"{NEEDLESS_FOR_MESHES[needless[0]]}. Leave out {argument(needless[0])}.")
    return read_meshes(sources, table=table, **arguments)


def _is_given(value: object) -> bool:
    return len(value) > 0 if isinstance(value, Sized) else value is not None


def sampled_paths(sources: Any) -> list[Path]:
    """Return the first few paths that these patterns match, or none if they are no paths."""
    items = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not isinstance(items, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    return [path for item in items[:SAMPLED_PATHS] for path in expand_pattern(os.fspath(item), Path())][:SAMPLED_PATHS]


def format_among(paths: Collection[Path]) -> MeshFormat | None:
    """Return the format of the first mesh that these paths lead to. One that holds no plain arrays comes first."""
    kinds = filter(None, (mesh_format(run) for path in paths for run in runs_in(path)[:1]))
    return min(kinds, key=lambda kind: kind.holds_arrays, default=None)


def _names_arrays(paths: list[Path], arguments: dict[str, Any]) -> bool:
    """Exodus, Tecplot and the like are read as arrays if an input or a parameter is named, and all names are arrays."""
    if isinstance(arguments.get("params"), Mapping) or any(path.is_dir() for path in paths):
        return False
    roles = Roles.given(**{key: arguments.get(key) or () for key in ("inputs", "params", "outputs")})
    if not roles.inputs and not roles.params:
        return False
    lacking = set(roles.specs)
    for path in paths:
        try:
            contents = open_file(path)
        except MultiopError:
            continue
        names = {spec: (spec, source_name(spec), split_spec(spec, contents.arrays)[0]) for spec in lacking}
        lacking = {spec for spec in lacking if all(lookup(contents, name) is None for name in names[spec])}
        if not lacking:
            return True
    return False

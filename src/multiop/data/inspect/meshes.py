"""What a mesh or a folder of runs holds, and how one might train on it."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.files.run_table import RunTable
from multiop.data.meshes.files import times_of
from multiop.data.meshes.files.library import require_pyvista
from multiop.data.meshes.files.paths import mesh_format, name_of, suffix_of, without_numbers
from multiop.data.meshes.lookup import numbers_of
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.data.meshes.runs import RunSource, UnusableRunError, holds_initial_values
from multiop.data.meshes.sources import find_runs
from multiop.data.meshes.study import parameter_columns, read_meshes, table_of
from multiop.errors import MultiopError, listing

PROBED_RUNS = 4
MOST_POINTS_CHECKED = 5_000_000
MOST_TABLES_TRIED = 5
# These follow from another field or from the geometry, or judge the mesh.
DERIVED = re.compile(
    r".*_(Mises|sgMises|PS[123]|points)|ERROR|HERROR|(cell)?Normals|TCoords|C[xyz]|\w*(Id|ID|PARTITION)s?"
)


def describe_meshes(paths: list[Path], table: Path | None) -> dict[str, Any]:
    """Describe a typical run, check the others against it, and propose the arguments of `train`."""
    sources = [RunSource(name, path) for name, path in find_runs(paths, table).items()]
    source, mesh = _typical_run(sources)
    kind = mesh_format(source.source)
    times = times_of(source.source) if kind else mesh.times
    outputs = _outputs(mesh)
    run_table = table_of(sources, table) if table is not None else _table_beside(sources)
    params = [] if run_table is None else [name for name in parameter_columns(run_table) if name not in mesh.fields]
    facts = {
        "files": [str(run.source) for run in sources],
        "format": kind.name if kind else None,
        "runs": len(sources),
        "run": mesh.name,
        "points": mesh.grid.n_points,
        "cells": mesh.grid.n_cells,
        "cell_types": _cell_types(mesh),
        "bounds": np.reshape(mesh.grid.bounds, (3, 2)).tolist(),
        "fields": [_field_facts(name, field) for name, field in mesh.fields.items()],
        "boundaries": [{"name": n, "points": b.n_points, "cells": b.n_cells} for n, b in mesh.boundaries.items()],
        "field_data": {name: values.tolist() for name, values in numbers_of(mesh).items()},
        "times": list(times),
        "table": None if run_table is None else str(run_table.path),
        "params": params,
        "outputs": outputs,
        "pattern": _pattern([run.source for run in sources], paths),
        "named_runs": [],
        "doubts": list(_doubts(mesh, outputs, times if _end_together(sources, times) else (), len(sources), params)),
    }
    if len(sources) > 1 and outputs:
        facts |= _check_runs(sources, facts)
    return facts


def _typical_run(sources: list[RunSource]) -> tuple[RunSource, Mesh]:
    """Of a few runs, take the first with most results, since some may have failed."""
    opened, errors = [], []
    for index in np.unique(np.linspace(0, len(sources) - 1, PROBED_RUNS).astype(int)):
        try:
            opened.append((sources[index], sources[index].open("last")))
        except UnusableRunError as error:
            errors.append(error)
    if not opened:
        raise MultiopError(errors[0].cause) from errors[0]
    return max(opened, key=lambda run: (len(_outputs(run[1])), len(run[1].fields)))


def _end_together(sources: list[RunSource], times: tuple[float, ...]) -> bool:
    """Say whether most of a few runs end with these times. Those of a steady solver count iterations, and do not."""
    probed = sources[:: -(-len(sources) // PROBED_RUNS)] if len(times) > 1 else []
    alike = 0
    for source in probed:
        with suppress(MultiopError):
            alike += times_of(source.source)[-1:] == times[-1:]
    return 2 * alike > len(probed)


def _cell_types(mesh: Mesh) -> dict[str, int]:
    kinds, counts = np.unique(mesh.grid.celltypes if mesh.grid.n_cells else [], return_counts=True)
    names = [require_pyvista().CellType(kind).name.lower().replace("_", " ") for kind in kinds.tolist()]
    return dict(zip(names, counts.tolist(), strict=True))


def _field_facts(name: str, field: MeshField) -> dict[str, Any]:
    finite = field.values[np.isfinite(field.values)]
    return {
        "name": name,
        "location": field.location,
        "boundary": field.boundary,
        "components": field.values.shape[2],
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
        "not_finite": field.values.size - finite.size,
    }


def _outputs(mesh: Mesh) -> list[str]:
    """Propose the fields that look like results: those that vary over the mesh, and follow from no other."""
    varying = {
        name: field
        for name, field in mesh.fields.items()
        if np.isfinite(field.values).all() and (field.values != field.values[:, :1]).any()
    }
    results = [name for name, field in varying.items() if not DERIVED.fullmatch(name)]
    names = results or list(varying)
    return [name for name in names if varying[name].boundary is None] or names * (mesh.times != (0.0,))


def _table_beside(sources: list[RunSource]) -> RunTable | None:
    paths = [source.source for source in sources]
    holder = next((folder for folder in paths[0].parents if all(path.is_relative_to(folder) for path in paths)), None)
    for path in sorted(holder.glob("*.csv"))[:MOST_TABLES_TRIED] if holder else ():
        with suppress(MultiopError):
            table = table_of(sources, path)
            rows = table.rows()
            if 2 * sum(len(own) == 1 for own in rows) > len(rows):
                return table
    return None


def _pattern(runs: list[Path], given: list[Path]) -> list[str]:
    """Spell the runs briefly. For a lone run, spell those that a study would have beside it."""
    first = runs[0].parent if suffix_of(runs[0]) == ".foam" else runs[0]
    if len(given) == 1 and given[0] not in (first, runs[0]):
        return [str(given[0])]
    first = first if first.name not in ("", "..") else first.resolve()
    has_number = without_numbers(first) != name_of(first)
    stem = without_numbers(first) if has_number else "*"
    pattern = first.with_name(stem + first.name.removeprefix(name_of(first)))
    if len(runs) == 1 or Counter(pattern.parent.glob(pattern.name)) == Counter(runs):
        return [str(pattern)]
    return [str(path) for path in given]


def _doubts(mesh: Mesh, outputs: list[str], times: tuple[float, ...], runs: int, params: list[str]) -> Iterator[str]:
    if not outputs:
        is_unsolved = any(holds_initial_values(mesh, field) for field in mesh.fields.values())
        yield "It holds only initial values." if is_unsolved else "It holds no field that varies, so none to learn."
        return
    if runs == 1:
        yield "Each mesh is one sample, so training needs the other runs of the study too."
    if params:
        yield f"Check the table's columns {listing(params)}. One that is a result, such as a drag, needs --output."
    else:
        yield "If the runs differ in more than their shape, list that in a table, and add --table FILE --param NAME."
    yield "A field that was given to the solver, such as a load, needs --input in place of --output."
    if len(times) > 1:
        yield f"The last time is learned. To learn all {len(times)}, write --output {outputs[0]}:t."


def _check_runs(sources: list[RunSource], facts: dict[str, Any]) -> dict[str, Any]:
    runs = {source.name: source.source for source in sources}
    try:
        table = facts["table"] if facts["params"] else None
        study = read_meshes(runs, params=facts["params"], outputs=facts["outputs"], table=table)
    except MultiopError as error:
        return {"doubts": [str(error), *facts["doubts"]]}
    count = int(np.clip(MOST_POINTS_CHECKED // facts["points"], 2, len(study)))
    failed, points = [], []
    for index in np.linspace(0, len(study) - 1, count).round().astype(int).tolist():
        try:
            points.append(study.run(index).mesh.grid.n_points)
        except UnusableRunError as error:
            failed.append({"kind": "failed", "name": error.name, "file": facts["files"][index], "cause": error.cause})
    return {"named_runs": failed, "runs_checked": count, "points_range": [min(points), max(points)] if points else None}

"""Reading what a solver left in each folder of `multiop run` as one sample, with the parameters of its design.

The runs are presented as ordinary files with a sample axis, so a surrogate that learns from them reads any other data.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from multiop.data.arrays.views import replace_values, view_of
from multiop.data.build.variables import lookup
from multiop.data.contents import Array, Contents, Index
from multiop.data.files.run_folder import Run
from multiop.data.formats import FORMATS, open_file
from multiop.data.formats.folders import natural_order
from multiop.data.formats.table import members_of_families
from multiop.data.formats.table.variables import with_families
from multiop.data.schema.checks import reads_as_number
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles, format_spec, split_spec
from multiop.errors import MultiopError, listing, warn

CONVENTION = "a folder of runs"
# So many runs are compared, to tell coordinates from results.
COMPARED_RUNS = 6
MOST_SEARCHED_FILES = 200


def open_runs(runs: Sequence[Run], roles: Roles) -> tuple[list[Contents], Roles]:
    """Open each run as one sample. Return them with the roles, completed by what the user left unsaid."""
    designs = _designs(runs, roles.labels)
    wanted = [spec for spec in roles.specs if split_spec(spec, designs.arrays)[0] not in designs.arrays]
    results = _results(runs, wanted if roles.outputs else [])
    sound = [result for result in results if result is not None]
    compared = sound[:: max(1, len(sound) // COMPARED_RUNS)]
    roles = _completed(roles, designs, compared)
    parsed = roles.parse({*sound[0].arrays, *designs.arrays})
    stated_dims = parsed.dims_by_name()
    in_files = {name: array for name in stated_dims if (array := lookup(sound[0], name)) is not None}
    fields = [name for name in in_files if name not in designs.arrays]
    outputs = [name for name in parsed.names("output") if name in fields]

    is_long = sound[0].is_table and all(stated_dims[name] is None for name in fields)
    lengths = {in_files[name].shape[:1] for name in fields}
    is_long &= len(lengths) == 1 and lengths != {(1,)} and all(len(in_files[name].shape) == 1 for name in outputs)
    if is_long and not roles.coords:
        roles = roles.model_copy(update={"coords": _coordinate_columns(compared, [*stated_dims, *designs.arrays])})
    is_long &= bool(roles.coords)
    per_sample = [
        name for name in fields if name not in parsed.names("coord") or stated_dims[name] not in (None, (name,))
    ]
    axes = {} if is_long else _axis_names(compared, [name for name in fields if name in outputs], stated_dims)
    if not is_long:
        roles = roles.map_specs(lambda spec: _with_sample_dim(spec, per_sample, stated_dims))

    files = []
    for row, (run, result) in enumerate(zip(runs, results, strict=True)):
        result = result or _stand_in(sound[0], outputs)
        arrays = {name: array for name in fields if (array := lookup(result, name)) is not None}
        rows = next(iter(arrays.values())).shape[0] if is_long else 1
        if not is_long:
            arrays = {name: _as_one_sample(arrays[name], axes.get(name)) for name in per_sample if name in arrays}
        arrays |= {name: Array.of(designs.load(name)[[row] * rows]) for name in designs.arrays}
        origin = f"'{run.folder}'"
        files.append(result.adding(arrays, origin=origin, is_table=is_long, roles=roles, convention=CONVENTION))
    return files, roles


def _designs(runs: Sequence[Run], labels: Collection[str]) -> Contents:
    """Return the parameters of all runs. Numbered columns, such as alpha_0 and alpha_1, also form one vector."""
    columns = {}
    for name in runs[0].values:
        if any(name not in run.values for run in runs):
            continue
        cells = [run.values[name] for run in runs]
        are_numbers = name not in labels and all(map(reads_as_number, cells))
        columns[name] = Array.of(np.array([float(cell) for cell in cells] if are_numbers else cells))
    families = with_families({name: column for name, column in columns.items() if column.dtype.kind == "f"})
    vectors = {name: Array.of(array.read(())) for name, array in families.items() if len(array.shape) == 2}
    return Contents(vectors | columns, "the designs")


def _results(runs: Sequence[Run], wanted: Sequence[str]) -> list[Contents | None]:
    """Merge the files of each run that hold the wanted variables. A run that lacks some of them gives None."""
    results: list[Contents | None] = []
    held: list[set[str]] = []
    usual: list[Path] = []
    remarks: list[str] = []
    for run in runs:
        files = _search(run.folder, wanted, usual, remarks)
        usual = [path.relative_to(run.folder) for path in files] or usual
        held.append({spec for spec in wanted if any(_holds(file, spec) for file in files.values())})
        results.append(_merged(list(files.values())) if files else None)
    most = max(held, key=len)
    results = [result if names >= most else None for result, names in zip(results, held, strict=True)]
    if not any(results):
        found = "".join(f" {remark}" for remark in list(dict.fromkeys(remarks))[:3])
        what = listing(wanted) if wanted else "results in a known format"
        raise MultiopError(f"No file in '{runs[0].folder}' or the other runs' folders holds {what}.{found}")
    if lacking := [run.folder.name for run, result in zip(runs, results, strict=True) if result is None]:
        warn(f"The solver reported no error but left no complete result in {listing(lacking)}. Those count as failed.")
    return results


def _holds(file: Contents, spec: str) -> bool:
    array = lookup(file, spec) or lookup(file, split_spec(spec, ())[0])
    return array is not None and array.size > 0


def _search(folder: Path, wanted: Sequence[str], usual: Sequence[Path], remarks: list[str]) -> dict[Path, Contents]:
    """Open files until all that is wanted is found, and note what the others hold. If nothing is, open all."""
    files: dict[Path, Contents] = {}
    missing = list(wanted)
    for path in _candidates(folder, usual):
        is_known = path.suffix.lower() in FORMATS
        # A file of any other name is tried as a table only if the outputs are nowhere else.
        if not is_known and (not wanted or (files and usual and path.relative_to(folder) not in usual)):
            break
        try:
            file = open_file(path)
        except MultiopError as error:
            remarks += [str(error)] if is_known else []
            continue
        still_missing = [spec for spec in missing if not _holds(file, spec)]
        if not wanted or still_missing != missing:
            files[path] = file
        elif is_known:
            remarks.append(f"'{path.name}' has {listing(file.arrays)}.")
        missing = still_missing
        if wanted and not missing:
            break
    return files | _bare_arrays(files)


def _bare_arrays(files: dict[Path, Contents]) -> dict[Path, Contents]:
    """Beside S.npy, open the other .npy files too, since coordinates such as x.npy are among them."""
    folders = {path.parent for path in files if path.suffix == ".npy"}
    return {path: open_file(path) for folder in folders for path in sorted(folder.glob("*.npy")) if path not in files}


def _candidates(folder: Path, usual: Sequence[Path]) -> Iterator[Path]:
    """Yield the files where the last run had its results, and then the others: known formats and late steps first."""
    yield from (folder / path for path in usual if (folder / path).exists())
    paths = [
        path
        for path in folder.rglob("*")
        if (path.is_file() or path.suffix == ".zarr")
        and (relative := path.relative_to(folder)) not in usual
        and not any(part.startswith(".") for part in relative.parts)
        and not any(part.endswith(".zarr") for part in relative.parts[:-1])
    ]
    paths.sort(key=lambda path: natural_order(path.as_posix()), reverse=True)
    paths.sort(key=lambda path: path.suffix.lower() not in FORMATS)
    yield from paths[:MOST_SEARCHED_FILES]


def _merged(files: list[Contents]) -> Contents:
    arrays = {name: array for file in reversed(files) for name, array in file.arrays.items()}
    attributes = {name: value for file in reversed(files) for name, value in file.attributes.items()}
    return Contents(arrays, files[0].origin, attributes, is_table=all(file.is_table for file in files))


def _is_shared(name: str, results: Sequence[Contents]) -> bool:
    """Return whether the runs all hold the same values under this name."""
    first = results[0].load(name)
    return all(name in other.arrays and np.array_equal(other.load(name), first) for other in results[1:])


def _numeric_names(result: Contents) -> list[str]:
    hidden = members_of_families(result)
    return [name for name, array in result.arrays.items() if array.dtype.kind in "iufc" and name not in hidden]


def _completed(roles: Roles, designs: Contents, results: Sequence[Contents]) -> Roles:
    """By default, the parameters are the designs' columns that vary, and the outputs all that differs between runs."""
    if not roles.params and not roles.inputs:
        columns = {name: designs.load(name) for name, array in designs.arrays.items() if len(array.shape) == 1}
        roles = roles.model_copy(update={"params": tuple(n for n, v in columns.items() if len(set(v.tolist())) > 1)})
    if not roles.outputs:
        taken = {*designs.arrays, *roles.parse(results[0].arrays).names()}
        names = [name for name in _numeric_names(results[0]) if name not in taken and not _is_shared(name, results)]
        roles = roles.model_copy(update={"outputs": tuple(names)})
    return roles


def _coordinate_columns(tables: Sequence[Contents], taken: Collection[str]) -> tuple[str, ...]:
    """Take for coordinates the columns that all runs share, from the left, until they tell the rows apart."""
    first = tables[0]
    names = [name for name in _numeric_names(first) if name not in taken and len(first[name].shape) == 1]
    columns = {name: first.load(name) for name in names if len(tables) > 1 and _is_shared(name, tables)}
    columns = {name: values for name, values in columns.items() if np.ptp(values) > 0}
    # A column that counts the rows is no position, unless there is no other.
    columns = {name: values for name, values in columns.items() if not (np.diff(values) == 1).all()} or columns
    chosen: list[str] = []
    for name in columns:
        chosen.append(name)
        points = np.column_stack([columns[name] for name in chosen])
        are_distinct = len(np.unique(points, axis=0)) == len(points)
        if are_distinct and (len(chosen) > 1 or _is_monotonic(columns[name])):
            # Scattered points differ in two coordinates already, and still need their third.
            is_grid = len(points) == np.prod([len(np.unique(column)) for column in points.T])
            if is_grid or len(chosen) == 3:
                break
    return tuple(chosen)


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values.astype(float))
    return bool((steps > 0).all() or (steps < 0).all())


def _axis_names(
    results: Sequence[Contents], outputs: Sequence[str], stated: dict[str, tuple[str, ...] | None]
) -> dict[str, tuple[str, ...]]:
    """Name an output's unnamed axes after the sorted vectors that all runs share, if one alone fits each axis."""
    first = results[0]
    by_length: dict[int, list[str]] = {}
    for name in _numeric_names(first):
        vector = first[name].squeezed(1)
        is_vector = len(vector.shape) == 1 and vector.size > 1 and vector.dtype.kind != "c" and name not in stated
        if is_vector and _is_monotonic(vector.read(())) and _is_shared(name, results):
            by_length.setdefault(vector.size, []).append(name)
    named = {}
    for name in outputs:
        array = lookup(first, name)
        if array is None or array.dims is not None or stated[name] is not None:
            continue
        shape = array.squeezed(0).shape
        fitting = [by_length.get(length, []) if shape.count(length) == 1 else [] for length in shape]
        if any(len(names) == 1 for names in fitting):
            named[name] = tuple(names[0] if len(names) == 1 else f"{name}_{n}" for n, names in enumerate(fitting))
    return named


def _with_sample_dim(spec: str, per_sample: Collection[str], names: Collection[str]) -> str:
    name, dims = split_spec(spec, names)
    if name not in per_sample or dims is None:
        return spec
    return format_spec(name, (SAMPLE, *(dim for dim in dims if dim != SAMPLE)))


def _as_one_sample(array: Array, dims: tuple[str, ...] | None) -> Array:
    """Put a sample axis in front. Unnamed axes of length 1, as MATLAB adds them, are dropped."""
    if array.sizes.get(SAMPLE) == 1:
        return array
    if array.dims is None:
        array = array.squeezed(0)
    dims = dims or array.dims
    if dims is not None:
        dims = (SAMPLE, *("point" if dim == SAMPLE else dim for dim in dims))

    def read(index: Index) -> np.ndarray:
        return np.asarray(array.read(index[1:]))[None][index[:1]]

    return view_of(array, (1, *array.shape), array.dtype, read, dims)


def _stand_in(sound: Contents, outputs: Collection[str]) -> Contents:
    """Return a sound run with NaN for its outputs, which training names as failed and leaves out."""
    arrays = {name: array for name in outputs if (array := lookup(sound, name)) is not None}
    blanks = {name: replace_values(a, np.full(a.shape, np.nan), a.dims) for name, a in arrays.items()}
    return replace(sound, arrays=sound.arrays | blanks)

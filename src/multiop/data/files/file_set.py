"""Opening several files, and presenting their samples as the contents of one."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from multiop.data.align.between_files import in_common_units, on_common_points
from multiop.data.align.time_steps import warn_of_uneven_pairs
from multiop.data.build.axis_names import with_dims
from multiop.data.build.sample_axis import arrange_samples, with_dims_of_arrays
from multiop.data.build.variables import add_variables, source_name
from multiop.data.contents import Contents, Part, SampleOrigin
from multiop.data.conventions import apply_convention, on_common_clock
from multiop.data.files import failed_runs
from multiop.data.files.concatenate import concatenate_parts, sample_count
from multiop.data.files.parameter_table import with_table_rows
from multiop.data.files.restarts import with_restarts_joined
from multiop.data.files.run_folder import finished_runs, is_run_folder
from multiop.data.files.run_results import open_runs
from multiop.data.files.side_by_side import bundle_files, merge_files, without_unused_tables
from multiop.data.files.toml_spec import Job, Selection, expand_pattern, read_description, split_by_file
from multiop.data.formats import format_of, netcdf, open_file
from multiop.data.geometry.per_operator import on_united_points
from multiop.data.schema.checks import as_text
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import ParsedRoles, RoleEntry
from multiop.errors import MultiopError

OnePath = str | os.PathLike[str]
Paths = OnePath | Sequence[OnePath]
AxisNamer = Callable[[Contents, ParsedRoles], dict[str, tuple[str, ...]]]


def job_for(paths: Paths, read_spec: ReadSpec, split: str) -> Job:
    """Expand the patterns among `paths`. A TOML description supplies the files, and replaces `read_spec`."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise MultiopError("Expected the path of a data file, or a list of them. Give arrays in a dict, by name.")
    found = [path for pattern in patterns for path in expand_pattern(os.fspath(pattern), Path())]
    if all(map(is_run_folder, found)):
        runs = finished_runs(found)
        return Job([run.folder for run in runs], read_spec, runs=runs)
    if not any(path.suffix.lower() == ".toml" for path in found):
        return Job(found, read_spec)
    if len(found) > 1:
        raise MultiopError("A description stands alone, in place of the data. List the other files in its `files`.")
    return read_description(found[0], split)


def open_files(job: Job, split: str, trained_times: np.ndarray | None = None) -> list[Contents]:
    """Open the job's files, with the roles of any convention that they follow."""
    if job.runs:
        return open_runs(job.runs, job.read_spec.roles)[0]
    if job.read_spec.one_sample_per_file and len(job.paths) > 1:
        return [failed_runs.open_run(path, split) for path in job.paths]
    return on_common_clock([apply_convention(open_file(path), split) for path in job.paths], trained_times)


def _with_other_splits(file: Contents, read_spec: ReadSpec) -> Contents:
    """Let a file's only array `x_test` stand for `x_train`, since a bare array is named by its file."""

    def without_split(name: str) -> str:
        return re.sub(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])", "", name)

    if len(file.arrays) != 1:
        return file
    wanted = read_spec.roles.parse(file.arrays).names()
    wanted += [source_name(source.array) for source in read_spec.sources.values() if source.array]
    ((stored_name, array),) = file.arrays.items()
    stem = without_split(stored_name)
    if stored_name in wanted or stem == stored_name:
        return file
    return file.adding({name: array for name in wanted if name != stem and without_split(name) == stem})


def make_bundles(files: list[Contents], job: Job, *, is_strict: bool) -> list[Contents]:
    """Make each file's variables, and merge the files that hold the same samples into one bundle.

    With `is_strict`, as for training, a file that holds fields but none of the variables is refused.
    """
    read_spec = job.read_spec
    rows: list[int] = []
    if read_spec.one_sample_per_file:
        files, paths = with_restarts_joined(files, job.paths)
        job = replace(job, paths=paths)
    has_failed = [read_spec.one_sample_per_file and failed_runs.has_failed(file) for file in files]
    if any(has_failed):
        files = failed_runs.with_stand_ins(files, job)
    if not is_strict:
        files = [_with_other_splits(file, read_spec) for file in files]
    if job.table is not None:
        files, rows = with_table_rows(files, job, job.table)
    files = [add_variables(file, read_spec, path) for file, path in zip(files, job.paths, strict=True)]
    files = [
        failed_runs.without_outputs(file, job) if failed else file
        for file, failed in zip(files, has_failed, strict=True)
    ]
    roles = read_spec.roles.parse({name for file in files for name in file.arrays})
    names, coords = roles.names(), roles.names("coord")
    if job.table is not None and job.table.id is None:
        runs: dict[int, list[Contents]] = {}
        for file, row in zip(files, rows, strict=True):
            runs.setdefault(row, []).append(file)
        outputs = roles.names("output")
        needed = [*names, *filter(None, [read_spec.roles.group])]
        files = [merge_files(without_unused_tables(run, needed, outputs), coords, outputs) for run in runs.values()]
    return files if len(files) == 1 else bundle_files(files, names, coords, is_strict=is_strict)


def _bytes_per_value(dtype: np.dtype) -> int:
    return dtype.itemsize if dtype.kind == "c" else max(4, min(8, dtype.itemsize))


def _coord_entries(roles: ParsedRoles) -> tuple[RoleEntry, ...]:
    return tuple(entry for entry in roles.entries if entry.role == "coord")


class FileSet:
    """The selected samples of all files, end to end. No values are read until they are asked for.

    `axes_of` names the axes of each bundle's variables. `per_sample_points` says whether each sample keeps its
    points, and None lets the data decide. With `is_stated`, the axes are named even in a lone file.
    """

    def __init__(
        self,
        bundles: list[Contents],
        job: Job,
        split: str,
        axes_of: AxisNamer,
        per_sample_points: bool | None,
        *,
        is_stated: bool = False,
    ) -> None:
        if job.read_spec.pairs:
            warn_of_uneven_pairs(bundles, job.read_spec.pairs)
        if job.read_spec.causal and len(bundles) > 1:
            per_sample_points = True
        # Long tables from several files must agree on whether their samples share points.
        self._arrangements = [arrange_samples(bundle, job.read_spec, per_sample_points) for bundle in bundles]
        if len({_coord_entries(roles) for _, roles in self._arrangements}) > 1:
            self._arrangements = [arrange_samples(bundle, job.read_spec, True) for bundle in bundles]
        self._first, self._roles = self._arrangements[0]
        self._job, self._split, self._axes_of = job, split, axes_of
        self._per_sample_points = bool(per_sample_points)
        self._is_one_file = len(bundles) == 1 and job.selection == Selection() and not is_stated
        self.can_stream = any(format_of(path).reads_slices for path in job.paths)

    @cached_property
    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        for contents, roles in self._arrangements:
            variables = {n: with_dims(n, contents[n], dims) for n, dims in self._axes_of(contents, roles).items()}
            for name in {*filter(None, [self._roles.group]), *self._first.tags} - set(variables):
                values = contents[name].squeezed(0)
                variables[name] = with_dims(name, values, (SAMPLE,) if values.shape else ())
            parts.append((contents, variables))
        coords = self._coords(parts[0])
        outputs = self._roles.names("output")
        parts = on_united_points(in_common_units(parts, coords), coords)
        return on_common_points(parts, coords, outputs, self._roles.periodic, per_sample_points=self._per_sample_points)

    def _coords(self, part: Part) -> list[str]:
        return [name for name in self._roles.names("coord") if name in part[1]]

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        return self._job.selection.rows([sample_count(part) for part in self._parts], self._split)

    def __len__(self) -> int:
        return sum(map(len, self._rows))

    def origins(self) -> list[SampleOrigin]:
        """Return where each selected sample came from."""
        tags = self._first.tags
        origins = []
        for part, rows in zip(self._parts, self._rows, strict=True):
            file, arrays = part
            count = sample_count(part)
            has_names = len(tags) == 1 and count != 1 and arrays[tags[0]].size == count
            names = as_text(arrays[tags[0]].read(())).ravel() if has_names else None
            for row in rows.tolist():
                name = None if names is None else f"{tags[0]} = {names[row]}"
                origins.append(SampleOrigin(file.origin, None if count == 1 else row, name))
        return origins

    @cached_property
    def bytes_per_sample(self) -> int:
        """The memory that one sample takes once it is loaded, judged by the first file."""
        arrays = [array for array in self._parts[0][1].values() if SAMPLE in array.sizes]
        return max(1, sum(a.size // max(1, a.sizes[SAMPLE]) * _bytes_per_value(a.dtype) for a in arrays))

    def whole(self) -> tuple[Contents, ParsedRoles]:
        """Return all the selected samples, with their roles."""
        return (self._first, self._roles) if self._is_one_file else self._concatenate(self._rows, ())

    def some(self, rows: np.ndarray, per_sample_coords: Collection[str] = ()) -> tuple[Contents, ParsedRoles]:
        """Return the samples at these ascending rows, with their roles.

        The coordinates in `per_sample_coords` stay with each sample, even if these samples all share them.
        """
        picks = split_by_file(rows, [len(selected) for selected in self._rows])
        file_rows = [selected[picked] for selected, picked in zip(self._rows, picks, strict=True)]
        return self._concatenate(file_rows, per_sample_coords)

    def _concatenate(self, rows: list[np.ndarray], per_sample_coords: Collection[str]) -> tuple[Contents, ParsedRoles]:
        with netcdf.kept_open():
            contents = concatenate_parts(self._parts, rows, self._coords(self._parts[0]), per_sample_coords)
        return contents, with_dims_of_arrays(self._roles, contents)

    def first_of_each_label(self) -> np.ndarray:
        """Return the row at which each value of each label first appears."""
        firsts = [np.zeros(0, dtype=int)]
        for name, array in self._parts[0][1].items():
            is_label = array.dtype.kind in "USO" or name in self._roles.labels
            if is_label and array.size == array.sizes.get(SAMPLE, 1) and name != self._roles.group:
                labels = concatenate_parts(
                    [(file, {name: variables[name]}) for file, variables in self._parts], self._rows, (), ()
                )
                firsts.append(np.unique(as_text(labels.load(name)), return_index=True)[1])
        return np.concatenate(firsts)

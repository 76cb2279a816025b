"""Several files, by a recipe, as the contents of one."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from multiop.data.align.between_files import Part, in_common_units, on_common_points
from multiop.data.align.time_steps import warn_of_uneven_pairs
from multiop.data.build.axis_names import with_dims
from multiop.data.build.sample_axis import arranged
from multiop.data.build.variables import derived, explicit, source_name
from multiop.data.contents import Contents, SampleOrigin
from multiop.data.conventions import on_common_clock, recognised
from multiop.data.files import failed_runs
from multiop.data.files.concatenate import joined, sample_count
from multiop.data.files.parameter_table import with_table_rows
from multiop.data.files.restarts import with_restarts_joined
from multiop.data.files.side_by_side import bundled, merged, without_bystanders
from multiop.data.files.toml_spec import Job, Selection, matching, read_description
from multiop.data.formats import format_of, netcdf, open_file
from multiop.data.geometry.per_operator import on_united_points
from multiop.data.schema.checks import as_text
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles, names_in
from multiop.errors import MultiopError

OnePath = str | os.PathLike[str]
Paths = OnePath | Sequence[OnePath]
AxisNamer = Callable[[Contents, Roles], dict[str, tuple[str, ...]]]


def job_for(paths: Paths, recipe: ReadSpec, split: str) -> Job:
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise MultiopError("Expected the path of a data file, or a list of them. Give arrays in a dict, by name.")
    found = [path for pattern in patterns for path in matching(os.fspath(pattern), Path())]
    if not any(path.suffix.lower() == ".toml" for path in found):
        return Job(found, recipe)
    if len(found) > 1:
        raise MultiopError("A description stands alone, in place of the data. List the other files in its `files`.")
    return read_description(found[0], split)


def opened(job: Job, split: str, trained_times: np.ndarray | None = None) -> list[Contents]:
    if job.recipe.one_sample_per_file and len(job.paths) > 1:
        return [failed_runs.open_run(path, split) for path in job.paths]
    return on_common_clock([recognised(open_file(path), split) for path in job.paths], trained_times)


def _with_other_splits(file: Contents, recipe: ReadSpec) -> Contents:
    """`x_test` stands for `x_train`, which matters most for a bare array, named by its file."""

    def without_split(name: str) -> str:
        return re.sub(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])", "", name)

    wanted = names_in(recipe.roles.specs, file.arrays)
    wanted += [source_name(source.array) for source in recipe.sources.values() if source.array]
    if len(file.arrays) != 1:
        return file
    ((own, array),) = file.arrays.items()
    matches = [name for name in wanted if name != own != without_split(own) == without_split(name) != name]
    return file.adding(dict.fromkeys(matches, array)) if own not in wanted else file


def bundles_of(files: list[Contents], job: Job, *, is_strict: bool) -> list[Contents]:
    """The files with their variables made, and those of the same samples as one."""
    recipe = job.recipe
    rows: list[int] = []
    if recipe.one_sample_per_file:
        files, paths = with_restarts_joined(files, job.paths)
        job = replace(job, paths=paths)
    has_failed = [recipe.one_sample_per_file and failed_runs.has_failed(file) for file in files]
    if any(has_failed):
        files = failed_runs.with_stand_ins(files, job)
    if not is_strict:
        files = [_with_other_splits(file, recipe) for file in files]
    if job.table is not None:
        files, rows = with_table_rows(files, job, job.table)
    files = [derived(file, recipe, path) for file, path in zip(files, job.paths, strict=True)]
    files = [
        failed_runs.without_outputs(file, job) if failed else file
        for file, failed in zip(files, has_failed, strict=True)
    ]
    everything = {name for file in files for name in file.arrays}
    names, coords = names_in(recipe.roles.specs, everything), names_in(recipe.roles.coords, everything)
    if job.table is not None and job.table.id is None:
        runs: dict[int, list[Contents]] = {}
        for file, row in zip(files, rows, strict=True):
            runs.setdefault(row, []).append(file)
        outputs = names_in(recipe.roles.outputs, everything)
        needed = [*names, *filter(None, [recipe.roles.group])]
        files = [merged(without_bystanders(own, needed, outputs), coords, outputs) for own in runs.values()]
    return files if len(files) == 1 else bundled(files, names, coords, is_strict=is_strict)


def _bytes_per_value(dtype: np.dtype) -> int:
    return dtype.itemsize if dtype.kind == "c" else max(4, min(8, dtype.itemsize))


class Gathering:
    """The selected samples of all files, end to end. No values are read until they are asked for."""

    def __init__(
        self,
        bundles: list[Contents],
        job: Job,
        split: str,
        axes_of: AxisNamer,
        own_points: bool | None,
        *,
        is_stated: bool = False,
    ) -> None:
        if job.recipe.pairs:
            warn_of_uneven_pairs(bundles, job.recipe.pairs)
        # Long tables from several files must agree on whether their samples share points.
        self._arrangements = [arranged(bundle, job.recipe, own_points) for bundle in bundles]
        if len({roles.coords for _, roles in self._arrangements}) > 1:
            self._arrangements = [arranged(bundle, job.recipe, True) for bundle in bundles]
        self._first, self._roles = self._arrangements[0]
        self._job, self._split, self._axes_of = job, split, axes_of
        self._keeps_own_points = bool(own_points)
        self._is_one_file = len(bundles) == 1 and job.selection == Selection() and not is_stated
        self.can_stream = any(format_of(path).reads_slices for path in job.paths)

    @cached_property
    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        for contents, own_roles in self._arrangements:
            chosen = {n: with_dims(n, contents[n], dims) for n, dims in self._axes_of(contents, own_roles).items()}
            for name in {*filter(None, [self._roles.group]), *self._first.tags} - set(chosen):
                values = contents[name].squeezed(0)
                chosen[name] = with_dims(name, values, (SAMPLE,) if values.shape else ())
            parts.append((contents, chosen))
        coords, outputs = self._coords(parts[0]), names_in(self._roles.outputs, self._first.arrays)
        parts = on_united_points(in_common_units(parts, coords), coords)
        return on_common_points(parts, coords, outputs, self._roles.periodic, keeps_own_points=self._keeps_own_points)

    def _coords(self, part: Part) -> list[str]:
        return [name for name in names_in(self._roles.coords, self._first.arrays) if name in part[1]]

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        return self._job.selection.rows([sample_count(part) for part in self._parts], self._split)

    def __len__(self) -> int:
        return sum(map(len, self._rows))

    def origins(self) -> list[SampleOrigin]:
        """Where each selected sample came from."""
        origins, tags = [], self._first.tags
        for part, rows in zip(self._parts, self._rows, strict=True):
            (file, arrays), is_one_sample = part, sample_count(part) == 1
            has_names = len(tags) == 1 and not is_one_sample and arrays[tags[0]].size == sample_count(part)
            names = as_text(arrays[tags[0]].read(())).ravel() if has_names else None
            for row in rows.tolist():
                name = None if names is None else f"{tags[0]} = {names[row]}"
                origins.append(SampleOrigin(file.origin, None if is_one_sample else row, name))
        return origins

    @cached_property
    def bytes_per_sample(self) -> int:
        arrays = [array for array in self._parts[0][1].values() if SAMPLE in array.sizes]
        return max(1, sum(a.size // max(1, a.sizes[SAMPLE]) * _bytes_per_value(a.dtype) for a in arrays))

    def whole(self) -> tuple[Contents, Roles]:
        return (self._first, self._roles) if self._is_one_file else self._joined(self._rows, ())

    def some(self, rows: np.ndarray, own_points: Collection[str] = ()) -> tuple[Contents, Roles]:
        """Ascending rows. The coordinates in `own_points` stay with each sample, even where these share them."""
        ends = np.cumsum([len(own) for own in self._rows])
        by_part = np.split(rows, np.searchsorted(rows, ends[:-1]))
        each = zip(self._rows, by_part, ends, strict=True)
        return self._joined([own[picks - (end - len(own))] for own, picks, end in each], own_points)

    def _joined(self, rows: list[np.ndarray], own_points: Collection[str]) -> tuple[Contents, Roles]:
        with netcdf.kept_open():
            contents = joined(self._parts, rows, self._coords(self._parts[0]), own_points)
        return contents, explicit(contents, self._roles)

    def first_of_each_label(self) -> np.ndarray:
        firsts = [np.zeros(0, dtype=int)]
        for name, array in self._parts[0][1].items():
            is_label = array.dtype.kind in "USO" or name in self._roles.labels
            if is_label and array.size == array.sizes.get(SAMPLE, 1) and name != self._roles.group:
                labels = joined([(file, {name: chosen[name]}) for file, chosen in self._parts], self._rows, (), ())
                firsts.append(np.unique(as_text(labels.load(name)), return_index=True)[1])
        return np.concatenate(firsts)

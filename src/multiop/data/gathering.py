"""Several files, by a recipe, as the contents of one."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from multiop.data.arranging import arranged
from multiop.data.contents import Array, Contents
from multiop.data.conventions import recognised
from multiop.data.deriving import derived, explicit, source_name
from multiop.data.description import SAMPLE
from multiop.data.description_file import Job, Selection, matching, read_description
from multiop.data.formats import open_file
from multiop.data.joining import bundled, joined, sample_count
from multiop.data.naming import with_dims
from multiop.data.own_spaces import Part
from multiop.data.parameter_table import with_table_rows
from multiop.data.recipe import Recipe
from multiop.data.roles import Roles, split_spec
from multiop.errors import MultiopError

OnePath = str | os.PathLike[str]
Paths = OnePath | Sequence[OnePath]
AxisNamer = Callable[[Contents, Roles], dict[str, tuple[str, ...]]]


def job_for(paths: Paths, recipe: Recipe, split: str) -> Job:
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise MultiopError("Expected the path of a data file, or a list of them. Give arrays in a dict, by name.")
    found = [path for pattern in patterns for path in matching(os.fspath(pattern), Path())]
    if not any(path.suffix.lower() == ".toml" for path in found):
        return Job(found, recipe)
    if len(found) > 1:
        raise MultiopError("A description stands alone, in place of the data. List the other files in its `files`.")
    return read_description(found[0], split)


def opened(job: Job, split: str) -> list[Contents]:
    return [recognised(open_file(path), split) for path in job.paths]


def _with_other_splits(file: Contents, recipe: Recipe) -> Contents:
    """`x_test` stands for `x_train`, which matters most for a bare array, named by its file."""

    def without_split(name: str) -> str:
        return re.sub(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])", "", name)

    wanted = [split_spec(spec, file.arrays)[0] for spec in recipe.roles.specs]
    wanted += [source_name(source.array) for source in recipe.sources.values() if source.array]
    if len(file.arrays) != 1:
        return file
    ((own, array),) = file.arrays.items()
    matches = [name for name in wanted if name != own != without_split(own) == without_split(name) != name]
    return file.adding(dict.fromkeys(matches, array)) if own not in wanted else file


def bundles_of(files: list[Contents], job: Job, *, is_strict: bool) -> list[Contents]:
    files = files if is_strict else [_with_other_splits(file, job.recipe) for file in files]
    if job.table is not None:
        files = with_table_rows(files, job.paths, job.table, job.recipe)
    files = [derived(file, job.recipe, path) for file, path in zip(files, job.paths, strict=True)]
    everything = {name for file in files for name in file.arrays}
    names, coords = (
        [split_spec(s, everything)[0] for s in specs] for specs in (job.recipe.roles.specs, job.recipe.roles.coords)
    )
    return files if len(files) == 1 else bundled(files, names, coords, is_strict=is_strict)


def gathered(
    bundles: list[Contents],
    job: Job,
    split: str,
    axes_of: AxisNamer,
    own_points: bool | None,
    *,
    is_stated: bool = False,
) -> tuple[Contents, Roles]:
    # Long tables from several files must agree on whether their samples share points.
    arrangements = [arranged(bundle, job.recipe, own_points) for bundle in bundles]
    if len({roles.coords for _, roles in arrangements}) > 1:
        arrangements = [arranged(bundle, job.recipe, True) for bundle in bundles]
    first, roles = arrangements[0]
    if len(bundles) == 1 and job.selection == Selection() and not is_stated:
        return first, roles
    parts: list[Part] = []
    for contents, own_roles in arrangements:
        chosen: dict[str, Array] = {
            n: with_dims(n, contents[n], dims) for n, dims in axes_of(contents, own_roles).items()
        }
        for name in {*filter(None, [roles.group]), *first.tags} - set(chosen):
            values = contents[name].squeezed(0)
            chosen[name] = with_dims(name, values, (SAMPLE,) if values.shape else ())
        parts.append((contents, chosen))
    coords = [name for spec in roles.coords if (name := split_spec(spec, first.arrays)[0]) in parts[0][1]]
    contents = joined(parts, job.selection.rows([sample_count(part) for part in parts], split), coords)
    return contents, explicit(contents, roles)

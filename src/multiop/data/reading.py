"""From files to data: open, derive the variables, arrange the samples, join, and assemble."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from multiop.data.arranging import arranged
from multiop.data.assembly import assemble
from multiop.data.contents import Array, Contents
from multiop.data.conventions import recognised
from multiop.data.deriving import derived, explicit, source_name
from multiop.data.description import SAMPLE
from multiop.data.description_file import Job, Selection, matching, read_description
from multiop.data.formats import open_file
from multiop.data.joining import Part, bundled, joined, sample_count
from multiop.data.layout import Layout
from multiop.data.matching import dims_for
from multiop.data.naming import name_axes, with_dims
from multiop.data.operator_data import OperatorData, described, require_task
from multiop.data.parameter_table import with_table_rows
from multiop.data.recipe import Recipe, Source
from multiop.data.roles import Names, Periodic, Roles, split_spec
from multiop.errors import MultiopError, unknown

OnePath = str | os.PathLike[str]
Paths = OnePath | Sequence[OnePath]
AxisNamer = Callable[[Contents, Roles], dict[str, tuple[str, ...]]]


def read(
    paths: Paths,
    *,
    inputs: Names = (),
    params: Names = (),
    outputs: Names = (),
    coords: Names = (),
    periodic: Periodic = (),
    along: Mapping[str, str] | None = None,
    group: str | None = None,
    log: Names = (),
    sample_id: str | None = None,
    split: str = "train",
) -> OperatorData:
    """Read data files, or a TOML description of them. The roles are those of `OperatorData`.

    Files that describe themselves, or follow PDEBench, The Well or DeepXDE, need no roles. Several files add
    samples, or variables. `split` is `train` or `test`, where a description or a file holds both.
    """
    if split not in ("train", "test"):
        raise unknown("split", split, ("train", "test"))
    stated = Roles.given(
        inputs=inputs,
        params=params,
        outputs=outputs,
        coords=coords,
        periodic=periodic,
        along=along,
        group=group,
        log=log,
    )
    job = job_for(paths, Recipe(), split)
    files = opened(job, split)
    roles = stated.over(job.recipe.roles).over(files[0].roles)
    if files[0].roles is not None and files[0].convention is None:
        roles = _keeping_stored_axes(roles, files[0].roles)
    require_task(roles, files[0])
    recipe = job.recipe.changed(roles=roles, sample_id=sample_id or job.recipe.sample_id)

    def name_by_rule(contents: Contents, roles: Roles) -> dict[str, tuple[str, ...]]:
        return {variable.name: variable.dims for variable in name_axes(contents, roles)}

    bundles = _bundles(files, replace(job, recipe=recipe))
    for name in _names(recipe, bundles[0]):
        _require(bundles[0], name, recipe.sources.get(name, Source()))
    return described(*assemble(*_gathered(bundles, replace(job, recipe=recipe), split, name_by_rule, None)), recipe)


def read_for(trained: Layout, remembered: Recipe, paths: Paths, *, with_outputs: bool) -> Contents:
    """New files, read as the training files were. What they lack is left for the caller to report."""
    job = job_for(paths, remembered, "test")
    files, recipe = opened(job, "test"), job.recipe
    if files[0].roles is not None and files[0].convention is None and recipe is remembered:
        recipe = Recipe(roles=Roles.of(trained.description).rewritten(lambda spec: split_spec(spec, ())[0]))
    recipe = recipe.changed(roles=recipe.roles.over(files[0].roles))
    if not with_outputs:
        recipe = recipe.changed(roles=recipe.roles.model_copy(update={"outputs": ()}))
    bundles = _bundles(files, replace(job, recipe=recipe))
    present = bundles[0].arrays
    roles = recipe.roles.rewritten(lambda spec: spec if split_spec(spec, present)[0] in present else None)
    roles = roles.model_copy(
        update={"group": roles.group if roles.group in present or roles.group in recipe.sample_dims else None}
    )
    variables = {variable.name: variable for variable in trained.description.variables}

    def name_as_trained(contents: Contents, roles: Roles) -> dict[str, tuple[str, ...]]:
        specs = dict(split_spec(spec, contents.arrays) for spec in roles.specs)
        is_stated = job.recipe is not remembered or recipe.one_sample_per_file
        grids = {name: (dim,) for dim, name in trained.description.gridded.items() if name in specs}
        return grids | {
            name: dims if dims is not None and is_stated else dims_for(variables[name], contents)
            for name, dims in specs.items()
            if name in variables
        }

    job = replace(
        job,
        recipe=recipe.changed(roles=roles, sample_id=recipe.sample_id if recipe.sample_id in present else None),
    )
    return _gathered(bundles, job, "test", name_as_trained, trained.is_ragged, is_stated=job.recipe is not remembered)[
        0
    ]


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


def _keeping_stored_axes(roles: Roles, stored: Roles) -> Roles:
    """Flags that restate a self-describing file's variables keep its dimensions and their periods."""
    own = {split_spec(spec, ())[0]: spec for spec in stored.specs}
    roles = roles.rewritten(lambda spec: own.get(spec, spec))
    dims = {dim for spec in roles.specs for dim in split_spec(spec, ())[1] or ()}
    periodic = {dim: period for dim, period in stored.periodic.items() if dim in dims}
    along = {dim: target for dim, target in stored.along.items() if {dim, target} <= dims}
    return roles.model_copy(update={"periodic": periodic | roles.periodic, "along": along | roles.along})


def _names(recipe: Recipe, contents: Contents) -> list[str]:
    return [split_spec(spec, contents.arrays)[0] for spec in recipe.roles.specs]


def _require(contents: Contents, name: str, source: Source) -> None:
    if name in contents.arrays:
        return
    if source.attribute is not None:
        raise unknown("attribute", source.attribute, contents.attributes, f" in {contents.origin}")
    raise unknown("variable", source_name(source.array or name), contents.arrays, f" in {contents.origin}")


def _bundles(files: list[Contents], job: Job) -> list[Contents]:
    if job.table is not None:
        files = with_table_rows(files, job.paths, job.table, job.recipe)
    files = [derived(file, job.recipe, path) for file, path in zip(files, job.paths, strict=True)]
    everything = {name for file in files for name in file.arrays}
    names, coords = (
        [split_spec(s, everything)[0] for s in specs] for specs in (job.recipe.roles.specs, job.recipe.roles.coords)
    )
    return files if len(files) == 1 else bundled(files, names, coords)


def _gathered(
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
        if roles.group is not None and roles.group not in chosen:
            values = contents[roles.group].squeezed(0)
            chosen[roles.group] = with_dims(roles.group, values, (SAMPLE,) if values.shape else ())
        parts.append((contents, chosen))
    coords = [name for spec in roles.coords if (name := split_spec(spec, first.arrays)[0]) in parts[0][1]]
    contents = joined(parts, job.selection.rows([sample_count(part) for part in parts], split), coords)
    return contents, explicit(contents, roles)

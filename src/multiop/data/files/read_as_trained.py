"""Reading new files as a surrogate's training files were read."""

from dataclasses import replace

from multiop.data.align.axes import dims_for
from multiop.data.build.long_table import is_by_rows
from multiop.data.contents import Contents
from multiop.data.conventions.trajectories import LATER_TIME
from multiop.data.files.file_set import Gathering, Paths, bundles_of, job_for, opened
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles, split_spec


def read_for(trained: Layout, remembered: ReadSpec, paths: Paths, *, with_outputs: bool) -> Gathering:
    """What the files lack is left for the caller to report."""
    job = job_for(paths, remembered, "test")
    times = trained.coordinates[LATER_TIME] if LATER_TIME in trained.description.gridded else None
    files, recipe, is_described = opened(job, "test", times), job.recipe, job.recipe is not remembered
    if files[0].roles is not None and files[0].convention is None and not is_described:
        recipe = ReadSpec(roles=Roles.of(trained.description).rewritten(lambda spec: split_spec(spec, ())[0]))
    recipe = recipe.changed(roles=recipe.roles.over(files[0].roles, files[0].arrays))
    # A description numbers its samples by pairs, so there the outputs stay.
    if not with_outputs and not (is_described and recipe.pairs):
        outputs = {output.name for output in trained.description.outputs}
        sources = {name: source for name, source in recipe.sources.items() if name not in outputs}
        recipe = recipe.changed(roles=recipe.roles.model_copy(update={"outputs": ()}), sources=sources)
    bundles = bundles_of(files, replace(job, recipe=recipe), is_strict=False)
    recipe = _for_what_is_there(recipe, bundles[0])
    variables = {variable.name: variable for variable in trained.description.variables}

    def name_as_trained(contents: Contents, roles: Roles) -> dict[str, tuple[str, ...]]:
        specs = dict(split_spec(spec, contents.arrays) for spec in roles.specs)
        is_stated = is_described or recipe.one_sample_per_file
        grids = {name: (dim,) for dim, name in trained.description.gridded.items() if name in specs}
        return grids | {
            name: dims if dims is not None and is_stated else dims_for(variables[name], contents)
            for name, dims in specs.items()
            if name in variables
        }

    job = replace(job, recipe=recipe)
    return Gathering(bundles, job, "test", name_as_trained, trained.geometry.varies, is_stated=is_described)


def _for_what_is_there(recipe: ReadSpec, contents: Contents) -> ReadSpec:
    present = contents.arrays
    roles = recipe.roles.rewritten(lambda spec: spec if split_spec(spec, present)[0] in present else None)
    group = roles.group if roles.group in (*present, *recipe.sample_dims) else None
    found = recipe.changed(roles=roles.model_copy(update={"group": group}))
    sample_id = next((name for name in (recipe.sample_id, SAMPLE) if name in present), None)
    return found.changed(sample_id=sample_id if is_by_rows(contents, found) else None)

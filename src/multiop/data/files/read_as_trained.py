"""Reading new files as a surrogate's training files were read."""

from dataclasses import replace

from multiop.data.align.axes import dims_for
from multiop.data.build.long_table import is_long_table
from multiop.data.contents import Contents
from multiop.data.conventions.trajectories import LATER_TIME
from multiop.data.files.file_set import FileSet, OnePath, Paths, job_for, make_bundles, open_files
from multiop.data.files.run_table import with_run_table
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import ParsedRoles, Roles


def read_for(
    trained: Layout, remembered: ReadSpec, paths: Paths, *, with_outputs: bool, table: OnePath | None = None
) -> FileSet:
    """Open files to predict for or to evaluate on. What they lack is left for the caller to report.

    They are read as `remembered`, unless they describe themselves or `paths` is a description.
    """
    job = job_for(paths, remembered, "test")
    is_described = job.read_spec is not remembered
    job = with_run_table(job, table)
    times = trained.coordinates[LATER_TIME] if LATER_TIME in trained.description.gridded else None
    files = open_files(job, "test", times)
    read_spec = job.read_spec
    if files[0].roles is not None and files[0].convention is None and not is_described:
        read_spec = ReadSpec(roles=Roles.of(trained.description, with_dims=False))
    read_spec = read_spec.with_changes(roles=read_spec.roles.over(files[0].roles, files[0].arrays))
    # A description numbers its samples by pairs, so there the outputs stay.
    if not with_outputs and not (is_described and read_spec.pairs):
        outputs = {output.name for output in trained.description.outputs}
        sources = {name: source for name, source in read_spec.sources.items() if name not in outputs}
        read_spec = read_spec.with_changes(roles=read_spec.roles.model_copy(update={"outputs": ()}), sources=sources)
    bundles = make_bundles(files, replace(job, read_spec=read_spec), is_strict=False)
    read_spec = _without_absent_variables(read_spec, bundles[0])
    variables = {variable.name: variable for variable in trained.description.variables}

    def name_as_trained(contents: Contents, roles: ParsedRoles) -> dict[str, tuple[str, ...]]:
        stated_dims = roles.dims_by_name()
        is_stated = is_described or read_spec.one_sample_per_file
        grids = {name: (dim,) for dim, name in trained.description.gridded.items() if name in stated_dims}
        return grids | {
            name: dims if dims is not None and is_stated else dims_for(variables[name], contents)
            for name, dims in stated_dims.items()
            if name in variables
        }

    job = replace(job, read_spec=read_spec)
    return FileSet(bundles, job, "test", name_as_trained, trained.geometry.varies, is_stated=is_described)


def _without_absent_variables(read_spec: ReadSpec, contents: Contents) -> ReadSpec:
    present = contents.arrays
    roles = read_spec.roles.select(lambda name: name in present, present)
    if roles.group not in (*present, *read_spec.sample_dims):
        roles = roles.model_copy(update={"group": None})
    sample_id = None
    if is_long_table(contents, roles.parse(present)):
        sample_id = next((name for name in (read_spec.sample_id, SAMPLE) if name in present), None)
    return read_spec.with_changes(roles=roles, sample_id=sample_id)

"""`read`: from files to data."""

from collections.abc import Mapping
from dataclasses import replace

from multiop.data.build.axis_names import name_axes
from multiop.data.build.variables import source_name
from multiop.data.contents import Contents
from multiop.data.files.file_set import Gathering, Paths, bundles_of, job_for, opened
from multiop.data.files.streamed import StreamedData
from multiop.data.files.toml_spec import Job
from multiop.data.operator_data import OperatorData, require_task
from multiop.data.schema.read_spec import ReadSpec, VariableSource
from multiop.data.schema.roles import Names, Periodic, Roles, split_spec
from multiop.errors import unknown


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
    labels: Names = (),
    vectors: Names = (),
    sample_id: str | None = None,
    split: str = "train",
    stream: bool = False,
) -> OperatorData:
    """Read data files, or a TOML description of them. The roles are those of `OperatorData`.

    Files that describe themselves, or follow PDEBench, The Well or DeepXDE, need no roles. Several files add
    samples, or variables. `split` is `train` or `test`, where a description or a file holds both.

    With `stream`, the values of NetCDF and HDF5 files are read only as they are needed, so that `fit` can train on
    more than fits in memory.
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
        labels=labels,
        vectors=vectors,
    )
    job = job_for(paths, ReadSpec(), split)
    return _read(job, opened(job, split), stated, sample_id, split, stream)


def read_like(paths: Paths, recipe: ReadSpec) -> OperatorData:
    """By the recipe of other files, unless these describe themselves."""
    job = job_for(paths, recipe, "train")
    files = opened(job, "train")
    if files[0].roles is not None and files[0].convention is None and job.recipe is recipe:
        job = replace(job, recipe=ReadSpec())
    return _read(job, files, Roles(), None, "train", stream=True)


def _read(
    job: Job, files: list[Contents], stated: Roles, sample_id: str | None, split: str, stream: bool
) -> OperatorData:
    # The file that states most decides, so that a parameter which the first lacks is missed and not dropped.
    own_roles = max((file.roles for file in files), key=lambda roles: len(roles.specs) if roles else 0)
    names = {*job.recipe.sources, *(name for file in files for name in file.arrays)}
    roles = stated.over(job.recipe.roles, names).over(own_roles, names)
    if files[0].roles is not None and files[0].convention is None:
        roles = _keeping_stored_axes(roles, files[0].roles)
    require_task(roles, files[0])
    recipe = job.recipe.changed(roles=roles, sample_id=sample_id or job.recipe.sample_id)

    def name_by_rule(contents: Contents, roles: Roles) -> dict[str, tuple[str, ...]]:
        return {variable.name: variable.dims for variable in name_axes(contents, roles)}

    bundles = bundles_of(files, replace(job, recipe=recipe), is_strict=split == "train")
    for spec in roles.specs:
        name = _name_meant(spec, bundles[0], recipe)
        _require(bundles[0], name, recipe.sources.get(name, VariableSource()))
    gathering = Gathering(bundles, replace(job, recipe=recipe), split, name_by_rule, None)
    data = StreamedData(gathering, recipe)
    return data if stream and gathering.can_stream else data.loaded()


def _keeping_stored_axes(roles: Roles, stored: Roles) -> Roles:
    """Flags that restate a self-describing file's variables keep its dimensions and their periods."""
    own = {split_spec(spec, ())[0]: spec for spec in stored.specs}
    roles = roles.rewritten(lambda spec: own.get(spec, spec))
    dims = {dim for spec in roles.specs for dim in split_spec(spec, ())[1] or ()}
    periodic = {dim: period for dim, period in stored.periodic.items() if dim in dims}
    along = {dim: target for dim, target in stored.along.items() if {dim, target} <= dims}
    return roles.model_copy(update={"periodic": periodic | roles.periodic, "along": along | roles.along})


def _name_meant(spec: str, contents: Contents, recipe: ReadSpec) -> str:
    """A misspelt `U:3` is reported whole, where other names start with `U:` too."""
    name, dims = split_spec(spec, {*contents.arrays, *recipe.sources})
    has_siblings = any(other.startswith(f"{name}:") for other in contents.arrays)
    is_missing = name not in contents.arrays or (dims is not None and len(dims) == 1 and dims[0].isdecimal())
    return spec if has_siblings and is_missing else name


def _require(contents: Contents, name: str, source: VariableSource) -> None:
    if name in contents.arrays:
        return
    if source.attribute is not None:
        raise unknown("attribute", source.attribute, contents.attributes, f" in {contents.origin}")
    raise unknown("variable", source_name(source.array or name), contents.arrays, f" in {contents.origin}")

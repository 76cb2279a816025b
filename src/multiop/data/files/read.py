"""The function `read`, which turns files into `OperatorData`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multiop.data.align.time_steps import usual_step
from multiop.data.build.axis_names import name_axes
from multiop.data.build.variables import source_name
from multiop.data.contents import Contents
from multiop.data.files.file_set import FileSet, Paths, job_for, make_bundles, open_files
from multiop.data.files.run_results import open_runs
from multiop.data.files.run_table import with_run_table
from multiop.data.files.streamed import StreamedData
from multiop.data.files.toml_spec import Job
from multiop.data.meshes.dispatch import read_if_meshes
from multiop.data.operator_data import OperatorData, require_task
from multiop.data.schema.read_spec import ReadSpec, VariableSource
from multiop.data.schema.roles import Names, ParsedRoles, Periodic, Roles, split_spec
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
    causal: str | None = None,
    split: str = "train",
    stream: bool = False,
    table: str | os.PathLike[str] | None = None,
) -> OperatorData:
    """Read data files, a TOML description of them, or a study with a mesh for each run.

    Several files add samples, or variables. Files that describe themselves, or follow PDEBench, The Well or DeepXDE,
    need no roles. Each name in `inputs`, `params`, `outputs` and `coords` is `NAME` or `NAME:dim,dim,…`, where the
    dimension `sample` counts the cases. A lone name may stand for a list of one.

    Args:
        paths: A path, a pattern such as `runs/*.nc`, or a list of them. A description stands alone.
            Mesh files, OpenFOAM cases, a folder of those and PyVista meshes are each one sample. A folder that
            `run_designs` has filled gives a sample for each finished run.
        inputs: The input functions, such as an initial condition or a forcing.
        params: The numbers, labels or functions that select an operator of the family.
        outputs: The variables to predict. Naming any sets aside the variables that a file or a description lists.
            Without them, the other arguments add to those.
        coords: The variables that give the positions of the points, such as the nodes of a mesh.
        periodic: The dimensions that wrap round, or a dict from each to its period. Without a period, the points
            must be evenly spaced.
        along: A dict from a dimension to another that samples the same physical axis.
        group: A variable with one value for each sample. Samples with equal values stay together in validation.
        log: The variables whose logarithm the models see.
        labels: The parameters to read as categories, even if they are numbers.
        vectors: The vectors and tensors, each as `U` or `Ux,Uy`. The components of one share a scale, whereas every
            other channel is scaled separately.
        sample_id: In a table with a row for each point, the column that says which sample the row belongs to. By
            default, rows form a sample if they share their parameters and inputs.
        causal: The time axis of histories, which may differ in length or be one long record. `fit` then trains a
            causal surrogate.
        split: `train` or `test`, where a description or a file holds both.
        stream: Whether to read the values of NetCDF and HDF5 files only as they are needed, so that `fit` can train
            on more than fits in memory.
        table: A table of parameters with a column that names the runs. Each file is then one sample.
    """
    if split not in ("train", "test"):
        raise unknown("split", split, ("train", "test"))
    arguments: dict[str, Any] = {
        "inputs": inputs,
        "params": params,
        "outputs": outputs,
        "coords": coords,
        "periodic": periodic,
        "along": along,
        "group": group,
        "log": log,
        "labels": labels,
        "vectors": vectors,
    }
    of_samples = {"sample_id": sample_id, "split": split, "causal": causal}
    if (meshes := read_if_meshes(paths, table=table, **of_samples, **arguments)) is not None:
        return meshes
    stated = Roles.given(**arguments)
    job = with_run_table(job_for(paths, ReadSpec(), split), table)
    job = replace(job, read_spec=job.read_spec.with_changes(causal=causal or job.read_spec.causal))
    files, stated = open_runs(job.runs, stated) if job.runs else (open_files(job, split), stated)
    return _read(job, files, stated, sample_id, split, stream)


def read_like(paths: Paths, read_spec: ReadSpec) -> OperatorData:
    """Read training files in the way that earlier ones were read, unless these describe themselves."""
    job = job_for(paths, read_spec, "train")
    files = open_files(job, "train")
    if files[0].roles is not None and files[0].convention is None and job.read_spec is read_spec:
        job = replace(job, read_spec=ReadSpec())
    return _read(job, files, Roles(), None, "train", stream=True)


def _read(
    job: Job, files: list[Contents], stated: Roles, sample_id: str | None, split: str, stream: bool
) -> OperatorData:
    # The file that states most decides, so that a parameter which the first lacks is missed and not dropped.
    file_roles = max((file.roles for file in files), key=lambda roles: len(roles.specs) if roles else 0)
    names = {*job.read_spec.sources, *(name for file in files for name in file.arrays)}
    roles = stated.over(job.read_spec.roles, names).over(file_roles, names)
    if files[0].roles is not None and files[0].convention is None:
        roles = _keeping_stored_axes(roles, files[0].roles)
    require_task(roles, files[0])
    read_spec = job.read_spec.with_changes(roles=roles, sample_id=sample_id or job.read_spec.sample_id)

    def name_by_rule(contents: Contents, roles: ParsedRoles) -> dict[str, tuple[str, ...]]:
        return {variable.name: variable.dims for variable in name_axes(contents, roles)}

    job = replace(job, read_spec=read_spec)
    bundles = make_bundles(files, job, is_strict=split == "train")
    for spec in roles.specs:
        name = _name_meant(spec, bundles[0], read_spec)
        _require(bundles[0], name, read_spec.sources.get(name, VariableSource()))
    file_set = FileSet(bundles, job, split, name_by_rule, None)
    data = StreamedData(file_set, read_spec.with_changes(pair_step=usual_step(bundles, read_spec.pairs)))
    return data if stream and not read_spec.causal and file_set.can_stream else data.load()


def _keeping_stored_axes(roles: Roles, stored: Roles) -> Roles:
    """Give the variables that restate a self-describing file's the dimensions and periods that it stores."""
    stored_specs = dict(zip(stored.parse(()).names(), stored.specs, strict=True))
    roles = roles.map_specs(lambda spec: stored_specs.get(spec, spec))
    dims = {dim for entry in roles.parse(()).entries for dim in entry.dims or ()}
    periodic = {dim: period for dim, period in stored.periodic.items() if dim in dims}
    along = {dim: target for dim, target in stored.along.items() if {dim, target} <= dims}
    return roles.model_copy(update={"periodic": periodic | roles.periodic, "along": along | roles.along})


def _name_meant(spec: str, contents: Contents, read_spec: ReadSpec) -> str:
    """Return the name to look for. A misspelt `U:3` stays whole, where other names start with `U:` too."""
    name, dims = split_spec(spec, {*contents.arrays, *read_spec.sources})
    has_siblings = any(other.startswith(f"{name}:") for other in contents.arrays)
    is_missing = name not in contents.arrays or (dims is not None and len(dims) == 1 and dims[0].isdecimal())
    return spec if has_siblings and is_missing else name


def _require(contents: Contents, name: str, source: VariableSource) -> None:
    if name in contents.arrays:
        return
    if source.attribute is not None:
        raise unknown("attribute", source.attribute, contents.attributes, f" in {contents.origin}")
    raise unknown("variable", source_name(source.array or name), contents.arrays, f" in {contents.origin}")

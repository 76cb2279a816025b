"""Reading new histories as a causal surrogate's training data was read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from multiop.data.build.history_axes import arrange_histories
from multiop.data.contents import Contents, from_memory
from multiop.data.files.file_set import FileSet, Paths, job_for, make_bundles, open_files
from multiop.data.operator_data import OperatorData
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import ParsedRoles

Source = OperatorData | xr.Dataset | Mapping[str, Any] | Contents | Paths


def read_histories(remembered: ReadSpec, source: Source) -> Contents:
    """Return files or data in memory with every axis named. What they lack is left for the caller to report."""
    if isinstance(source, os.PathLike | Sequence):
        return _read_files(remembered, source)
    contents = from_memory(source.dataset if isinstance(source, OperatorData) else source)
    read_spec = _without_absent(remembered, contents)
    return arrange_histories(contents, read_spec.roles.parse(contents.arrays), str(remembered.causal))[0]


def _read_files(remembered: ReadSpec, paths: Paths) -> Contents:
    job = job_for(paths, remembered, "test")
    files = open_files(job, "test")
    read_spec = job.read_spec.with_changes(causal=remembered.causal)
    if job.read_spec is remembered and files[0].roles is not None and files[0].convention is None:
        read_spec = ReadSpec(roles=files[0].roles, causal=remembered.causal)
    bundles = make_bundles(files, replace(job, read_spec=read_spec), is_strict=False)
    job = replace(job, read_spec=_without_absent(read_spec, bundles[0]))
    return FileSet(bundles, job, "test", _stated_axes, None).whole()[0]


def _stated_axes(contents: Contents, roles: ParsedRoles) -> dict[str, tuple[str, ...]]:
    return {name: dims for _, name, dims in roles.entries if dims is not None}


def _without_absent(read_spec: ReadSpec, contents: Contents) -> ReadSpec:
    present = contents.arrays
    roles = read_spec.roles.select(lambda name: name in present, present).model_copy(update={"group": None})
    candidates = (read_spec.sample_id, SAMPLE if contents.is_table else None)
    return read_spec.with_changes(roles=roles, sample_id=next((name for name in candidates if name in present), None))

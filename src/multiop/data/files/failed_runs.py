"""In a folder of runs, a file with no values stands for a run that failed before it wrote any."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from multiop.data.arrays.unit_conversion import name_some
from multiop.data.arrays.views import replace_values
from multiop.data.build.variables import add_variables
from multiop.data.contents import Contents
from multiop.data.conventions import apply_convention
from multiop.data.files.toml_spec import Job
from multiop.data.formats import open_file
from multiop.errors import MultiopError, warn

LONGEST_HEADING = 2**16
# A row that starts with a number, or a byte that no text has.
VALUES = re.compile(rb"(?m)^[ \t\"(]*[-+]?\.?\d|\x00")


def open_run(path: Path, split: str) -> Contents:
    """Open one run's file. A run that wrote nothing, or only a heading, has no arrays."""
    nothing = Contents({}, f"'{path}'")
    try:
        file = apply_convention(open_file(path), split)
    except MultiopError:
        if _is_only_a_heading(path):
            return nothing
        raise
    has_numbers = any(array.size and array.dtype.kind not in "USO" for array in file.arrays.values())
    return file if has_numbers or not _is_only_a_heading(path) else nothing


def _is_only_a_heading(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size <= LONGEST_HEADING and not VALUES.search(path.read_bytes())
    except OSError:
        return False


def has_failed(file: Contents) -> bool:
    """Return whether a file has no values, as where a NetCDF file's run wrote no time step."""
    largest = max(file.arrays.values(), key=lambda array: len(array.shape), default=None)
    return largest is None or largest.size == 0


def series_of(path: Path) -> str:
    """Return a file's name without its numbers, which files of one kind share."""
    return re.sub(r"[-+.\d]+", "", path.name)


def with_stand_ins(files: list[Contents], job: Job) -> list[Contents]:
    """Give each failed run the variables of a sound one, so that the samples keep their numbers."""
    failed = [file for file in files if has_failed(file)]
    if not failed:
        return files
    sound = {series_of(path): file for file, path in zip(files, job.paths, strict=True) if not has_failed(file)}
    completed = []
    for file, path in zip(files, job.paths, strict=True):
        if has_failed(file):
            template = sound.get(series_of(path), next(iter(sound.values()), None))
            if template is None or _holds_inputs_or_params(template, job):
                raise MultiopError(
                    f"{file.origin} holds no values, as if its run had failed at the start. Run it again, or remove "
                    "the file."
                )
            file = replace(template, origin=file.origin)
        completed.append(file)
    warn(f"There are no values in {name_some(file.origin for file in failed)}. Such a file counts as a failed run.")
    return completed


def _holds_inputs_or_params(file: Contents, job: Job) -> bool:
    """Return whether inputs or parameters would have to come from the file itself."""
    held = add_variables(file, job.read_spec, None).arrays
    is_keyed_inside = job.table is not None and job.table.id is not None
    return is_keyed_inside or any(name in held for name in job.read_spec.roles.parse(held).names("input", "param"))


def without_outputs(file: Contents, job: Job) -> Contents:
    """Make a stand-in's outputs NaN throughout, so that training leaves it out."""
    names = job.read_spec.roles.parse(file.arrays).names("output")
    outputs = {name: file[name] for name in names if name in file.arrays}
    return file.adding(
        {
            name: replace_values(
                array, np.full(array.shape, np.nan, np.result_type(array.dtype, np.float32)), array.dims
            )
            for name, array in outputs.items()
            if array.dtype.kind in "biufc"
        }
    )

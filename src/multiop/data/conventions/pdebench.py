"""PDEBench (Takamoto et al., 2022): one HDF5 file for each parameter value."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from multiop.data.contents import Array, Contents
from multiop.data.conventions.trajectories import STORED_TIME, first_and_later, time_axes, with_times
from multiop.data.formats.lazy_arrays import stack_arrays
from multiop.data.formats.limits import LARGEST_DESCRIPTION
from multiop.data.schema.checks import reads_as_number
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, warn

FIELDS = ("tensor", "data", "density", "pressure", "Vx", "Vy", "Vz")
SIMULATION_BLOCK = re.compile(r"^sim:\n((?: +.*\n?)+)", re.MULTILINE)


def recognise(contents: Contents) -> Contents | None:
    """Add the inputs, parameters and outputs of a PDEBench file, or return None for any other file."""
    return _incompressible_flow(contents) or _on_stored_grid(contents)


def _on_stored_grid(contents: Contents) -> Contents | None:
    """Recognise the files that store their grid, which are all but those of incompressible flow."""
    stored = contents.arrays
    axes = {axis: stored[f"{axis}-coordinate"] for axis in "txyz" if f"{axis}-coordinate" in stored}
    for axis in "txyz":
        # Files with a group for each sample repeat the grid in every group.
        repeated = stored.get(f"grid/{axis}")
        if repeated is not None and len(repeated.shape) == 2:
            axes[axis] = repeated[0]
    times = axes.pop("t", None)
    grid = tuple(axis.size for axis in axes.values())
    fields = {name: _with_one_sample_axis(name, stored[name], grid, times) for name in FIELDS if name in stored}
    fields = {name: field for name, field in fields.items() if field.shape[2:][: len(grid)] == grid}
    if not fields or not axes:
        return None

    arrays = {name: axis.named(name) for name, axis in axes.items()}
    params = {
        name: Array.of(np.asarray(value, dtype=np.float64).reshape(()), ())
        for name, value in contents.attributes.items()
        if name not in stored and np.size(value) == 1 and np.asarray(value).dtype.kind in "iuf"
    }
    params |= _constants_in_config(contents)
    first = next(iter(fields.values()))
    if "nu" in stored and first.shape[1] == 1 and stored["nu"].shape[1:] == grid:
        # Darcy flow is steady, and its `nu` is the input field.
        arrays |= {
            "coefficient": stored["nu"].named(SAMPLE, *axes),
            "solution": first[:, 0].named(SAMPLE, *axes),
        }
        inputs, outputs = ["coefficient"], ["solution"]
    elif times is not None and times.size >= first.shape[1] > 1:
        # The stored times run one past the data.
        arrays |= time_axes(times[: first.shape[1]])
        if len(fields) == 1:
            inputs, outputs = ["u0"], ["solution"]
        else:
            inputs = [f"initial_{name}" for name in fields]
            outputs = [f"later_{name}" for name in fields]
        for (name, field), initial, later in zip(fields.items(), inputs, outputs, strict=True):
            trajectories = field.named(*(SAMPLE, STORED_TIME, *axes, "channel")[: len(field.shape)])
            arrays[initial], arrays[later] = first_and_later(trajectories)
            if field.shape == stored[name].shape:
                arrays[name] = trajectories
    else:
        return None
    roles = Roles.given(inputs=inputs, params=list(params), outputs=outputs)
    return contents.adding(arrays | params, roles=roles, convention="PDEBench")


def _with_one_sample_axis(name: str, field: Array, grid: tuple[int, ...], times: Array | None) -> Array:
    """Give a field one axis of samples. The generators write one more, for their devices, and shock tubes none."""
    leading = field.shape[: len(field.shape) - len(grid)]
    if name == "data" or times is None or not leading or field.shape[len(leading) :] != grid:
        return field
    if len(leading) == 1 and times.size - leading[0] in (0, 1):
        return stack_arrays([field])
    if len(leading) == 3 and times.size - leading[2] in (0, 1):
        devices, batch, _ = leading
        if devices == 1:
            return field[0]
        return stack_arrays([field[device, row] for device in range(devices) for row in range(batch)])
    return field


def _incompressible_flow(contents: Contents) -> Contents | None:
    """Recognise the files in which a steady force drives a velocity that moves particles. They store no grid."""
    if not {"velocity", "particles", "force", "t"} <= contents.arrays.keys():
        return None
    velocity, particles, force = (contents[name] for name in ("velocity", "particles", "force"))
    points = velocity.shape[:-1]
    if len(points) != 4 or contents["t"].shape != points[:2]:
        return None
    if particles.shape != (*points, 1) or force.shape != (points[0], *velocity.shape[2:]):
        return None
    # The arrays are made at full length, and a run that stops early leaves zeros in the rest.
    frames = int(contents.attributes.get("latestIndex", points[1] - 1)) + 1
    if frames < 2:
        raise MultiopError(f"The run in {contents.origin} stopped before its second frame. Leave the file out.")
    if frames < points[1]:
        warn(f"The run in {contents.origin} wrote only {frames} of its {points[1]} frames. The rest are left out.")

    dims = (SAMPLE, STORED_TIME, "x", "y")
    fields = {
        "velocity": replace(velocity[:, :frames], is_vector=True).named(*dims, "component"),
        "particles": particles[:, :frames, :, :, 0].named(*dims),
    }
    arrays = {"force": replace(force, is_vector=True).named(SAMPLE, "x", "y", "component")}
    for name, field in fields.items():
        arrays[f"initial_{name}"], arrays[f"later_{name}"] = first_and_later(field)
    viscosity = str(_parse_yaml(str(contents.attributes.get("config", ""))).get("NU"))
    params = {"NU": Array.of(np.array(float(viscosity)), ())} if reads_as_number(viscosity) else {}
    roles = Roles.given(
        inputs=[*(f"initial_{name}" for name in fields), "force"],
        params=list(params),
        outputs=[f"later_{name}" for name in fields],
    )
    known = contents.adding(arrays | params, roles=roles, convention="PDEBench")
    return with_times(known, contents.load("t")[:, :frames], points[0])


def _parse_yaml(text: str) -> dict[Any, Any]:
    try:
        settings = yaml.safe_load(text[:LARGEST_DESCRIPTION])
    except (yaml.YAMLError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}


def _simulation_settings(text: str) -> dict[str, str]:
    """Give the values under `sim` as text. Parsing YAML is so slow that Hydra's plain layout is matched instead."""
    if block := SIMULATION_BLOCK.search(text):
        indent = len(block[1]) - len(block[1].lstrip(" "))
        entries = re.findall(rf"(?m)^ {{{indent}}}(\w+): +([^#\n]+)", block[1])
        return {name: value.strip(" \r'\"") for name, value in entries}
    settings = _parse_yaml(text).get("sim") if "sim" in text else None
    if not isinstance(settings, dict):
        return {}
    return {str(name): str(value) for name, value in settings.items() if isinstance(value, int | float | str)}


def _constants_in_config(contents: Contents) -> dict[str, Array]:
    """Give the physical constants in each sample's `config`."""
    config = contents.arrays.get("config")
    if config is None or config.dtype.kind != "U" or len(config.shape) != 1:
        return {}
    samples = [_simulation_settings(text) for text in contents.load("config").tolist()]
    constants = {}
    for name in samples[0]:
        words = [settings.get(name, "") for settings in samples]
        # Whole numbers throughout are seeds and grid sizes.
        is_constant = all(map(reads_as_number, words)) and not all(word.lstrip("+-").isdecimal() for word in words)
        if is_constant and name not in contents.arrays and name != "t":
            constants[name] = Array.of(np.array([float(word) for word in words]), (SAMPLE,))
    return constants

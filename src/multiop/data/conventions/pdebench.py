"""PDEBench (Takamoto et al., 2022): one HDF5 file for each parameter value."""

import numpy as np
import yaml

from multiop.data.contents import Array, Contents
from multiop.data.conventions.trajectories import STORED_TIME, first_and_later, time_axes
from multiop.data.description import SAMPLE
from multiop.data.formats.limits import LARGEST_DESCRIPTION
from multiop.data.roles import Roles

FIELDS = ("tensor", "data", "density", "pressure", "Vx", "Vy", "Vz")


def recognise(contents: Contents) -> Contents | None:
    stored = contents.arrays
    axes = {axis: stored[name] for axis in "txyz" if (name := f"{axis}-coordinate") in stored}
    axes |= {
        axis: stored[name][0] for axis in "txyz" if (name := f"grid/{axis}") in stored and len(stored[name].shape) == 2
    }
    times = axes.pop("t", None)
    grid = tuple(axis.size for axis in axes.values())
    fields = {name: stored[name] for name in FIELDS if name in stored and stored[name].shape[2:][: len(grid)] == grid}
    if not fields or not axes:
        return None

    arrays = {name: axis.named(name) for name, axis in axes.items()}
    params = {
        name: Array.of(np.asarray(value, dtype=np.float64).reshape(()), ())
        for name, value in contents.attributes.items()
        if name not in stored and np.size(value) == 1 and np.asarray(value).dtype.kind in "iuf"
    } | _configured(contents)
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
        inputs = ["u0"] if len(fields) == 1 else [f"initial_{name}" for name in fields]
        outputs = ["solution"] if len(fields) == 1 else [f"later_{name}" for name in fields]
        for (name, field), initial, later in zip(fields.items(), inputs, outputs, strict=True):
            dims = (SAMPLE, STORED_TIME, *axes, "channel")[: len(field.shape)]
            arrays[name] = field.named(*dims)
            arrays[initial], arrays[later] = first_and_later(arrays[name])
    else:
        return None
    roles = Roles.given(inputs=inputs, params=list(params), outputs=outputs)
    return contents.adding(arrays | params, roles=roles, convention="PDEBench")


def _configured(contents: Contents) -> dict[str, Array]:
    """The physical constants under `sim` in each sample's YAML `config`."""
    if "config" not in contents.arrays or contents["config"].dtype.kind != "U":
        return {}
    texts = contents.load("config").tolist()
    try:
        parsed = {text: yaml.safe_load(text[:LARGEST_DESCRIPTION])["sim"] for text in set(texts)}
        settings = {name: [parsed[text][name] for text in texts] for name in parsed[texts[0]]}
        # Whole numbers throughout are seeds and grid sizes.
        columns = {
            name: [_number(value) for value in values]
            for name, values in settings.items()
            if name not in contents.arrays and not all(isinstance(value, int) for value in values)
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
    return {
        str(name): Array.of(np.array(values), (SAMPLE,))
        for name, values in columns.items()
        if None not in values and name != "t"
    }


def _number(value: object) -> float | None:
    """YAML reads 1e-3 as text."""
    try:
        return float(value) if isinstance(value, int | float | str) else None
    except ValueError:
        return None

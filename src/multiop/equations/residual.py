"""How well a solution on its stored grid satisfies its equation."""

import math

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from multiop.data.schema.axis import Axis
from multiop.data.schema.description import SAMPLE
from multiop.equations.custom.expression import parse_system
from multiop.equations.custom.formulas import Formulas
from multiop.equations.family import Family
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.errors import MultiopError, listing

WIDEST_STENCIL = 7


def residuals(family: Family, dataset: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return ∂u − F(u) as (sample, value), and each sample's ‖∂u‖, where ∂ is the highest time derivative.

    Derivatives are spectral in space and central differences in time, so the first and last few times are left out.
    """
    dims = (SAMPLE, "t", *family.periods)
    values = _checked_symbols(family, dataset)
    coordinates = {dim: dataset[dim] for dim in dims[1:]}
    symbols = {name: _align(value, dims) for name, value in (values | coordinates).items()}
    grid = PeriodicGrid(family.periods, [dataset.sizes[axis] for axis in family.periods])
    unknowns = {name for name, value in values.items() if value.name in family.roles["outputs"]}
    system = parse_system(family.text, set(values) - unknowns, family.periods)

    times = Axis(dataset["t"].values)
    reach = max(1, min(WIDEST_STENCIL, len(times) - 1) // 2)

    def derivative(name: str, order: int) -> Tensor:
        offsets = np.arange(-reach, reach + 1)
        weights = math.factorial(order) * np.linalg.inv(np.vander(offsets, increasing=True))[order]
        return symbols[name].unfold(1, len(offsets), 1) @ torch.from_numpy(weights / times.spacing**order)

    inner = {name: value[:, reach:-reach] if value.shape[1] > 1 else value for name, value in symbols.items()}
    rates = Formulas(grid, inner | {f"{name}_t": derivative(name, 1) for name in system.orders}).rates(system)
    left = torch.stack([derivative(name, order) for name, order in system.orders.items()], dim=1)
    right = torch.stack([rates[name].expand_as(left[:, 0]) for name in system.orders], dim=1)
    return (left - right).flatten(1).numpy(), left.flatten(1).norm(dim=1).numpy()


def _checked_symbols(family: Family, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    if not family.text:
        raise MultiopError("A solver function has no equation to take a residual of. Give the equation as text.")
    if family.residual_unsupported_reason:
        raise MultiopError(f"The residual of this equation cannot be measured. {family.residual_unsupported_reason}")
    needed = [*family.roles["params"], *family.roles["outputs"], "t", *family.periods]
    if set(needed) - set(dataset.variables):
        raise MultiopError(
            f"The residual of this equation needs the variables {listing(needed)}, but the data has "
            f"{listing(dataset.variables)}. Check the equation, and the names."
        )
    times = Axis(dataset["t"].values)
    covers_periods = all(
        Axis(dataset[axis].values, period).ring == dataset.sizes[axis] for axis, period in family.periods.items()
    )
    has_all_dims = all(set(dataset[name].dims) == {SAMPLE, "t", *family.periods} for name in family.roles["outputs"])
    if len(times) < 3 or not times.is_even or not covers_periods or not has_all_dims:
        periods = " and ".join(f"{axis} evenly round its period of {p:g}" for axis, p in family.periods.items())
        raise MultiopError(f"The residual of this equation needs three or more evenly spaced times, and {periods}.")
    return family.symbols(dataset)


def _align(value: xr.DataArray, dims: tuple[str, ...]) -> Tensor:
    """Return the values in float64 with exactly `dims`, of length 1 where they do not vary."""
    variable = value.variable.squeeze([dim for dim in value.dims if dim not in dims and value.sizes[dim] == 1])
    if set(variable.dims) - set(dims):
        raise MultiopError(f"'{value.name}' has the dimensions {listing(value.dims)}, which this equation does not.")
    return torch.from_numpy(np.array(variable.set_dims(dims).values, dtype=np.float64))

"""The keys of a custom equation, in TOML or in Python, and the random quantities that they describe."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from multiop.data.schema.description import Record
from multiop.equations.numerics.periodic_grid import PeriodicGrid

MOST_BUMPS = 3
DEFAULT_MODES = 4
OVERSAMPLING = 4


def _check_rising(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] < pair[1]:
        raise ValueError("the first number must be below the second")
    return pair


Range = Annotated[tuple[float, float], AfterValidator(_check_rising)]


class Quantity(Record):
    """A parameter or initial condition: a constant, a formula, a random number or a random function of space."""

    value: float | None = None
    formula: str | None = None
    range: Range | None = None
    ood: Range | None = None
    log: bool = False
    field: Literal["gaussian", "sines", "bumps"] | None = None
    length: PositiveFloat | None = None
    """The correlation length, or a bump's width. By default it is a tenth of the period."""
    modes: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> "Quantity":
        kinds_given = [kind for kind in (self.value, self.formula, self.range or self.field) if kind is not None]
        if len(kinds_given) != 1:
            raise ValueError("give one of a number, a formula, a range such as [0.1, 0.2], and a field")
        if self.log and (self.range is None or self.range[0] <= 0 or (self.ood and self.ood[0] <= 0)):
            raise ValueError("log = true needs a range above 0")
        if self.length and self.field not in ("gaussian", "bumps"):
            raise ValueError('a length needs field = "gaussian" or "bumps"')
        if self.modes and self.field != "sines":
            raise ValueError('modes needs field = "sines"')
        return self

    def draw(self, random: np.random.Generator, count: int, grid: PeriodicGrid, *, ood: bool) -> np.ndarray:
        """Draw `count` numbers that are uniform in the range, or functions that each span it."""
        ends = np.array(self.range or (-1.0, 1.0))
        if ood and self.ood:
            ends = np.array(self.ood)
        low, high = np.log(ends) if self.log else ends
        fractions = self._draw_functions(random, count, grid) if self.field else random.random(count)
        values = low + (high - low) * fractions
        return (np.exp(values) if self.log else values).astype(np.float32)

    def _draw_functions(self, random: np.random.Generator, count: int, grid: PeriodicGrid) -> np.ndarray:
        """Draw random functions on the grid, each scaled to span [0, 1]."""
        length = self.length or min(grid.periods.values()) / 10
        if self.field == "bumps":
            draws = torch.from_numpy(random.random((count, MOST_BUMPS, 1 + len(grid.shape))))
            # The first bump has height 1, and each other one is absent half of the time.
            heights = (2 * draws[..., 0] - 1).clamp_min(0).index_fill(1, torch.tensor(0), 1.0)
            turns = torch.tensordot(draws[..., 1:], torch.stack(list(grid.numbers.values())), dims=1)
            bumps = torch.einsum("sb,sb...->s...", heights.to(torch.complex128), (-2j * torch.pi * turns).exp())
            spectrum = bumps * (length**2 / 2 * grid.laplacian).exp()
        else:
            spectrum = grid.spectrum(torch.from_numpy(random.standard_normal((count, *grid.shape))))
            is_low = torch.stack(list(grid.numbers.values())).abs().amax(dim=0) <= (self.modes or DEFAULT_MODES)
            spectrum = spectrum * (is_low if self.field == "sines" else (length**2 / 4 * grid.laplacian).exp())
        fields = grid.field(spectrum * (grid.laplacian != 0))
        # The solver also sees the function between the stored points.
        fine = grid.refined(OVERSAMPLING)
        extremes = torch.stack([torch.stack(fine.interpolate(field).aminmax()) for field in fields])
        low, high = extremes.T.reshape(2, count, *[1] * len(grid.shape))
        return ((fields - low) / (high - low + 1e-300)).numpy()


def _as_quantity(value: Any) -> Any:
    """Expand the short forms: a field's name, a formula, a range, or a number."""
    if isinstance(value, str):
        return {"field": value} if value in ("gaussian", "sines", "bumps") else {"formula": value}
    if isinstance(value, list | tuple):
        return {"range": value}
    return value if isinstance(value, dict) else {"value": value}


Quantities = dict[str, Annotated[Quantity, BeforeValidator(_as_quantity)]]


class EquationSpec(Record):
    """The contents of an equation's TOML file. `OwnEquation` describes each key."""

    equation: Annotated[tuple[str, ...], BeforeValidator(lambda text: [text] if isinstance(text, str) else text)]
    x: Range = (0.0, 1.0)
    y: Range | None = None
    points: Annotated[int, Field(ge=8, le=4096)] = 64
    time: PositiveFloat = 1.0
    snapshots: Annotated[int, Field(ge=1, le=4096)] = 16
    tolerance: Annotated[float, Field(ge=1e-7, lt=1)] = 1e-3
    parameters: Quantities = {}
    initial: Quantities = {}

"""The keys of a custom equation, in TOML or in Python, and the random quantities that they describe."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator
from torch import Tensor

from multiop.data.formats.toml import validate_toml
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


class Window:
    """The stored points, as part of the periodic grid on which random functions are drawn.

    Along a bounded axis that grid is twice as long, so that the two ends are independent.
    """

    def __init__(self, lengths: Mapping[str, float], points: int, bounded: Collection[str]) -> None:
        self.lengths = lengths
        self.shape = (points,) * len(lengths)
        self._is_bounded = [axis in bounded for axis in lengths]
        periods = {axis: 2 * length if axis in bounded else length for axis, length in lengths.items()}
        self.grid = PeriodicGrid(periods, [2 * (points - 1) if axis in bounded else points for axis in lengths])

    def cut(self, fields: Tensor, refinement: int = 1) -> Tensor:
        """Take the domain out of fields on the grid, or on one that is so many times as fine."""
        for axis, n, is_bounded in zip(self.grid.axes, self.shape, self._is_bounded, strict=True):
            if is_bounded:
                fields = fields.narrow(axis, 0, refinement * (n - 1) + 1)
        return fields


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

    def draw(self, random: np.random.Generator, count: int, window: Window, *, ood: bool) -> np.ndarray:
        """Draw `count` numbers that are uniform in the range, or functions that each span it."""
        ends = np.array(self.range or (-1.0, 1.0))
        if ood and self.ood:
            ends = np.array(self.ood)
        low, high = np.log(ends) if self.log else ends
        fractions = self._draw_functions(random, count, window) if self.field else random.random(count)
        values = low + (high - low) * fractions
        return (np.exp(values) if self.log else values).astype(np.float32)

    def _draw_functions(self, random: np.random.Generator, count: int, window: Window) -> np.ndarray:
        """Draw random functions on the stored points, each scaled to span [0, 1]."""
        grid = window.grid
        length = self.length or min(window.lengths.values()) / 10
        if self.field == "bumps":
            draws = torch.from_numpy(random.random((count, MOST_BUMPS, 1 + len(grid.shape))))
            # The first bump has height 1, and each other one is absent half of the time.
            heights = (2 * draws[..., 0] - 1).clamp_min(0).index_fill(1, torch.tensor(0), 1.0)
            shares = torch.tensor([window.lengths[axis] / period for axis, period in grid.periods.items()])
            turns = torch.tensordot(shares * draws[..., 1:], torch.stack(list(grid.numbers.values())), dims=1)
            bumps = torch.einsum("sb,sb...->s...", heights.to(torch.complex128), (-2j * torch.pi * turns).exp())
            spectrum = bumps * (length**2 / 2 * grid.laplacian).exp()
        else:
            spectrum = grid.spectrum(torch.from_numpy(random.standard_normal((count, *grid.shape))))
            is_low = torch.stack(list(grid.numbers.values())).abs().amax(dim=0) <= (self.modes or DEFAULT_MODES)
            spectrum = spectrum * (is_low if self.field == "sines" else (length**2 / 4 * grid.laplacian).exp())
        fields = grid.field(spectrum * (grid.laplacian != 0))
        # The solver also sees the function between the stored points.
        fine = grid.refined(OVERSAMPLING)
        inside = (window.cut(fine.interpolate(field), OVERSAMPLING) for field in fields)
        extremes = torch.stack([torch.stack(field.aminmax()) for field in inside])
        low, high = extremes.T.reshape(2, count, *[1] * len(grid.shape))
        return ((window.cut(fields) - low) / (high - low + 1e-300)).numpy()


def _as_quantity(value: Any) -> Any:
    """Expand the short forms: a field's name, a formula, a range, or a number."""
    if isinstance(value, str):
        return {"field": value} if value in ("gaussian", "sines", "bumps") else {"formula": value}
    if isinstance(value, list | tuple):
        return {"range": value}
    return value if isinstance(value, dict) else {"value": value}


Quantities = dict[str, Annotated[Quantity, BeforeValidator(_as_quantity)]]


def _as_texts(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f'Write an equation in quotes, such as "u = {value}"')
    return [value] if isinstance(value, str) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]


class Boundary(Record):
    """The conditions on each side, one for each unknown. `all` serves the sides that have none of their own."""

    all: Texts = ()
    left: Texts = ()
    right: Texts = ()
    bottom: Texts = ()
    top: Texts = ()

    @property
    def stated(self) -> dict[str, tuple[str, ...]]:
        """The entries that were given."""
        return {side: texts for side, texts in self if texts}


class EquationSpec(Record):
    """The contents of an equation's TOML file. `OwnEquation` describes each key."""

    equation: Texts
    x: Range = (0.0, 1.0)
    y: Range | None = None
    points: Annotated[int, Field(ge=8, le=4096)] = 64
    time: PositiveFloat = 1.0
    snapshots: Annotated[int, Field(ge=1, le=4096)] = 16
    tolerance: Annotated[float, Field(ge=1e-7, lt=1)] = 1e-3
    parameters: Quantities = {}
    initial: Quantities = {}
    boundary: Boundary = Boundary()


def checked_spec(content: Mapping[str, Any], origin: str) -> EquationSpec:
    """Validate the keys of an equation. `origin` is what a message calls them."""
    return validate_toml(
        EquationSpec, dict(content), origin, lambda keys: Boundary if keys[0] == "boundary" else Quantity
    )

"""Approximants made of a target's values times fixed hats: Theorems 2.7, 3.6, 3.8 and 3.16. Nothing is trained."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from multiop.errors import MultiopError, listing, whole_number
from multiop.models.published.low_rank import fixed_linear
from multiop.models.published.modules.mno import ExactMNO
from multiop.theory import checks
from multiop.theory.lipschitz.hats import Grid, Hats
from multiop.theory.lipschitz.spaces import SLACK, Discretisation, Function, Space, interpolation_error, sample_function
from multiop.theory.rewrites.conversion import Ones

MOST_CALLS = 1_000_000
MOST_TERMS = 10_000_000
MOST_INTERVALS = 10**15


class Approximant:
    """Stands in for a target, and is called as the target is.

    `bound` limits its error, and `resolution` says how it was discretised.
    """

    def __init__(
        self, target: Callable[..., Any], arguments: dict[str, Discretisation], output: tuple[Space, int] | None
    ) -> None:
        self._target = target
        self._arguments = arguments
        self._output: Grid | None = None
        self._lipschitz = math.inf
        self.bound: float = sum(argument.error for argument in arguments.values())
        self.resolution: dict[str, Any] = {n: (a.sensor_intervals, a.level_intervals) for n, a in arguments.items()}
        if output is not None:
            space, intervals = output
            self._output = Grid(space.dimension, space.radius, intervals)
            self._lipschitz = space.lipschitz
            self.bound += interpolation_error(space, intervals)
            self.resolution["output"] = intervals
        calls = math.prod(argument.levels.dimension + 1 for argument in arguments.values())
        if calls > MOST_CALLS:
            raise MultiopError(f"Each answer would call the target {calls:,} times, but the limit is {MOST_CALLS:,}.")

    def __call__(self, *given: Any) -> Any:
        if len(given) != max(1, len(self._arguments)):
            raise MultiopError(f"The approximant takes {listing(self._arguments or ['points'])}, as its target does.")
        if not self._arguments:
            return self._interpolate([(1.0, self._target)], given[0])
        corners = []
        for argument, function in zip(self._arguments.values(), given, strict=True):
            indices, hats = argument.levels.active(argument.encode(function))
            corners.append(list(zip(hats.tolist(), map(argument.lift, argument.levels.place(indices)), strict=True)))
        terms = [
            (math.prod(hat for hat, _ in node), self._target(*(function for _, function in node)))
            for node in itertools.product(*corners)
        ]
        if self._output is None:
            return sum(weight * _number(value) for weight, value in terms)
        return lambda points: self._interpolate(terms, points)

    def _interpolate(self, terms: list[tuple[float, Function]], points: Any) -> np.ndarray:
        """Interpolate a weighted sum of functions from the output's grid, after checking its slope there."""
        grid = self._output
        points = checks.as_array(points)
        assert grid is not None
        if points.ndim != 2 or points.shape[1] != grid.dimension or not (np.abs(points) <= SLACK * grid.radius).all():
            raise MultiopError(
                f"The points must be rows of {grid.dimension} coordinates from {-grid.radius:g} to {grid.radius:g}."
            )
        corners, hats = grid.active(points)
        nodes, places = np.unique(corners.reshape(-1, grid.dimension), axis=0, return_inverse=True)
        values = np.sum(
            [weight * sample_function(function, grid.place(nodes)) for weight, function in terms if weight], axis=0
        )
        at_corners = values[places.reshape(hats.shape)]
        spacing = 2 * grid.radius / grid.intervals
        rise = np.abs(np.diff(at_corners)).max()
        if rise > SLACK * self._lipschitz * spacing + 1e-12 * np.abs(values).max():
            raise MultiopError(
                f"The output has a slope of {rise / spacing:.6g}, but its space allows {self._lipschitz:g}."
            )
        return (at_corners * hats).sum(axis=1)

    def materialise(self, most_terms: int = MOST_TERMS) -> ExactMNO:
        """Return the same approximant as a float64 module of u and α at their sensors, and x, with every term stored.

        It calls the target for every pair of nodes, and falls to zero outside their grids. A model of more than
        `most_terms` terms is refused.
        """
        arguments, output = self._arguments, self._output
        grids = [argument.levels for argument in arguments.values()] + ([output] if output else [])
        digits = sum(grid.dimension * math.log10(grid.intervals + 1) for grid in grids)
        if digits > math.log10(most_terms) + 1e-12:
            raise MultiopError(f"The model would have about 10^{digits:.1f} terms, but the limit is {most_terms:,}.")
        points = output.nodes() if output else None
        values = []
        for functions in itertools.product(*(map(a.lift, a.levels.nodes()) for a in arguments.values())):
            result: Any = self._target(*functions) if arguments else self._target
            values.append([_number(result)] if points is None else sample_function(result, points))
        counts = [arguments[name].levels.count if name in arguments else 1 for name in ("parameter", "input")]
        shape = counts[0], counts[1], len(values[0])
        with torch.random.fork_rng(devices=[]):
            model = ExactMNO(
                parameter_network=self._network("parameter"),
                branch=self._network("input"),
                trunk=Hats(output) if output else Ones(),
                shape=(1, 1, 1),
            )
        model.tensor = nn.Parameter(torch.tensor(np.array(values)).reshape(shape))
        return model

    def _network(self, name: str) -> nn.Module:
        argument = self._arguments.get(name)
        if argument is None:
            return Ones()
        projection = [fixed_linear(torch.from_numpy(argument.projection).T)] if argument.space.basis else []
        return nn.Sequential(*projection, Hats(argument.levels))


def lipschitz_approximant(
    target: Callable[..., Any],
    *,
    parameter: Space | None = None,
    input: Space | None = None,
    output: Space | None = None,
    eps: float | None = None,
    resolution: Mapping[str, Any] | None = None,
) -> Approximant:
    """Approximate a Lipschitz target by its values at grid nodes, with a bound on the error.

    The spaces that are given say what the target is. With `output` alone, it is a function of (point, dimension).
    Otherwise it takes the `parameter` and `input` functions, and gives a number or, with `output`, a function.

    Args:
        target: What to approximate. It must take every bounded piecewise-linear function, however rough.
        parameter: The space of the parameter function α, if the target takes one.
        input: The space of the input function u, if the target takes one.
        output: The space of the function that the target is or returns.
        eps: The error to reach, which is split evenly among the error terms.
        resolution: The numbers of intervals, in place of `eps`, as in `{"input": (16, 32), "output": 32}`. A pair gives
            those between sensors and those between levels, and one number those of the output's grid.
    """
    spaces = {name: space for name, space in (("parameter", parameter), ("input", input)) if space is not None}
    names = list(spaces) if output is None else [*spaces, "output"]
    if not names or (eps is None) == (resolution is None):
        raise MultiopError("Give at least one of parameter=, input= and output=, and either eps= or resolution=.")
    if resolution is None:
        # A function errs between its sensors and between its levels, but one on a basis only between levels.
        term_count = sum(1 if space.basis else 2 for space in spaces.values())
        if output is not None:
            term_count += 1
        share = checks.positive_number("eps", eps) / term_count
        arguments = {name: Discretisation.within(space, share) for name, space in spaces.items()}
        intervals = math.ceil(interpolation_error(output, 1) / share) if output else 1
    else:
        if set(resolution) != set(names) or any(np.shape(resolution[name]) != (2,) for name in spaces):
            raise MultiopError(
                f"resolution needs {listing(names)}: a pair for each function taken, one number for the output."
            )
        arguments = {name: Discretisation(space, *map(_intervals, resolution[name])) for name, space in spaces.items()}
        intervals = resolution.get("output", 1)
    for argument in arguments.values():
        _intervals(argument.level_intervals)
    return Approximant(target, arguments, (output, _intervals(intervals)) if output else None)


def _number(value: Any) -> float:
    if not callable(value):
        number = checks.as_array(value)
        if number.size == 1 and np.isfinite(number).all():
            return number.item()
    raise MultiopError("Without output=, the target must give one finite number. For an operator, give output=.")


def _intervals(count: Any) -> int:
    return whole_number("A grid's intervals", count, 1, MOST_INTERVALS)

"""The model `stepping-mno`, which learns one time step and repeats it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Shaped
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, columns
from multiop.errors import MultiopError
from multiop.models.base import Draw, ErrorEstimator, Network, Proposal, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.mno.grid import GridMNO, GridOptions, GridSettings, Sizing
from multiop.models.mno.state_map import SAME_STATE, state_map
from multiop.models.mno.time_axis import State, could_precede, earliest_first, is_named_time, time_dim, time_obstacle

Trajectory = Shaped[Tensor, "sample time _point"]
"""States, or their mask, at each time."""

# From this share of the training on, each example is several steps long.
ROLLOUTS_FROM = 0.7
ROLLOUT = 3
SIZING = Sizing({1: 16, 2: 8, 3: 6}, 64)
TOKENS_PER_BATCH = 1024


class SteppingSettings(GridSettings):
    """The settings of the network for one step, and how the inputs start the outputs."""

    states: tuple[str, ...]
    """These name, for each output, the input that it starts from."""
    starts_at_input: bool
    """Whether the input is the state at the first time, rather than one step earlier."""


class DrawnRollouts(NamedTuple):
    """A minibatch of short rollouts: the sample that each is from, the time that it starts at, and their length."""

    rows: Tensor
    starts: Tensor
    length: int


def _candidates(layout: Layout, output: Variable) -> list[Variable]:
    """Return the inputs that have the shape of one time of this output."""
    dims = {dim for dim in output.dims if dim != time_dim(layout)}
    return [u for u in layout.description.inputs if set(u.dims) == dims and u.log == output.log]


def _step_layout(layout: Layout, states: tuple[str, ...]) -> Layout:
    """Return the layout of one step, in which the states and then the other inputs give a change of each state."""
    described = layout.description
    changes = []
    for output in described.outputs:
        dims = tuple(dim for dim in output.dims if dim != time_dim(layout))
        changes.append(output.model_copy(update={"dims": dims, "shape": tuple(described.sizes[dim] for dim in dims)}))
    before = [c.model_copy(update={"name": name, "role": "input"}) for c, name in zip(changes, states, strict=True)]
    others = [u for u in described.inputs if u.name not in states]
    variables = (*before, *others, *described.params, *changes, *described.coords)
    return Layout(described.model_copy(update={"variables": variables}), layout.coordinates)


class SteppingMNO(Network):
    """The stepping form of `GridMNO`: it learns u(t + Δt) = u(t) + N[α][u(t)], and repeats that.

    Every pair of times is an example, and it can go on past the last. It needs outputs that are the whole
    state, so it cannot learn waves from their height alone.
    """

    Options, Settings = GridOptions, SteppingSettings
    long_run_options = {"depth": 6}
    gains: Tensor
    offsets: Tensor
    """These two take each entry of the inputs' states to its output's scaling."""
    known: Tensor
    """It is false where the state is always masked."""

    def __init__(self, layout: Layout, settings: SteppingSettings) -> None:
        super().__init__(layout, settings)
        self.time_dim = time_dim(layout)
        self.times = layout.description.sizes[str(self.time_dim)]
        self.step = GridMNO(_step_layout(layout, settings.states), settings)
        size = sum(state.size for state in self.step.layout.description.outputs)
        self.register_buffer("gains", torch.ones(size))
        self.register_buffer("offsets", torch.zeros(size))
        self.register_buffer("known", torch.ones(size, dtype=torch.bool))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        # Format version 1 has one gain and one offset for each state.
        sizes = torch.tensor([state.size for state in self.step.layout.description.outputs])
        for key in (f"{prefix}gains", f"{prefix}offsets"):
            if key in state_dict and len(state_dict[key]) == len(sizes):
                state_dict[key] = state_dict[key].repeat_interleave(sizes)
        super()._load_from_state_dict(state_dict, prefix, *others)

    @classmethod
    def grid_dims(cls, layout: Layout) -> tuple[str, ...]:
        return (str(time_dim(layout)),)

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        if reason := GridMNO.unsupported_reason(layout) or time_obstacle(layout):
            return reason
        candidates = [_candidates(layout, output) for output in layout.description.outputs]
        # Outputs of one shape have the same candidates, and each needs a different one.
        if any(candidates.count(inputs) > len(inputs) for inputs in candidates):
            return "an output has no input of its shape to start from"
        return None

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        if _has_a_scale_for_each_time(layout, samples) or _obstacle_in_values(layout, samples):
            return []
        reason = f"the outputs may be the input's state, stepped along '{time_dim(layout)}'"
        # In two or three dimensions, a whole trajectory is too much for the other networks to learn at once.
        rank = len(layout.shared_grid())
        return [Proposal(reason, is_fallback=rank == 1, is_favourite=rank > 1)]

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        if reason := _obstacle_in_values(layout, samples):
            raise MultiopError(f"A stepping model does not fit this data: {reason}.")
        starts = _starts(layout, samples[:256])
        states = tuple(start.name for start in starts)
        starts_at_input = max(start.distance for start in starts) < SAME_STATE
        gains = torch.cat([start.gains for start in starts]).float()
        offsets = torch.cat([start.offsets for start in starts]).float()
        frames = _Frames(layout, states)
        some = samples[: max(16, 4_000_000 // samples.y.shape[1])]
        path = frames.path(some.u.float(), some.filled().float(), gains, offsets, starts_at_input)
        rows = torch.arange(max(256, len(some))) % len(some)
        when = torch.randint(path.shape[1] - 1, rows.shape)
        before, after = path[rows, when], path[rows, when + 1]
        u = torch.cat([before, frames.others(some.u.float())[rows]], dim=1)
        steps = Samples(u, some.alpha[rows], after - before, some.norms[rows])
        step = GridMNO.build(_step_layout(layout, states), steps, SIZING, **options)
        settings = SteppingSettings(**step.settings.model_dump(), states=states, starts_at_input=starts_at_input)
        model = cls(layout, settings)
        model.step = step
        model.gains, model.offsets = gains.clone(), offsets.clone()
        if samples.mask is not None:
            model.known = frames.trajectory(samples.mask.any(dim=0, keepdim=True))[0].any(dim=0)
        return model

    def recipe(self, sample_count: int) -> TrainConfig:
        batch_size = max(4, TOKENS_PER_BATCH // len(self.step.positions))
        return replace(
            self.step.recipe(sample_count * self.times), learning_rate=2e-2, batch_size=batch_size, steps_per_basis=10
        )

    def values_per_sample(self) -> int:
        return self.step.values_per_sample() + super().values_per_sample() // 4

    def _rollout(self, state: State, others: Inputs, alpha: Params, steps: int) -> Iterator[State]:
        state = state * self.known
        for _ in range(steps):
            state = (state + self.step(torch.cat([state, others], dim=1), alpha)) * self.known
            yield state

    @property
    def _step_count(self) -> int:
        return self.times - 1 if self.settings.starts_at_input else self.times

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        frames = _Frames(self.layout, self.settings.states)
        first = frames.start(u, self.gains, self.offsets)
        states = list(self._rollout(first, frames.others(u), alpha, self._step_count))
        if self.settings.starts_at_input:
            states.insert(0, first)
        return frames.outputs(torch.stack(states, dim=1))

    @torch.no_grad()
    def foreseen_outputs(self, batch: Batch) -> Outputs | None:
        """An early rollout drifts away. In a settled one, the errors of single steps add up like a random walk."""
        samples = require_dense(batch)
        if samples.mask is not None:
            return None
        frames = _Frames(self.layout, self.settings.states)
        u, alpha = samples.u.float(), samples.alpha.float()
        path = frames.path(u, samples.y.float(), self.gains, self.offsets, self.settings.starts_at_input)
        states = [path[:, 0]] if self.settings.starts_at_input else []
        for step in range(1, path.shape[1]):
            (stepped,) = self._rollout(path[:, step - 1], frames.others(u), alpha, 1)
            states.append(path[:, step] + step**0.5 * (stepped - path[:, step]))
        return frames.outputs(torch.stack(states, dim=1))

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        frames = _Frames(self.layout, self.settings.states)
        if samples.mask is not None and (frames.trajectory(samples.mask) != self.known).any():
            # A state with gaps cannot start a step, so every example starts from its input.
            return super().error_estimator(samples, recipe)
        u, alpha = samples.u.float(), samples.alpha.float()
        path = frames.path(u, samples.y.float(), self.gains, self.offsets, self.settings.starts_at_input)
        others = frames.others(u)

        def draw_rollouts(draw: Draw) -> DrawnRollouts:
            length = min(self._step_count, ROLLOUT) if draw.progress >= ROLLOUTS_FROM else 1
            rows = draw(len(samples), recipe.batch_size)
            return DrawnRollouts(rows, draw(self._step_count - length + 1, recipe.batch_size), length)

        def errors(rollouts: DrawnRollouts) -> Tensor:
            rows, starts, length = rollouts
            times = starts[:, None] + torch.arange(1, length + 1, device=rows.device)
            predicted = torch.stack(list(self._rollout(path[rows, starts], others[rows], alpha[rows], length)), dim=1)
            distances = (predicted - path[rows[:, None], times]).flatten(1).norm(dim=1)
            return distances * (self.times / length) ** 0.5 / samples.norms[rows]

        return ErrorEstimator(draw_rollouts, errors)


class _Frames:
    """Rearranges flat inputs and outputs as one state at each time."""

    def __init__(self, layout: Layout, states: tuple[str, ...]) -> None:
        described = layout.description
        self.time = str(time_dim(layout))
        self.layout = layout
        inputs = {u.name: u for u in described.inputs}
        self.pairs = [(inputs[name], output) for name, output in zip(states, described.outputs, strict=False)]
        self.at = columns(described.inputs) | columns(described.outputs)
        self.rest = [self.at[name] for name in inputs if name not in states]

    def aligned(self, u: Inputs, given: Variable, output: Variable) -> State:
        """Return an input with its axes in the order of the output's."""
        order = [given.dims.index(dim) + 1 for dim in output.dims if dim != self.time]
        return u[:, self.at[given.name]].unflatten(1, given.shape).permute(0, *order).flatten(1)

    def over_time(self, y: Tensor, output: Variable) -> Trajectory:
        """Return one output's columns of `y`, from the earliest time to the latest."""
        values = y[:, self.at[output.name]].unflatten(1, output.shape)
        return earliest_first(self.layout, values.movedim(output.dims.index(self.time) + 1, 1).flatten(2), axis=1)

    def start(self, u: Inputs, gains: Tensor, offsets: Tensor) -> State:
        """Return the first state, from the inputs, in the scale of the outputs."""
        return gains * torch.cat([self.aligned(u, *pair) for pair in self.pairs], dim=1) + offsets

    def others(self, u: Inputs) -> Tensor:
        """Return the inputs that are no state, such as a forcing."""
        return torch.cat([u[:, :0], *(u[:, at] for at in self.rest)], dim=1)

    def trajectory(self, y: Tensor) -> Trajectory:
        """Return all outputs side by side at each time."""
        return torch.cat([self.over_time(y, output) for _, output in self.pairs], dim=2)

    def path(self, u: Inputs, y: Outputs, gains: Tensor, offsets: Tensor, starts_at_input: bool) -> Trajectory:
        """Return the state that the input gives, and then every later one."""
        later = self.trajectory(y)[:, 1:] if starts_at_input else self.trajectory(y)
        return torch.cat([self.start(u, gains, offsets)[:, None], later], dim=1)

    def outputs(self, trajectory: Trajectory) -> Outputs:
        """Flatten a trajectory to outputs, which undoes `trajectory`."""
        flats = []
        parts = earliest_first(self.layout, trajectory, axis=1).split([given.size for given, _ in self.pairs], dim=2)
        for (_, output), part in zip(self.pairs, parts, strict=True):
            axis = output.dims.index(self.time)
            grid = part.unflatten(2, output.shape[:axis] + output.shape[axis + 1 :])
            flats.append(grid.movedim(1, axis + 1).flatten(1))
        return torch.cat(flats, dim=1)


class _Start(NamedTuple):
    """An input as the first state of an output. The nearest sorts first."""

    distance: float
    """It is the relative distance from the output's first time."""
    name: str
    could_be_state: bool
    gains: Tensor
    offsets: Tensor


def _starts(layout: Layout, samples: Samples) -> list[_Start]:
    """Find, for each output, the input nearest to its first time."""
    described = layout.description
    frames = _Frames(layout, ())
    starts: list[_Start] = []

    def as_row(variables: tuple[Variable, ...], figures: list[Tensor]) -> Tensor:
        parts = [figure.expand(variable.shape).flatten() for variable, figure in zip(variables, figures, strict=True)]
        return torch.cat(parts)[None].to(samples.y.device)

    def centres_and_scales(variables: tuple[Variable, ...]) -> tuple[Tensor, Tensor]:
        pairs = [samples.scales[variable.name] for variable in variables]
        return as_row(variables, [centre for centre, _ in pairs]), as_row(variables, [scale for _, scale in pairs])

    input_centres, input_scales = centres_and_scales(described.inputs)
    centres, scales = centres_and_scales(described.outputs)
    shapes = [samples.scales[output.name][0].shape for output in described.outputs]
    channels = as_row(described.outputs, [torch.arange(shape.numel()).reshape(shape) for shape in shapes])
    for output in described.outputs:
        first, second = frames.over_time(samples.y, output)[:, :2].unbind(1)
        centre, scale, channel = (frames.over_time(row, output)[0, 0] for row in (centres, scales, channels))
        known = frames.over_time(samples.known(), output)[:, :2].all(dim=1)
        scale = scale.where(scale > 0, torch.inf)
        found = []
        for given in _candidates(layout, output):
            values = frames.aligned(samples.u, given, output)
            input_centre, input_scale = (frames.aligned(row, given, output)[0] for row in (input_centres, input_scales))
            in_one_unit = input_scale / scale, (input_centre - centre) / scale
            gains, offsets = state_map(values, (first, second), known, channel, in_one_unit)
            state = (gains * values + offsets) * known
            distance = float((state - first * known).norm() / (first.norm() + 1e-30))
            could_be_state = could_precede(state, first * known, second * known)
            found.append(_Start(distance, given.name, could_be_state, gains, offsets))
        taken = {start.name for start in starts}
        starts.append(min(start for start in found if start.name not in taken))
    return starts


def _has_a_scale_for_each_time(layout: Layout, samples: Samples) -> bool:
    """A short axis with no coordinate is scaled as channels, unless this model was asked for."""
    dim = str(time_dim(layout))
    return any(samples.scales[v.name][0].shape[v.dims.index(dim)] > 1 for v in layout.description.outputs)


def _obstacle_in_values(layout: Layout, samples: Samples) -> str | None:
    """Where no name says that the axis is time, the inputs must look like the states that start it."""
    dim = str(time_dim(layout))
    if is_named_time(layout, dim):
        return None
    for start in _starts(layout, samples[:256]):
        if not start.could_be_state:
            return (
                f"the input '{start.name}' is unlike the outputs at the start of '{dim}', so it is no state that "
                "steps along that axis. If it is one, name the axis 't'"
            )
    return None

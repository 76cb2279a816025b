"""The model `local-mno`, whose branch slides along one grid axis."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn import functional

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout
from multiop.models.base import Count, Depth, Draw, ErrorEstimator, Network, Proposal, Size, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.layers.blocks import ConditionedBranch, harmonics
from multiop.models.layers.branch_training import TrainingBranch
from multiop.models.layers.grid_view import NO_SHARED_GRID, GridView, OnGrid
from multiop.models.layers.pca import Decoder, Encoder, principal_components, side_by_side
from multiop.models.mno.window_radius import reach_of_influence, whole_radius

WINDOW_COMPONENTS = 96
OUTPUT_COMPONENTS = 64
MOST_ROWS_PER_SAMPLE = 128
QUICK_PATCHES = 4
POSITION_HARMONICS = 4
POSITION_SCALE = 0.3


class LocalOptions(Record):
    """The sizes of the branch and of its window that a user may choose."""

    width: Size = 64
    depth: Depth = 4
    heads: Size = 8
    radius: Count | None = None
    """Points on each side of the window's centre. By default, as far as the data shows influence."""
    patch: Size | None = None
    """Neighbouring points predicted at once. By default 1, up to 128 points on the axis."""


class LocalSettings(LocalOptions):
    """The options with their defaults resolved, and how many components the training data turned out to have."""

    radius: Count
    patch: Size
    window_components: Count
    constant_components: Count
    output_components: Count


class DrawnPatches(NamedTuple):
    """A minibatch of single patches: the sample that each is from, and the point that it starts at."""

    rows: Tensor
    starts: Tensor


class Windows:
    """Cuts out the stretch of each channel around every run of `patch` points."""

    def __init__(self, view: GridView, radius: int, patch: int) -> None:
        axis = view.axes[0]
        self.ring = axis.ring
        self.radius = radius
        self.length = min(2 * radius + patch, self.ring or 2 * len(axis) + patch)
        self.starts = len(axis) - patch + 1
        self.before = (self.length - patch) // 2

    def padded(self, fields: OnGrid) -> Float[Tensor, "sample padded_point channel"]:
        """Extend the axis at both ends, as far as the windows reach."""
        after = self.starts + self.length - 1 - self.before - fields.shape[1]
        if self.ring is None:
            return functional.pad(fields, (0, 0, self.before, after))
        return fields[:, torch.arange(-self.before, fields.shape[1] + after) % self.ring]

    def __call__(self, fields: OnGrid) -> Float[Tensor, "sample start channel offset"]:
        """Return the windows as a view, which costs no more memory than the padded fields."""
        return self.padded(fields).unfold(1, self.length, 1)


class Stretches:
    """Fields stored point by point, so that reading a run of `length` points is one copy of contiguous memory."""

    def __init__(self, fields: Shaped[Tensor, "sample point channel"], length: int) -> None:
        _, self.points, self.channels = fields.shape
        self.runs = fields.reshape(-1).unfold(0, length * self.channels, self.channels)

    def at(self, rows: Tensor, starts: Tensor) -> Shaped[Tensor, "row value"]:
        """Return a copy of the run from each start in each sample, listed point by point."""
        return self.runs.index_select(0, starts.add(rows, alpha=self.points))

    def by_point(self, values: Tensor) -> Tensor:
        """Reorder a first axis that lists a run channel by channel, to match `at`."""
        return values.unflatten(0, (self.channels, len(values) // self.channels)).transpose(0, 1).flatten(0, 1)


class LocalMNO(Network):
    """G[α][u](·, x) = Σ_k φ_k(·) Σ_p l_p(α) b_pk(u(x + ·), α): the branch reads a window centred on x.

    The trunk φ is a POD basis over the other axes, such as time. One solve gives a training row for every
    point, and on a periodic axis the model commutes with shifts unless validation shows that position
    matters. An extension of the MNO for inputs and outputs that share one grid axis.
    """

    Options, Settings = LocalOptions, LocalSettings
    long_run_options = {"depth": 6}
    guard_extrapolation = True
    positions: Tensor

    def __init__(self, layout: Layout, settings: LocalSettings) -> None:
        super().__init__(layout, settings)
        self.view = view = GridView(layout)
        self.windows = Windows(view, settings.radius, settings.patch)
        self.register_buffer("positions", self._positions())
        self.encode_window = Encoder(sum(view.channels) * self.windows.length, settings.window_components)
        self.encode_constants = Encoder(sum(view.constants), settings.constant_components)
        self.branch = ConditionedBranch(
            settings.window_components + self.positions.shape[1],
            settings.constant_components,
            settings.output_components,
            width=settings.width,
            depth=settings.depth,
            heads=settings.heads,
        )
        self.decode = Decoder(settings.output_components, settings.patch * sum(view.output_channels))
        with torch.no_grad():
            # The branch starts blind to the position.
            self.branch.first.weight[:, settings.window_components :][:, : self.positions.shape[1]] = 0

    def _positions(self) -> Tensor:
        index = torch.arange(self.windows.starts)[:, None]
        if self.windows.ring:
            return POSITION_SCALE * harmonics(index / self.windows.ring, POSITION_HARMONICS)
        # Boundaries act over a few points, which smooth harmonics cannot single out.
        to_ends = torch.cat([index, index.flip(0)], dim=1)
        near_ends = [(-to_ends / scale).exp() for scale in (0.5, 2, 8)]
        return torch.cat([harmonics(index / (2 * len(index)), POSITION_HARMONICS), *near_ends], dim=1)

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        shared = layout.shared_grid()
        if len(shared) > 1:
            return f"inputs and outputs share {len(shared)} grid axes, and it slides along only one"
        return super().unsupported_reason(layout) or (None if shared else NO_SHARED_GRID)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        view = GridView(layout).to(samples.u.device)
        radius = reach_of_influence(view, samples)
        whole = whole_radius(view)
        everything = Proposal("inputs and outputs share one axis; its window is all of it", {"radius": whole})
        if radius > 0.75 * whole:
            return [everything]
        return [
            Proposal(f"an input's influence reaches about {radius} points", {"radius": radius}),
            replace(everything, is_fallback=True),
        ]

    @classmethod
    def quick_proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        sizes = {"patch": math.ceil(GridView(layout).shape[0] / QUICK_PATCHES), "heads": 2, "depth": 3}
        return [replace(proposal, options=proposal.options | sizes) for proposal in cls.proposals(layout, samples)]

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        chosen = LocalOptions(**options)
        view = GridView(layout).to(samples.u.device)
        radius = reach_of_influence(view, samples) if chosen.radius is None else chosen.radius
        patch = min(chosen.patch or math.ceil(view.shape[0] / MOST_ROWS_PER_SAMPLE), view.shape[0])
        windows = Windows(view, radius, patch)

        some = samples[:2048]
        fields, constants = view(some.u, some.alpha)
        rows = torch.arange(8192) % len(some)
        starts = torch.randint(windows.starts, (8192,))
        widths = [channels * windows.length for channels in view.channels]
        u = side_by_side(windows(fields)[rows, starts].flatten(1), widths, WINDOW_COMPONENTS)
        alpha = side_by_side(constants, view.constants, WINDOW_COMPONENTS)
        patches = view.to_grid(some.filled()).unfold(1, patch, 1)[rows, starts].flatten(1)
        y = principal_components(patches, OUTPUT_COMPONENTS * min(patch, 2), floor=1e-5)

        sizes = {"window_components": len(u), "constant_components": len(alpha), "output_components": len(y)}
        model = cls(layout, LocalSettings(**chosen.model_dump() | {"radius": radius, "patch": patch} | sizes))
        model.encode_window.init_from(u)
        model.encode_constants.init_from(alpha)
        model.decode.init_from(y)
        return model

    def recipe(self, sample_count: int) -> TrainConfig:
        if sample_count * self.windows.starts < 100_000:
            return TrainConfig(learning_rate=1e-2, batch_size=256, weight_decay=0.01)
        return TrainConfig(learning_rate=1e-2, batch_size=512)

    def values_per_sample(self) -> int:
        widest = max(self.settings.width, self.branch.last.out_features, len(self.encode_window.mean))
        return widest * self.view.shape[0] // self.settings.patch

    def _patches(self, windows: Tensor, positions: Tensor, constants: Tensor) -> Tensor:
        features = torch.cat([self.encode_window(windows.flatten(-2)), positions], dim=-1)
        return self.decode(self.branch(features, constants))

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        fields, constants = self.view(u, alpha)
        patch = self.settings.patch
        (length,) = self.view.shape
        # The last patch overlaps its neighbour where the axis is no multiple of the patch.
        starts = torch.arange(0, length, patch, device=u.device).clamp_max(self.windows.starts - 1)
        patches = self._patches(
            self.windows(fields)[:, starts],
            self.positions[starts].expand(u.shape[0], -1, -1),
            self.encode_constants(constants)[:, None],
        )
        by_channel = patches.unflatten(-1, (-1, patch)).transpose(1, 2).flatten(2)
        overlap = -length % patch
        if overlap:
            by_channel = torch.cat([by_channel[..., :-patch], by_channel[..., overlap - patch :]], dim=2)
        return self.view.from_grid(by_channel.transpose(1, 2))

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        fields, constants = self.view(samples.u.float(), samples.alpha.float())
        constants = self.encode_constants(constants)
        patch = self.settings.patch
        windows = Stretches(self.windows.padded(fields), self.windows.length)
        targets = Stretches(self.view.to_grid(samples.y), patch)
        known = None if samples.mask is None else Stretches(self.view.to_grid(samples.mask), patch)
        window_mean, encoder = (
            windows.by_point(part) for part in (self.encode_window.mean, self.encode_window.weights)
        )
        target_mean, modes = (targets.by_point(part) for part in (self.decode.mean, self.decode.modes))
        decoder = modes * self.decode.scales
        branch = TrainingBranch(self.branch)
        # One patch stands for the whole axis.
        weights = math.sqrt(self.view.shape[0] / patch) / samples.norms

        def draw_patches(draw: Draw) -> DrawnPatches:
            return DrawnPatches(draw(len(samples), recipe.batch_size), draw(self.windows.starts, recipe.batch_size))

        def errors(patches: DrawnPatches) -> Tensor:
            rows, starts = patches
            encoded = windows.at(rows, starts).sub_(window_mean) @ encoder
            features = torch.cat([encoded, self.positions.index_select(0, starts)], dim=1)
            coefficients = branch(features, constants.index_select(0, rows))
            centred = targets.at(rows, starts).to(decoder.dtype).sub_(target_mean)
            difference = torch.addmm(centred, coefficients, decoder.T, beta=-1)
            if known is not None:
                difference = difference * known.at(rows, starts)
            return torch.linalg.vector_norm(difference, dim=1) * weights.index_select(0, rows)

        return ErrorEstimator(draw_patches, errors)

    def simplified(self) -> Self | None:
        if self.windows.ring is None:
            return None
        blind = copy.deepcopy(self)
        blind.positions.zero_()
        return blind

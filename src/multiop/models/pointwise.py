"""Models for points that differ between samples. They treat a point as a sample, and its position as a parameter."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from multiop.data.schema.description import Description, Role, Variable
from multiop.data.schema.layout import Geometry, Layout, total_width
from multiop.models.base import POINTS_DIFFER, ClosedForm, ErrorEstimator, Model, Network, Proposal, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.closed_form.kernel import Kernel
from multiop.models.closed_form.ridge import Ridge
from multiop.models.mno.pod import PodMNO

MOST_ROWS = 4096
# Past this many points in all samples, rows are chosen from a random part of them.
MOST_CELLS = 1_000_000
MOST_TRAINING_VALUES = 50_000_000
ROWS_PER_BATCH = 1024


def _row_layout(layout: Layout) -> Layout:
    """Return the layout that the inner model sees, with one value of each output for a sample."""
    described = layout.description
    widths: dict[Role, int] = {
        "input": total_width(described.inputs),
        "param": total_width(described.params) + len(layout.periods(described.outputs[0])),
        "output": len(described.outputs),
    }
    variables = [
        Variable(name=role, role=role, dims=(role,), shape=(n,), stored_dims=()) for role, n in widths.items() if n
    ]
    return Layout(Description(variables=tuple(variables)), {})


class Pointwise(Model):
    """Runs `Inner`, a model for fixed points, once for each point. `centre` and `spread` standardise the position."""

    Inner: ClassVar[Any]
    geometries = (Geometry.DEFORMING, Geometry.SCATTERED)
    mesh_free = True
    centre: Tensor
    spread: Tensor

    def __init__(self, layout: Layout, settings: Any) -> None:
        super().__init__(layout, settings)
        self.inner = self.Inner(_row_layout(layout), settings)
        columns = len(layout.periods(layout.description.outputs[0]))
        self.register_buffer("centre", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(columns, dtype=torch.float64))

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        if reason := super().unsupported_reason(layout):
            return reason
        if len({output.dims for output in layout.description.outputs}) > 1:
            return "the outputs lie on different points"
        return None

    @classmethod
    def _around(cls, layout: Layout, inner: Model, centre: Tensor, spread: Tensor) -> Self:
        model = cls(layout, inner.settings)
        model.inner, model.centre, model.spread = inner, centre, spread
        return model

    @property
    def embeds_training_data(self) -> bool:
        return self.inner.embeds_training_data

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        assert points is not None
        at = ((points[0] - self.centre) / self.spread).expand(u.shape[0], -1, -1)
        owners = torch.arange(u.shape[0], device=u.device)[:, None].expand(at.shape[:2]).flatten()
        flat = at.flatten(0, 1)
        # An exported graph cannot loop over a number of rows that it does not know.
        if torch.compiler.is_exporting():
            batches = [(owners, flat)]
        else:
            batches = list(zip(owners.split(ROWS_PER_BATCH), flat.split(ROWS_PER_BATCH), strict=True))
        values = torch.cat(
            [self.inner(u[rows], torch.cat([alpha[rows], x.to(alpha.dtype)], dim=1)) for rows, x in batches]
        )
        return values.unflatten(0, at.shape[:2]).transpose(1, 2).flatten(1)


def _standardisation(samples: Samples) -> tuple[Tensor, Tensor]:
    assert samples.points is not None
    at = samples.points[0]
    spread, centre = torch.std_mean(at[: max(16, MOST_CELLS // at.shape[1])].flatten(0, 1), dim=0, correction=0)
    return centre, torch.where(spread > 0, spread, 1.0)


def _rows(samples: Samples, centre: Tensor, spread: Tensor, most: int = MOST_ROWS) -> Samples:
    """Choose at random among the points where every output is known. A sample's points stay in one group."""
    assert samples.points is not None
    at = samples.points[0]
    y = samples.y.unflatten(1, (-1, at.shape[1])).transpose(1, 2)
    known = samples.known().unflatten(1, (-1, at.shape[1])).transpose(1, 2)
    owners, slots = _random_cells(known, most)
    alpha = torch.cat([samples.alpha[owners], (at[owners, slots] - centre) / spread], dim=1)
    counts = samples.norms.new_tensor(y.shape[1]) if samples.mask is None else known.any(dim=2).count_nonzero(dim=1)
    norms = (samples.norms / counts.sqrt())[owners]
    groups = owners if samples.groups is None else samples.groups[owners]
    quantities = torch.arange(y.shape[2], device=y.device) if y.shape[2] > 1 else None
    return Samples(samples.u[owners], alpha, y[owners, slots], norms, groups=groups, quantities=quantities)


def _random_cells(known: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the samples and the places of up to `most` distinct points, from a mask of (sample, point, output)."""
    count = known.shape[0] * known.shape[1]
    if count > max(MOST_CELLS, 8 * most):
        cells = torch.randint(count, (8 * most,)).unique().to(known.device)
    else:
        cells = torch.arange(count, device=known.device)
    found = known[cells // known.shape[1], cells % known.shape[1]]
    is_complete = found.all(dim=1)
    cells = cells[is_complete if is_complete.any() else found.any(dim=1)]
    cells = cells[torch.randperm(len(cells))[:most]]
    return cells // known.shape[1], cells % known.shape[1]


class PointwiseClosedForm(Pointwise, ClosedForm):
    """A closed form that is solved on a random choice of the training points."""

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        scale = _standardisation(samples)
        return cls._around(layout, cls.Inner.solve(_row_layout(layout), _rows(samples, *scale), must_hurry), *scale)

    @classmethod
    def rough_error(cls, layout: Layout, samples: Samples) -> float | None:
        return cls.Inner.rough_error(_row_layout(layout), _rows(samples, *_standardisation(samples)))

    def refit(self, samples: Samples) -> Self:
        scale = self.centre, self.spread
        return self._around(self.layout, self.inner.refit(_rows(samples, *scale)), *scale)


class PointRidge(PointwiseClosedForm):
    """G[α][u](x) = A u + B α + C x + c: the linear baseline where each sample has its own points."""

    Inner, Settings = Ridge, Ridge.Settings
    is_quick = True


class PointKernel(PointwiseClosedForm):
    """`Kernel` with the position among the parameters, on up to 4,096 points, **which it stores**."""

    Inner, Settings = Kernel, Kernel.Settings


class PointMNO(Pointwise, Network):
    """`PodMNO` with the position among the parameters, so that u, α and x mix in every layer.

    Unlike `MNO` it is no short sum of products, which suits a feature that moves with α, such as a peak.
    """

    Inner, Options, Settings = PodMNO, PodMNO.Options, PodMNO.Settings

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        return [Proposal(POINTS_DIFFER)]

    quick_proposals = proposals

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        scale = _standardisation(samples)
        return cls._around(layout, PodMNO.build(_row_layout(layout), _rows(samples, *scale), **options), *scale)

    def recipe(self, sample_count: int) -> TrainConfig:
        return self.inner.recipe(sample_count * self.layout.description.outputs[0].size)

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        most = MOST_TRAINING_VALUES // (samples.u.shape[1] + samples.alpha.shape[1] + 8)
        return self.inner.error_estimator(_rows(samples, self.centre, self.spread, most), recipe)

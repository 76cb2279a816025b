"""The closed forms for samples with their own points: each point is a sample, its position a parameter."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from multiop.data.description import Description, Role, Variable
from multiop.data.layout import Layout, width
from multiop.models.kernel import Kernel
from multiop.models.model import ClosedForm
from multiop.models.ridge import Ridge
from multiop.models.samples import Inputs, Outputs, Params, Points, Samples

MOST_ROWS = 4096
ROWS_PER_BATCH = 256


def _row_layout(layout: Layout) -> Layout:
    described = layout.description
    widths: dict[Role, int] = {
        "input": sum(map(width, described.inputs)),
        "param": sum(map(width, described.params)) + len(layout.periods(described.outputs[0])),
        "output": len(described.outputs),
    }
    variables = [
        Variable(name=role, role=role, dims=(role,), shape=(n,), stored_dims=()) for role, n in widths.items() if n
    ]
    return Layout(Description(variables=tuple(variables)), {})


class Pointwise(ClosedForm):
    Inner: ClassVar[type[ClosedForm]]
    mesh_free = True
    centre: Tensor
    spread: Tensor

    def __init__(self, layout: Layout, settings: Any) -> None:
        super().__init__(layout, settings)
        self.inner = self.Inner(_row_layout(layout), settings)
        columns = len(layout.periods(layout.description.outputs[0]))
        self.register_buffer("centre", torch.zeros(columns, dtype=self.dtype))
        self.register_buffer("spread", torch.ones(columns, dtype=self.dtype))

    @classmethod
    def obstacle(cls, layout: Layout) -> str | None:
        if not layout.is_ragged:
            return "all samples share their points"
        return "the outputs lie on different points" if len({v.dims for v in layout.description.outputs}) > 1 else None

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        assert samples.points is not None
        spread, centre = torch.std_mean(samples.points[0].flatten(0, 1), dim=0, correction=0)
        spread = torch.where(spread > 0, spread, 1.0)
        rows = _rows(samples, centre, spread)
        return cls._around(layout, cls.Inner.solve(_row_layout(layout), rows, must_hurry), centre, spread)

    def refit(self, samples: Samples) -> Self:
        inner = self.inner.refit(_rows(samples, self.centre, self.spread))
        return self._around(self.layout, inner, self.centre, self.spread)

    @classmethod
    def _around(cls, layout: Layout, inner: ClosedForm, centre: Tensor, spread: Tensor) -> Self:
        model = cls(layout, inner.settings)
        model.inner, model.centre, model.spread = inner, centre, spread
        return model

    @property
    def embeds_training_data(self) -> bool:
        return self.inner.embeds_training_data

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        assert points is not None
        at = ((points[0] - self.centre) / self.spread).expand(len(u), -1, -1)
        owners = torch.arange(len(u), device=u.device).repeat_interleave(at.shape[1])
        batches = zip(owners.split(ROWS_PER_BATCH), at.flatten(0, 1).split(ROWS_PER_BATCH), strict=True)
        values = torch.cat([self.inner(u[rows], torch.cat([alpha[rows], x], dim=1)) for rows, x in batches])
        return values.unflatten(0, (len(u), -1)).transpose(1, 2).flatten(1)


def _rows(samples: Samples, centre: Tensor, spread: Tensor) -> Samples:
    """A random choice of the points where every output is known. A sample's points stay in one group."""
    assert samples.points is not None
    at = samples.points[0]
    y = samples.y.unflatten(1, (-1, at.shape[1])).transpose(1, 2)
    known = torch.ones_like(samples.y, dtype=torch.bool) if samples.mask is None else samples.mask
    known = known.unflatten(1, (-1, at.shape[1])).transpose(1, 2)
    cells = (known.all(dim=2) if known.all(dim=2).any() else known.any(dim=2)).nonzero()
    owners, slots = cells[torch.randperm(len(cells))[:MOST_ROWS]].T
    alpha = torch.cat([samples.alpha[owners], (at[owners, slots] - centre) / spread], dim=1)
    norms = (samples.norms / known.any(dim=2).sum(dim=1).sqrt())[owners]
    groups = owners if samples.groups is None else samples.groups[owners]
    return Samples(samples.u[owners], alpha, y[owners, slots], norms, groups=groups)


class PointRidge(Pointwise):
    """G[α][u](x) = A u + B α + C x + c: the linear baseline where each sample has its own points."""

    Inner, Settings = Ridge, Ridge.Settings


class PointKernel(Pointwise):
    """`Kernel` with the position among the parameters, on up to 4,096 points, **which it stores**."""

    Inner, Settings = Kernel, Kernel.Settings

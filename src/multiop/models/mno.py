import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.description import Record
from multiop.data.layout import Layout, width
from multiop.models.bases import Encoder, side_by_side
from multiop.models.layers import ResidualNetwork, harmonics, linear
from multiop.models.model import BatchLoss, Count, Depth, Draw, Network, Proposal, Recipe, Size
from multiop.models.samples import Inputs, Outputs, Params, Points, Samples

INPUT_COMPONENTS = 96
SHARED_POINTS_PER_BATCH = 256
OWN_POINTS_PER_BATCH = 1024


class MNOOptions(Record):
    width: Size = 128
    depth: Depth = 3
    heads: Size = 6
    terms: Size = 48
    harmonics: Count | None = None
    """Of each coordinate, seen by the trunk. By default 6, or fewer where points are few."""
    skip: bool = True
    """A linear path from u to the branch's outputs."""


class MNOSettings(MNOOptions):
    harmonics: Count
    input_components: Count
    param_components: Count


class Trunk(nn.Module):
    """τ(x) for one output, with that output's mean and spread. It sees a periodic x only through harmonics."""

    origin: Tensor
    span: Tensor
    bounded: Tensor
    level: Tensor

    def __init__(self, periods: list[float | None], settings: MNOSettings) -> None:
        super().__init__()
        self.periods, self.harmonics = periods, settings.harmonics
        self.register_buffer("origin", torch.zeros(len(periods), dtype=torch.float64))
        self.register_buffer("span", torch.ones(len(periods), dtype=torch.float64))
        self.register_buffer("bounded", torch.tensor([period is None for period in periods]).float())
        self.register_buffer("level", torch.tensor([0.0, 1.0]))
        features = len(periods) * (1 + 2 * settings.harmonics)
        terms = settings.heads * settings.terms
        self.network = ResidualNetwork(features, terms, width=settings.width, depth=settings.depth)

    def adopt(self, points: Tensor, values: Tensor) -> None:
        if self.periods:
            lowest, highest = points.flatten(0, -2).aminmax(dim=0)
            extents = [
                period or float(extent) or 1.0 for period, extent in zip(self.periods, highest - lowest, strict=True)
            ]
            self.origin.copy_(lowest)
            self.span.copy_(torch.tensor(extents, dtype=torch.float64))
        self.level.copy_(torch.stack([values.mean(), values.std(correction=0)]).nan_to_num())

    def forward(self, points: Tensor) -> Tensor:
        unit = ((points - self.origin) / self.span).float()
        # A bounded axis takes half a turn, so that its two ends stay apart.
        waves = harmonics(unit * (1 - self.bounded / 2), self.harmonics)
        return self.network(torch.cat([(4 * unit - 2) * self.bounded, waves], dim=-1))


class MNO(Network):
    """G[α][u](x) = Σ_p l_p(α) Σ_k b_pk(u) τ_pk(x), of Weihs, Sun, Zhang and Schaeffer (2025).

    The published form: a parameter network l, a branch b and a trunk τ that never see each other's inputs.
    The trunk is a network of the coordinates, so it suits any data, including different points for each
    sample. Each output has its own trunk.
    """

    Options, Settings = MNOOptions, MNOSettings
    mesh_free = True

    def __init__(self, layout: Layout, settings: MNOSettings) -> None:
        super().__init__(layout, settings)
        described, inputs = layout.description, settings.input_components
        terms, size = settings.heads * settings.terms, {"width": settings.width, "depth": settings.depth}
        self.encode_u = Encoder(sum(map(width, described.inputs)), inputs)
        self.encode_alpha = Encoder(sum(map(width, described.params)), settings.param_components)
        self.parameter_network = ResidualNetwork(
            settings.param_components, settings.heads, width=max(1, settings.width // 2), depth=settings.depth
        )
        self.branch = ResidualNetwork(inputs, terms, **size, gain=0.3)
        self.skip = linear(inputs, terms, gain=0.3, bias=False) if settings.skip else None
        self.trunks = nn.ModuleList(Trunk(layout.periods(output), settings) for output in described.outputs)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        # On shared points the POD basis is the best trunk there is, and needs no training.
        return [Proposal("each sample has its own points")] if layout.is_ragged else []

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        chosen, described = MNOOptions(**options), layout.description
        u = side_by_side(samples.u, list(map(width, described.inputs)), INPUT_COMPONENTS)
        alpha = side_by_side(samples.alpha, list(map(width, described.params)), INPUT_COMPONENTS)
        resolved: dict[str, Any] = {"input_components": len(u), "param_components": len(alpha)}
        if not len(alpha):
            resolved |= {"heads": 1, "terms": 2 * chosen.terms}
        if chosen.harmonics is None:
            per_axis = [v.size ** (1 / max(1, len(layout.periods(v)))) for v in described.outputs]
            resolved["harmonics"] = int(np.clip(min(per_axis) // 5, 1, 6))
        model = cls(layout, MNOSettings(**chosen.model_dump() | resolved))
        model.encode_u.adopt(u)
        model.encode_alpha.adopt(alpha)
        some = samples[:1024]
        sizes = [output.size for output in described.outputs]
        known = torch.ones_like(some.y, dtype=torch.bool) if some.mask is None else some.mask
        parts = zip(
            model._trunks,
            model._points(samples.points),
            some.y.split(sizes, 1),
            known.split(sizes, 1),
            strict=True,
        )
        for trunk, points, values, mask in parts:
            trunk.adopt(points, values[mask])
        return model

    def recipe(self, sample_count: int) -> Recipe:
        if sample_count < 4096:
            return Recipe(
                learning_rate=3e-3,
                batch_size=min(32 if self.layout.is_ragged else 128, 2 * sample_count),
                weight_decay=0.03,
            )
        return Recipe(learning_rate=3e-3, batch_size=64 if self.layout.is_ragged else 512)

    def values_per_sample(self) -> int:
        terms = self.settings.heads * self.settings.terms
        return super().values_per_sample() * (terms if self.layout.is_ragged else 1)

    @property
    def _trunks(self) -> list[Trunk]:
        return [trunk for trunk in self.trunks if isinstance(trunk, Trunk)]

    def _points(self, points: Points | None) -> Points:
        device, outputs = self.encode_u.mean.device, self.layout.description.outputs
        return points or tuple(torch.from_numpy(self.layout.points(output)).to(device) for output in outputs)

    def coefficients(self, u: Inputs, alpha: Params) -> Tensor:
        """l_p b_pk, flattened over (p, k)."""
        encoded = self.encode_u(u)
        branch = self.branch(encoded) if self.skip is None else self.branch(encoded) + self.skip(encoded)
        weights = 1 + self.parameter_network(self.encode_alpha(alpha))
        terms = branch.unflatten(1, (self.settings.heads, -1)) * weights[..., None]
        return terms.flatten(1) / math.sqrt(branch.shape[1])

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        coefficients, outputs = self.coefficients(u, alpha), []
        for trunk, at in zip(self._trunks, self._points(points), strict=True):
            basis = trunk(at)
            sums = coefficients @ basis.T if at.ndim == 2 else (basis @ coefficients[..., None]).squeeze(-1)
            outputs.append(trunk.level[0] + trunk.level[1] * sums)
        return torch.cat(outputs, dim=1)

    def batch_loss(self, samples: Samples, batch_size: int) -> BatchLoss:
        points = self._points(samples.points)
        sizes = [at.shape[-2] for at in points]
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        most = max(8, OWN_POINTS_PER_BATCH // batch_size) if self.layout.is_ragged else SHARED_POINTS_PER_BATCH
        # Each drawn point stands for this many, so that the loss estimates the whole error.
        weights = torch.cat([torch.full((min(n, most),), math.sqrt(n / min(n, most))) for n in sizes]).to(
            samples.y.device
        )

        def loss(draw: Draw) -> Tensor:
            rows = draw(len(samples), batch_size)
            drawn = [draw(n, most) if n > most else torch.arange(n, device=rows.device) for n in sizes]
            at = tuple(p[i] if p.ndim == 2 else p[rows[:, None], i] for p, i in zip(points, drawn, strict=True))
            cells = rows[:, None], torch.cat([start + i for start, i in zip(starts, drawn, strict=True)])
            difference = (self(samples.u[rows], samples.alpha[rows], at) - samples.y[cells].float()) * weights
            if samples.mask is not None:
                difference = difference * samples.mask[cells]
            return (difference.norm(dim=1) / samples.norms[rows]).mean()

        return loss

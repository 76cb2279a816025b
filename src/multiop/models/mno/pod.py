"""The model `pod-mno`: a branch network on the principal components of inputs and outputs."""

from typing import Any, Self

import torch
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, total_width, width
from multiop.models.base import Count, Depth, ErrorEstimator, Network, Proposal, Size, TrainConfig, uniform_rows
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.layers.blocks import ConditionedBranch, linear
from multiop.models.layers.pca import Decoder, Encoder, principal_components, side_by_side

INPUT_COMPONENTS = 96
MIXED_TERMS = 96


class PodOptions(Record):
    """The size of the branch, and the most POD `modes` of the outputs to keep."""

    width: Size = 80
    depth: Depth = 3
    heads: Size = 4
    modes: Size = 256


class PodSettings(PodOptions):
    """The options, and how many components the training data turned out to have."""

    input_components: Count
    param_components: Count
    output_components: Count


class PodMNO(Network):
    """G[α][u] = mean + Σ_k c_k φ_k, with c a linear map of Σ_p l_p(α) b_p(u, α).

    The trunk φ is the POD basis of the training outputs, so training never touches the grid. An extension
    of the MNO for any fixed mesh, and by far the cheapest to predict with.
    """

    Options, Settings = PodOptions, PodSettings

    def __init__(self, layout: Layout, settings: PodSettings) -> None:
        super().__init__(layout, settings)
        described = layout.description
        modes = settings.output_components
        inputs = settings.input_components
        terms = min(modes, MIXED_TERMS)
        self.encode_u = Encoder(total_width(described.inputs), inputs)
        self.encode_alpha = Encoder(total_width(described.params), settings.param_components)
        self.branch = ConditionedBranch(
            inputs,
            settings.param_components,
            terms,
            width=settings.width,
            depth=settings.depth,
            heads=settings.heads,
        )
        self.weak_modes = linear(terms, modes - terms, gain=0.1)
        self.decode = Decoder(modes, total_width(described.outputs))

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        # Finding the modes takes about four products of them with up to four times as many samples.
        modes = min(len(samples), PodOptions().modes)
        multiplications = 4 * modes * min(len(samples), 4 * modes) * samples.values_per_sample
        has_grid_models = 0 < len(layout.shared_grid()) <= 3
        reason = "all samples share their output points"
        return [Proposal(reason, multiplications=multiplications, is_fallback=has_grid_models)]

    quick_proposals = proposals

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        chosen = PodOptions(**options)
        described = layout.description
        u = side_by_side(samples.u, list(map(width, described.inputs)), INPUT_COMPONENTS)
        alpha = side_by_side(samples.alpha, list(map(width, described.params)), INPUT_COMPONENTS)
        y = principal_components(samples[:4096].filled(), chosen.modes, floor=1e-5)
        sizes = {"input_components": len(u), "param_components": len(alpha), "output_components": len(y)}
        model = cls(layout, PodSettings(**chosen.model_dump(), **sizes))
        model.encode_u.init_from(u)
        model.encode_alpha.init_from(alpha)
        model.decode.init_from(y)
        return model

    def coefficients(self, u: Tensor, alpha: Tensor) -> Tensor:
        """Map encoded inputs and parameters to the modes' coefficients. Weak modes are linear in the strong."""
        terms = self.branch(u, alpha)
        return torch.cat([terms, self.weak_modes(terms)], dim=1)

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        return self.decode(self.coefficients(self.encode_u(u), self.encode_alpha(alpha)))

    def closest_outputs(self, batch: Batch) -> Outputs | None:
        samples = require_dense(batch)
        return None if samples.has_gaps else self.decode(self.decode.targets(samples.y)[0] / self.decode.scales)

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        if samples.has_gaps:
            return super().error_estimator(samples, recipe)
        u, alpha = self.encode_u(samples.u), self.encode_alpha(samples.alpha)
        targets, residuals = self.decode.targets(samples.y)

        def errors(rows: Tensor) -> Tensor:
            squared = self.decode.squared_error(self.coefficients(u[rows], alpha[rows]), targets[rows], residuals[rows])
            return squared.sqrt() / samples.norms[rows]

        return ErrorEstimator(uniform_rows(samples, recipe), errors)

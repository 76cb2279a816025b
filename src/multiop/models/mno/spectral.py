"""The model `spectral-mno`, a Fourier multiplier that depends on the parameters."""

from collections.abc import Callable
from typing import Any, Self

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout
from multiop.models.base import Count, Depth, ErrorEstimator, Network, Proposal, Size, TrainConfig, uniform_rows
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.layers.blocks import ResidualNetwork
from multiop.models.layers.fourier import fields_of, spectra_of
from multiop.models.layers.grid_view import GridView, OnGrid
from multiop.models.layers.pca import VALUES_PER_CHUNK, Encoder, side_by_side
from multiop.models.mno.spectral_misfit import squared_misfit
from multiop.models.mno.wave_speed import estimate_travel, wave_geometry

Spectra = Complex[Tensor, "sample _channel mode"]
Parts = tuple[Tensor, Tensor]
"""The real and imaginary parts of spectra."""

CONSTANT_COMPONENTS = 48
MODES_PER_BATCH = 170_000
# The network's outputs move the phase of the first mode by this many radians.
TRAVEL_SCALE = 0.2
FORCING_SCALE = 0.03


class SpectralOptions(Record):
    """The size of the network of α, and the `rank` in k of the multiplier's gains."""

    width: Size = 96
    depth: Depth = 3
    rank: Size = 8


class SpectralSettings(SpectralOptions):
    """The options, and how many components the parameters turned out to have."""

    constant_components: Count


class SpectralMNO(Network):
    """ŷ(t, k) = M(α)[t, k] û(k) + f(t, k), with M = A cos θ + B sin θ and θ = s|k| + d·k.

    A network of α gives the distance s that waves have travelled, the drift d, and the complex A and B, of
    low rank in k. The start for s and d is estimated from the data, because the loss is not convex in them.
    An extension of the MNO for families that are linear in u on a periodic grid, and exactly affine in u.
    """

    Options, Settings = SpectralOptions, SpectralSettings
    long_run_options = {"depth": 5, "rank": 16}
    geometry: Tensor
    multiplicity: Tensor
    mean_travel: Tensor
    mean_forcing: Tensor
    forcing_scale: Tensor

    def __init__(self, layout: Layout, settings: SpectralSettings) -> None:
        super().__init__(layout, settings)
        self.view = view = GridView(layout, with_params=False)
        geometry, multiplicity = wave_geometry(view.axes)
        self.inputs, self.outputs = sum(view.channels), sum(view.output_channels)
        rank = settings.rank
        self.register_buffer("geometry", geometry)
        self.register_buffer("multiplicity", multiplicity)
        self.register_buffer("mean_travel", torch.zeros(self.outputs * len(geometry)))
        self.travel_slopes = nn.Parameter(torch.zeros(settings.constant_components, len(self.mean_travel)))
        self.encode_constants = Encoder(sum(view.constants), settings.constant_components)
        pairs = self.outputs * self.inputs
        modes = geometry.shape[1]
        self.sizes = [self.outputs * len(geometry), 4 * pairs * rank]
        self.network = ResidualNetwork(
            settings.constant_components,
            sum(self.sizes),
            width=settings.width,
            depth=settings.depth,
            gain=0.1,
        )
        wavenumber = geometry[-1] / geometry[-1].max()
        self.profiles = nn.Parameter((torch.pi * torch.arange(rank)[:, None] * wavenumber.sqrt()).cos() / rank)
        self.mean_gains = nn.Parameter(torch.zeros(4 * pairs, modes))
        self.forcing = nn.Parameter(torch.zeros(2 * self.outputs, modes))
        self.register_buffer("mean_forcing", torch.zeros_like(self.forcing))
        self.register_buffer("forcing_scale", torch.zeros(modes))

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        axes = [layout.axis(dim) for dim in layout.shared_grid()]
        inputs = layout.description.inputs
        if not axes or not inputs or any(axis.ring != len(axis) for axis in axes):
            return "inputs and outputs share no evenly spaced periodic grid"
        if not all(layout.dim_along(variable, dim) for variable in inputs for dim in layout.shared_grid()):
            return "an input lies off the periodic grid"
        return super().unsupported_reason(layout)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        return [Proposal("the grid is periodic, and the family may be linear in its input")]

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        chosen = SpectralOptions(**options)
        view = GridView(layout, with_params=False)
        some = samples[: max(16, 4_000_000 // samples.y.shape[1])]
        fields, constants = view.to(some.u.device)(some.u.float(), some.alpha.float())
        alpha = side_by_side(constants, view.constants, CONSTANT_COMPONENTS)
        model = cls(layout, SpectralSettings(**chosen.model_dump(), constant_components=len(alpha)))
        model.encode_constants.init_from(alpha)
        u, y = (torch.complex(*model._spectra(f)).cpu() for f in (fields, view.to_grid(some.filled().float())))
        by_output = [estimate_travel(u, part, model.geometry) for part in y.split(view.output_channels, dim=1)]
        gains = torch.cat([gain for _, gain in by_output], dim=1)
        encoded = model.encode_constants(constants.cpu())
        with torch.no_grad():
            model._start_travel(torch.cat([travel for travel, _ in by_output], dim=1), encoded)
            model.mean_gains.copy_(torch.cat([gains.real, gains.imag]).reshape(-1, 1))
            model._start_mean_response(u, y, encoded)
        return model

    def _start_travel(self, travel: Tensor, constants: Tensor) -> None:
        """Start the travel linear in α, by least squares that give less weight to paths that lost their wave."""
        x = functional.pad(constants[: len(travel)], (1, 0), value=1.0)
        s = travel.flatten(1)
        penalty = torch.diag(functional.pad(torch.full((constants.shape[1],), 0.5), (1, 0), value=1e-6))
        weights = torch.ones(len(x), 1)
        for _ in range(5):
            fit = torch.linalg.solve((weights * x).T @ x + penalty, (weights * x).T @ s)
            misfit = (x @ fit - s).norm(dim=1, keepdim=True) + 1e-6
            weights = (misfit.median() / misfit).clamp_max(1).square()
        self.mean_travel.copy_(fit[0])
        self.travel_slopes.copy_(fit[1:] / TRAVEL_SCALE)

    def _start_mean_response(self, u: Spectra, y: Spectra, constants: Tensor) -> None:
        """Mode 0 does not travel and f is not small, so both start from least squares."""
        means = u[..., 0].real - u[..., 0].real.mean(dim=0)
        gram = means.T @ means
        gain = torch.linalg.solve(
            gram + (1e-4 * gram.trace() + 1e-6) * torch.eye(self.inputs), means.T @ y[..., 0].real
        )
        self.mean_gains[:, 0] = 0
        self.mean_gains[: gain.numel(), 0] = gain.T.flatten()
        real, imag = self._response((u.real, u.imag), constants)
        left = torch.cat([y.real - real, y.imag - imag], dim=1)
        self.mean_forcing.copy_(left.mean(dim=0))
        self.forcing_scale.copy_(FORCING_SCALE * y.abs().square().mean(dim=(0, 1)).sqrt())

    def recipe(self, sample_count: int) -> TrainConfig:
        per_sample = self.inputs * self.outputs * self.geometry.shape[1]
        return TrainConfig(learning_rate=1.5e-2, batch_size=min(256, max(4, MODES_PER_BATCH // per_sample)))

    def values_per_sample(self) -> int:
        return super().values_per_sample() + self.mean_gains.numel()

    def _spectra(self, fields: OnGrid) -> Parts:
        real, imag = spectra_of(fields.movedim(-1, 1))
        return real.flatten(2), imag.flatten(2)

    def _travel_and_terms(self, constants: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far each output's waves have moved, and the weights of the profiles in each gain."""
        travel, terms = self.network(constants).split(self.sizes, dim=1)
        travel = self.mean_travel + TRAVEL_SCALE * (travel + constants @ self.travel_slopes)
        return travel.unflatten(1, (self.outputs, -1)), terms.unflatten(1, (-1, self.settings.rank))

    def _response(self, u: Parts, constants: Tensor) -> Parts:
        """Return the spectra of the outputs for those of the inputs."""
        travel, terms = self._travel_and_terms(constants)
        phase = travel @ self.geometry
        gains = terms @ self.profiles + self.mean_gains
        a_real, b_real, a_imag, b_imag = gains.unflatten(1, (4, self.outputs, self.inputs)).unbind(1)
        cos, sin = phase.cos()[:, :, None], phase.sin()[:, :, None]
        m_real, m_imag = torch.addcmul(a_real * cos, b_real, sin), torch.addcmul(a_imag * cos, b_imag, sin)
        u_real, u_imag = (part.contiguous()[:, None] for part in u)
        real = torch.addcmul(m_real * u_real, m_imag, -u_imag)
        imag = torch.addcmul(m_real * u_imag, m_imag, u_real)
        real, imag = (part.sum(dim=2) if self.inputs > 1 else part.squeeze(2) for part in (real, imag))
        forcing = torch.addcmul(self.mean_forcing, self.forcing, self.forcing_scale)
        return real + forcing[: self.outputs], imag + forcing[self.outputs :]

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        fields, constants = self.view(u, alpha)
        parts = self._response(self._spectra(fields), self.encode_constants(constants))
        shape = self.view.shape
        real, imag = (part.unflatten(2, (*shape[:-1], shape[-1] // 2 + 1)) for part in parts)
        return self.view.from_grid(fields_of(real, imag, shape).movedim(1, -1))

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        if samples.mask is not None:
            return super().error_estimator(samples, recipe)
        fields, constants = self.view(samples.u.float(), samples.alpha.float())
        constants = self.encode_constants(constants)
        u = self._stored_spectra(fields, self.inputs, lambda chunk: chunk)
        y = self._stored_spectra(samples.y, self.outputs, self.view.to_grid)

        def errors(rows: Tensor) -> Tensor:
            # By Parseval's theorem the error needs no inverse transform.
            travel, terms = self._travel_and_terms(constants[rows])
            phase = travel.transpose(0, 1).contiguous() @ self.geometry
            # A gain's mean is one more profile, whose weight is 1.
            profiles = torch.cat([self.profiles.expand(len(self.mean_gains), -1, -1), self.mean_gains[:, None]], dim=1)
            gains = torch.bmm(functional.pad(terms, (0, 1), value=1.0).transpose(0, 1), profiles)
            forcing = torch.addcmul(self.mean_forcing, self.forcing, self.forcing_scale).unflatten(0, (2, -1))
            squared = squared_misfit(
                gains.unflatten(0, (2, 2, self.outputs, self.inputs)),
                phase,
                (forcing - y.index_select(0, rows)).movedim(0, 2),
                u.index_select(0, rows).movedim(0, 2).contiguous(),
                self.multiplicity,
            )
            return (squared + 1e-20).sqrt() / samples.norms[rows]

        return ErrorEstimator(uniform_rows(samples, recipe), errors)

    def _stored_spectra(
        self, rows: Tensor, channels: int, arrange: Callable[[Tensor], OnGrid]
    ) -> Float[Tensor, "sample 2 channel mode"]:
        """Transform `arrange(rows)` a few samples at a time, which needs little memory beside the result."""
        stored = self.geometry.new_empty(len(rows), 2, channels, self.geometry.shape[1])
        count = max(1, VALUES_PER_CHUNK // rows[0].numel())
        for chunk, part in zip(rows.split(count), stored.split(count), strict=True):
            part[:, 0], part[:, 1] = self._spectra(arrange(chunk.to(stored.dtype)))
        return stored

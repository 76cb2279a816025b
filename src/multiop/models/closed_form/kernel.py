"""Kernel ridge regression with one kernel on the inputs and one on the parameters."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor

from multiop.data.schema.description import Record, omitted_when
from multiop.data.schema.layout import Layout, total_width
from multiop.models.base import ClosedForm, Count
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.closed_form.bases import BasisSizes, StoredBases
from multiop.models.closed_form.cross_validation import UNTESTED_PENALTY, CrossValidation, Penalty
from multiop.models.closed_form.dual import solve_for
from multiop.models.closed_form.reduction import reduced
from multiop.models.closed_form.relevance import relevances
from multiop.models.layers.pca import FEWEST_WIDE_VALUES

MOST_SAMPLES = 4096
ROUGH_SAMPLES = 1024
SEARCH_SAMPLES = 512
MOST_WEIGHED_PARAMS = 16
ROWS_PER_BLOCK = 128
LENGTH_FACTORS = (4.0, 2.0, 2**0.5)
LENGTH_RANGE = (1e-2, 1e3)
# Fewer samples cannot tell kernels apart. They get a Gaussian so long that it interpolates nearly as a polynomial does.
FEWEST_TO_SEARCH, UNTESTED_LENGTH = 4, 8.0


class Factor(Record):
    """One of the two kernels, on features whose mean square distance from their centre is 1."""

    kind: Literal["linear", "rbf", "matern"]
    length: PositiveFloat = 2.0

    def __call__(self, products: Tensor, squared_distances: Tensor) -> Tensor:
        if self.kind == "linear":
            return 1 + products
        if self.kind == "rbf":
            return (squared_distances / (-2 * self.length**2)).exp()
        # The floor keeps the gradient finite at a training sample.
        r = (5 * squared_distances + 1e-30).sqrt() / self.length
        return (1 + r + r.square() / 3) * (-r).exp()


class KernelSettings(Record):
    """What cross-validation chose, and the number of samples that the model stores."""

    on_inputs: Factor
    on_params: Factor
    param_weights: tuple[PositiveFloat, ...]
    """They are empty where all parameters count alike."""
    penalty: Penalty
    samples: Count
    bases: BasisSizes | None = omitted_when(None)
    single_precision_anchors: bool = omitted_when(False)
    """Many features that came in float32 are stored so, and take no more room than in the data."""

    @property
    def factors(self) -> tuple[Factor, Factor]:
        """The kernel on the inputs, and that on the parameters."""
        return self.on_inputs, self.on_params


def _pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inner product and the squared distance of each row of `a` with each row of `b`."""
    products = a @ b.T
    return products, (a.square().sum(dim=1)[:, None] + b.square().sum(dim=1) - 2 * products).clamp_min(0)


def _normalise(samples: Samples, param_weights: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centre and gain of every feature, and the features after them. A constant side gets no gain."""
    features = torch.cat([samples.u, samples.alpha], dim=1).double()
    centre = features.mean(dim=0)
    features -= centre
    gain = torch.ones_like(features[0])
    inputs = samples.u.shape[1]
    if param_weights:
        gain[inputs:] = gain.new_tensor(param_weights)
    for side in (slice(inputs), slice(inputs, None)):
        spread = float((features[:, side].norm(dim=0) * gain[side]).norm()) / len(features) ** 0.5
        gain[side] *= 1 / spread if spread > 1e-6 else 0.0
    return centre, gain, features.mul_(gain)


class Kernel(ClosedForm):
    """G[α][u] = c + Σ_n k(α, α_n) k(u, u_n) w_n: ridge regression with a product kernel, in float64.

    The MNO's form with kernel features. Cross-validation chooses each factor (linear, Gaussian or Matérn
    5/2), its length, a weight for each parameter and the penalty. On small sets, and linear ones above all,
    it beats any network. It uses at most 4,096 samples, and **stores their inputs and parameters**. Large
    outputs are held on a basis that is cut where further modes would not lower the error.
    """

    Settings = KernelSettings
    centre: Tensor
    gain: Tensor
    anchors: Tensor
    weights: Tensor
    intercept: Tensor

    def __init__(self, layout: Layout, settings: KernelSettings) -> None:
        super().__init__(layout, settings)
        described = layout.description
        widths = map(total_width, (described.inputs, described.params, described.outputs))
        self.bases = StoredBases(settings.bases, *widths)
        features, points = sum(self.bases.feature_widths), self.bases.target_width
        shapes = {"centre": (features,), "gain": (features,), "anchors": (settings.samples, features)}
        for name, shape in (shapes | {"weights": (settings.samples, points), "intercept": (points,)}).items():
            is_single = name == "anchors" and settings.single_precision_anchors
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32 if is_single else self.dtype))

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        # Beyond the samples it can use, a kernel is mostly a baseline, and a rough fit will do until `refit`.
        is_rough = len(samples) > MOST_SAMPLES
        samples = reduced(samples)
        if len(samples) < FEWEST_TO_SEARCH:
            smooth = Factor(kind="rbf", length=UNTESTED_LENGTH)
            untested = KernelSettings(
                on_inputs=smooth, on_params=smooth, param_weights=(), penalty=UNTESTED_PENALTY, samples=0
            )
            return cls._fit(layout, samples, untested)
        some = samples[: SEARCH_SAMPLES // 2 if is_rough else SEARCH_SAMPLES]
        validation = CrossValidation(some)
        error, settings = _search(some, validation, (), must_hurry)
        if 1 < total_width(layout.description.params) <= MOST_WEIGHED_PARAMS and not is_rough and not must_hurry():
            weights = _weights_of_params(some, validation, settings, must_hurry)
            weighed_error, weighed = _search(some, validation, weights, must_hurry)
            if weighed_error < 0.97 * error:
                settings = weighed
        if is_rough:
            return cls._fit(layout, samples[: ROUGH_SAMPLES // 4 if must_hurry() else ROUGH_SAMPLES], settings, True)
        return cls._fit(layout, samples[:ROUGH_SAMPLES] if must_hurry() else samples, settings)

    @classmethod
    def rough_error(cls, layout: Layout, samples: Samples) -> float:
        some = reduced(samples[: SEARCH_SAMPLES // 4])
        return _search(some, CrossValidation(some), (), lambda: False)[0]

    def refit(self, samples: Samples) -> Self:
        return self._fit(self.layout, samples, self.settings)

    @classmethod
    def _fit(cls, layout: Layout, samples: Samples, settings: KernelSettings, is_rough: bool = False) -> Self:
        samples = reduced(samples[:MOST_SAMPLES])
        centre, gain, anchors = _normalise(samples, settings.param_weights)
        is_single = samples.u.dtype == samples.alpha.dtype == torch.float32 and anchors.numel() >= FEWEST_WIDE_VALUES
        stored_anchors = anchors.float() if is_single else anchors
        gram = _gram(settings, anchors.copy_(stored_anchors).tensor_split([samples.u.shape[1]], dim=1))
        weights, intercept, bases = solve_for(gram, samples, settings.penalty, is_rough=is_rough)
        sizes = {"samples": len(samples), "bases": bases.sizes, "single_precision_anchors": is_single}
        model = cls(layout, settings.model_copy(update=sizes))
        model.bases.share(bases)
        model.centre, model.gain, model.anchors = centre, gain, stored_anchors
        model.weights, model.intercept = weights, intercept
        return model

    def values_per_sample(self) -> int:
        return super().values_per_sample() + len(self.anchors)

    @property
    def embeds_training_data(self) -> bool:
        return True

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        features, omitted = self.bases.features(u, alpha)
        wholes = (features - self.centre) * self.gain, self.anchors.to(features.dtype), self.gain[None]
        sides = (whole.split(self.bases.feature_widths, dim=1) for whole in wholes)
        factors = []
        for factor, beyond, given, anchors, gain in zip(self.settings.factors, omitted, *sides, strict=True):
            products, distances = _pairs(given, anchors)
            if beyond is not None:
                # All the coefficients of one basis have the same gain.
                distances = distances + beyond[:, None] * gain[:, :1].square()
            factors.append(factor(products, distances))
        return self.bases.expand((factors[0] * factors[1]) @ self.weights + self.intercept)


def _gram(settings: KernelSettings, sides: Sequence[Tensor]) -> Tensor:
    """Return the kernel matrix of the inputs' and the parameters' features. Only its lower half is computed."""
    count = len(sides[0])
    gram = sides[0].new_ones(count, count)
    for factor, side in zip(settings.factors, sides, strict=True):
        squares = side.norm(dim=1).square()
        for start in range(0, count if side.shape[1] else 0, ROWS_PER_BLOCK):
            stop = start + ROWS_PER_BLOCK
            products = side[start:stop] @ side[:stop].T
            distances = (squares[start:stop, None] + squares[:stop] - 2 * products).clamp_min_(0)
            gram[start:stop, :stop] *= factor(products, distances)
    return gram


def _weights_of_params(
    samples: Samples, validation: CrossValidation, settings: KernelSettings, must_hurry: Callable[[], bool]
) -> tuple[float, ...]:
    u, alpha = _normalise(samples, ())[2].tensor_split([samples.u.shape[1]], dim=1)
    of_inputs = settings.on_inputs(*_pairs(u, u))
    smooth = Factor(kind="matern")
    gains = relevances(alpha, validation.targets, lambda x: of_inputs * smooth(*_pairs(x, x)), must_hurry)
    return tuple(gains.tolist())


def _search(
    samples: Samples, validation: CrossValidation, param_weights: tuple[float, ...], must_hurry: Callable[[], bool]
) -> tuple[float, KernelSettings]:
    """Descend over each factor's kind and length in turn."""
    sides = _normalise(samples, param_weights)[2].tensor_split([samples.u.shape[1]], dim=1)
    pairs = [_pairs(side, side) for side in sides]
    varies = [bool(side.any()) for side in sides]
    scores: dict[tuple[Factor, ...], tuple[float, Penalty]] = {}

    def error(factors: tuple[Factor, ...]) -> float:
        if factors not in scores:
            if scores and must_hurry():
                return math.inf
            scores[factors] = validation.best_penalty(factors[0](*pairs[0]) * factors[1](*pairs[1]))
        return scores[factors][0]

    def with_changes(factors: tuple[Factor, ...], side: int, **changes: Any) -> tuple[Factor, ...]:
        return tuple(f.model_copy(update=changes) if i == side else f for i, f in enumerate(factors))

    def tune_lengths(factors: tuple[Factor, ...], steps: tuple[float, ...]) -> tuple[Factor, ...]:
        for step, side in itertools.product(steps, range(2)):
            if factors[side].kind == "linear":
                continue
            for ratio in (step, 1 / step):
                while LENGTH_RANGE[0] <= (length := round(factors[side].length * ratio, 6)) <= LENGTH_RANGE[1]:
                    if 0.995 * error(factors) <= error(with_changes(factors, side, length=length)):
                        break
                    factors = with_changes(factors, side, length=length)
        return factors

    linear = Factor(kind="linear")
    starts = [tuple(Factor(kind=kind) if is_varying else linear for is_varying in varies) for kind in ("rbf", "matern")]
    best = min((tune_lengths(start, LENGTH_FACTORS[:1]) for start in starts), key=error)
    for side in range(2):
        best = min(with_changes(best, side, kind="linear", length=linear.length), best, key=error)
    best = tune_lengths(best, LENGTH_FACTORS[1:])
    least, penalty = scores[best]
    return least, KernelSettings(
        on_inputs=best[0], on_params=best[1], param_weights=param_weights, penalty=penalty, samples=0
    )

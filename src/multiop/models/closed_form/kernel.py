"""Kernel ridge regression with one kernel on the inputs and one on the parameters."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, total_width
from multiop.models.base import ClosedForm, Count
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.closed_form.cross_validation import CrossValidation, Penalty, solve_for
from multiop.models.closed_form.relevance import relevances

MOST_SAMPLES = 4096
ROUGH_SAMPLES = 1024
SEARCH_SAMPLES = 512
MOST_WEIGHED_PARAMS = 16
LENGTH_FACTORS = (4.0, 2.0, 2**0.5)
LENGTH_RANGE = (1e-2, 1e3)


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


def _pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inner product and the squared distance of each row of `a` with each row of `b`."""
    products = a @ b.T
    return products, (a.square().sum(dim=1)[:, None] + b.square().sum(dim=1) - 2 * products).clamp_min(0)


def _normalise(samples: Samples, param_weights: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centre and gain of every feature, and the features after them. A constant side gets no gain."""
    features = torch.cat([samples.u, samples.alpha], dim=1).double()
    centre = features.mean(dim=0)
    gain = torch.ones_like(features[0])
    inputs = samples.u.shape[1]
    if param_weights:
        gain[inputs:] = gain.new_tensor(param_weights)
    for side in (slice(inputs), slice(inputs, None)):
        spread = float(((features - centre) * gain)[:, side].square().sum(dim=1).mean().sqrt())
        gain[side] *= 1 / spread if spread > 1e-6 else 0.0
    return centre, gain, (features - centre) * gain


class Kernel(ClosedForm):
    """G[α][u] = c + Σ_n k(α, α_n) k(u, u_n) w_n: ridge regression with a product kernel, in float64.

    The MNO's form with kernel features. Cross-validation chooses each factor (linear, Gaussian or Matérn
    5/2), its length, a weight for each parameter and the penalty. On small sets, and linear ones above all,
    it beats any network. It uses at most 4,096 samples, and **stores their inputs and parameters**.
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
        self.widths = [total_width(side) for side in (described.inputs, described.params)]
        features, points = sum(self.widths), total_width(described.outputs)
        shapes = {"centre": (features,), "gain": (features,), "anchors": (settings.samples, features)}
        for name, shape in (shapes | {"weights": (settings.samples, points), "intercept": (points,)}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=self.dtype))

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        # Beyond the samples it can use, a kernel is mostly a baseline, and a rough fit will do until `refit`.
        is_rough = len(samples) > MOST_SAMPLES
        some = samples[: SEARCH_SAMPLES // 2 if is_rough else SEARCH_SAMPLES]
        validation = CrossValidation(some)
        error, settings = _search(some, validation, (), must_hurry)
        if 1 < some.alpha.shape[1] <= MOST_WEIGHED_PARAMS and not is_rough and not must_hurry():
            weights = _weights_of_params(some, validation, settings, must_hurry)
            weighed_error, weighed = _search(some, validation, weights, must_hurry)
            if weighed_error < 0.97 * error:
                settings = weighed
        if is_rough or must_hurry():
            samples = samples[:ROUGH_SAMPLES]
        return cls._fit(layout, samples, settings)

    @classmethod
    def rough_error(cls, layout: Layout, samples: Samples) -> float:
        some = samples[: SEARCH_SAMPLES // 4]
        return _search(some, CrossValidation(some), (), lambda: False)[0]

    def refit(self, samples: Samples) -> Self:
        return self._fit(self.layout, samples, self.settings)

    @classmethod
    def _fit(cls, layout: Layout, samples: Samples, settings: KernelSettings) -> Self:
        samples = samples[:MOST_SAMPLES]
        model = cls(layout, settings.model_copy(update={"samples": len(samples)})).to(samples.y.device)
        model.centre, model.gain, model.anchors = _normalise(samples, settings.param_weights)
        gram = torch.cat([model._against_anchors(rows) for rows in model.anchors.split(256)])
        model.weights, model.intercept = solve_for(gram, samples, settings.penalty)
        return model

    def values_per_sample(self) -> int:
        return super().values_per_sample() + len(self.anchors)

    def _against_anchors(self, features: Tensor) -> Tensor:
        u, alpha = map(_pairs, features.split(self.widths, dim=1), self.anchors.split(self.widths, dim=1))
        return self.settings.on_inputs(*u) * self.settings.on_params(*alpha)

    @property
    def embeds_training_data(self) -> bool:
        return True

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        features = (torch.cat([u, alpha], dim=1) - self.centre) * self.gain
        return self._against_anchors(features) @ self.weights + self.intercept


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

"""Whether new inputs and parameters are like those of the training data."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.query import beyond_bounds
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import columns
from multiop.errors import warn
from multiop.models.batch import Inputs, Params, Samples
from multiop.models.layers.pca import Components, principal_components
from multiop.surrogate.scaling import LISTED_ENTRIES, VALUES_PER_CHUNK, Scaling, VariableScaling

MOST_SAMPLES, MOST_VALUES, MOST_COMPONENTS = 8192, 4_000_000, 48
WEAKEST_COMPONENT = 1e-3
# The share of new samples from the training distribution that each check may flag.
FALSE_ALARMS = 0.002
WIDEST_MARGIN = 0.05
# A value may have been rounded to float32.
ROUNDING = 2e-7
LISTED_SAMPLES, LISTED_DOUBTS = 5, 6
CAUSES = "far larger or smaller than", "of a shape unlike"


@dataclass(frozen=True)
class OODDetector:
    """A number must lie in its range. A function must too, and near the training functions' principal components."""

    scaling: Scaling
    tensors: dict[str, Tensor]

    @property
    def variables(self) -> list[Variable]:
        return [v for v in self.scaling.layout.description.with_role("input", "param") if not v.categories]

    def is_function(self, variable: Variable) -> bool:
        return variable.size > 1 and not (self.scaling.of[variable.name].by_entry and variable.size <= LISTED_ENTRIES)

    def components(self, variable: Variable) -> Components:
        number = self.variables.index(variable)
        return Components(*(self.tensors[f"{number}.{part}"].double() for part in ("mean", "modes", "deviations")))

    def remainder(self, variable: Variable) -> Tensor:
        """The variance of each scaled entry beyond the components."""
        return self.tensors[f"{self.variables.index(variable)}.remainder"].double()

    def _each(self, u: Inputs, alpha: Params) -> Iterator[tuple[int, Variable, Tensor]]:
        at, both = columns(self.scaling.layout.description.with_role("input", "param")), torch.cat([u, alpha], dim=1)
        return ((number, v, both[:, at[v.name]].cpu().double()) for number, v in enumerate(self.variables))

    @classmethod
    def measured(cls, scaling: Scaling, samples: Samples, count: int, earlier: "OODDetector | None") -> Self:
        """From some of `count` training samples. What an `earlier` model knew stays familiar."""
        found = cls(scaling, dict(earlier.tensors) if earlier else {})
        some = samples[: max(64, min(MOST_SAMPLES, MOST_VALUES // (samples.u.shape[1] + samples.alpha.shape[1])))]
        for number, variable, values in found._each(some.u, some.alpha):
            levels, half = scaling.of[variable.name].levels(values), len(values) // 2
            if not found.is_function(variable):
                # Uniform draws leave a gap of about 1/n at each end, which a new draw may fall into.
                draws = len(values.unique(dim=0)) * count / len(values)
                share = min(WIDEST_MARGIN, max(1.0, math.log(2 * variable.size / FALSE_ALARMS / draws)) / draws)
                found.tensors[f"{number}.margin"] = share * (levels.amax(dim=0) - levels.amin(dim=0))
                continue
            least, greatest = _channels(scaling.of[variable.name], levels).aminmax(dim=2)
            spread = torch.maximum(least.std(dim=0), greatest.std(dim=0))
            found.tensors[f"{number}.margin"] = 0.02 * (greatest.amax(dim=0) - least.amin(dim=0)) + 1.5 * spread
            if earlier is None:
                components = principal_components(values[:half], MOST_COMPONENTS, floor=WEAKEST_COMPONENT)
                found.tensors.update({f"{number}.{part}": tensor.float() for part, tensor in vars(components).items()})
            centred, modes = values[half:] - found.components(variable).mean, found.components(variable).modes
            found.tensors[f"{number}.remainder"] = (centred - centred @ modes @ modes.T).square().mean(dim=0).float()
            held_out = found._scores(variable, values[half:])
            limits = held_out.quantile(1 - FALSE_ALARMS, dim=0) * (1.1 + 3 / len(held_out) ** 0.5)
            found.tensors[f"{number}.limits"] = limits.maximum(found.tensors.get(f"{number}.limits", limits))
        return found

    def _scores(self, variable: Variable, values: Tensor) -> Tensor:
        """For each of the `CAUSES`: the size within the components, and the distance from them."""
        components = self.components(variable)
        centred = values - components.mean
        within = centred @ components.modes
        floor = WEAKEST_COMPONENT * (components.deviations.norm() + 1e-2 * variable.size**0.5)
        beyond = (centred.square().sum(dim=1) - within.square().sum(dim=1)).clamp_min(0).sqrt() + floor
        return torch.stack([(within / components.half_scales).norm(dim=1) + WEAKEST_COMPONENT, beyond], dim=1)

    def features(self, u: Inputs, alpha: Params) -> Tensor:
        """What a sample's error may depend on."""
        parts = [u.new_zeros(len(u), 0, device="cpu").double()]
        for _, variable, values in self._each(u, alpha):
            parts += [self._scores(variable, values).log()] if self.is_function(variable) else [values, values**2]
        params = self.scaling.layout.description.params
        parts += [
            alpha[:, at].cpu().double() for v, at in zip(params, columns(params).values(), strict=True) if v.categories
        ]
        return torch.cat(parts, dim=1)

    def ood_report(self, u: Inputs, alpha: Params) -> Iterator[tuple[str, str, Tensor, Tensor | None]]:
        """A variable, what is wrong with it, in which samples, and the value of each."""
        for number, variable, values in self._each(u, alpha):
            name, scaling = variable.name, self.scaling.of[variable.name]
            is_function, ends = self.is_function(variable), torch.stack([scaling.lowest, scaling.highest])
            # (sample, part, entry), where each part has a range of its own: an entry, or a function's channel.
            grouped = partial(_channels, scaling) if is_function else lambda flat: flat[..., None]
            levels, edges = grouped(scaling.levels(values)), grouped(scaling.to_levels(ends))
            low = edges[0].nan_to_num(torch.inf).amin(dim=1, keepdim=True)
            high = edges[1].nan_to_num(-torch.inf).amax(dim=1, keepdim=True)
            excess, places = torch.maximum(low - levels, levels - high).max(dim=2, keepdim=True)
            excess = (excess - ROUNDING * torch.maximum(low.abs(), high.abs()))[..., 0] - self.tensors[
                f"{number}.margin"
            ]
            examples, ranges = grouped(scaling.decode(values)).gather(2, places)[..., 0], grouped(ends).numpy()
            for part in range(excess.shape[1]):
                subject = f"'{name}'"
                if excess.shape[1] > 1:
                    subject = f"{'Channel' if is_function else 'Entry'} {part} of '{name}'"
                lowest, highest = np.fmin.reduce(ranges[0, part]), np.fmax.reduce(ranges[1, part])
                cause = f"{subject} lies outside its training range of {lowest:.4g} to {highest:.4g}"
                yield name, cause, excess[:, part] > 0, examples[:, part]
            if is_function:
                is_in_range = ~(excess > 0).any(dim=1, keepdim=True)
                is_unlike = (self._scores(variable, values) > self.tensors[f"{number}.limits"]) & is_in_range
                for cause, flags in zip(CAUSES, is_unlike.T, strict=True):
                    yield name, f"'{name}' is {cause} any in training", flags, None


def _channels(scaling: VariableScaling, flat: Tensor) -> Tensor:
    """(sample, channel, entry) of a function. A long vector of parameters counts as one channel."""
    return flat[:, None] if scaling.by_entry else scaling.by_channel(flat)


@dataclass
class OODReport:
    """Collects what is unfamiliar in one part of the samples after another, to warn of it once."""

    ood_detector: OODDetector
    count: int = 0
    _samples: dict[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)
    _examples: dict[str, float] = field(default_factory=dict)

    def add(self, given: Mapping[str, np.ndarray], numbers: np.ndarray | None = None) -> np.ndarray:
        """Which of these samples are unfamiliar. By default their `numbers` follow those before."""
        count, scaling = len(next(iter(given.values()))), self.ood_detector.scaling
        numbers = self.count + np.arange(count) if numbers is None else numbers
        self.count += count
        flagged = np.zeros(count, dtype=bool)
        step = math.ceil(VALUES_PER_CHUNK / sum(values[0].size for values in given.values()))
        for start in range(0, count, step):
            some = {name: values[start : start + step] for name, values in given.items()}
            for name, cause, flags, values in (
                *self.ood_detector.ood_report(*scaling.given(some)),
                *self._far_points(some),
            ):
                if len(rows := start + np.flatnonzero(flags.numpy())):
                    flagged[rows] = True
                    self._samples.setdefault((name, cause), []).append(numbers[rows])
                    if values is not None:
                        self._examples.setdefault(cause, float(values[flags][0]))
        return flagged

    def _far_points(self, given: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str, Tensor, None]]:
        for coord in self.ood_detector.scaling.layout.description.coords:
            if coord.name in given:
                points = given[coord.name].reshape(len(given[coord.name]), -1, len(coord.bounds))
                cause = f"Points of '{coord.name}' lie outside the range of the training points"
                yield coord.name, cause, torch.from_numpy(beyond_bounds(coord, points).any(axis=1)), None

    def reported(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [
            {"variable": name, "cause": cause, "samples": np.concatenate(parts).tolist()}
            for (name, cause), parts in self._samples.items()
        ]
        for doubt in found[:LISTED_DOUBTS]:
            first, *others = doubt["samples"][:LISTED_SAMPLES]
            value = f" (at {self._examples[doubt['cause']]:.4g})" if doubt["cause"] in self._examples else ""
            listed = ", ".join(
                [f"{first}{value}", *map(str, others), *["…"] * (len(doubt["samples"]) > LISTED_SAMPLES)]
            )
            warn(
                f"{doubt['cause']} in {len(doubt['samples']):,} of {self.count:,} samples: {listed}. "
                "Do not trust their answers."
            )
        if len(found) > LISTED_DOUBTS:
            warn(f"{len(found) - LISTED_DOUBTS} more entries or variables are unfamiliar too. --json lists them all.")
        return found

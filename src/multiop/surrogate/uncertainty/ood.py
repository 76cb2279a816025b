"""Detecting inputs and parameters that are out of the training distribution (OOD)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.query import beyond_bounds
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import columns
from multiop.errors import in_callers_terms, warn
from multiop.models.batch import Inputs, Params, Samples
from multiop.models.layers.pca import Components, principal_components
from multiop.surrogate.scaling import LISTED_ENTRIES, VALUES_PER_CHUNK, Scaling, VariableScaling

MOST_SAMPLES, MOST_VALUES, MOST_COMPONENTS = 8192, 4_000_000, 48
FEWEST_SAMPLES = 64
WEAKEST_COMPONENT = 1e-3
# The share of new samples from the training distribution that each check may flag.
FALSE_ALARMS = 0.002
WIDEST_MARGIN = 0.05
# A value may have been rounded to float32.
ROUNDING = 2e-7
LISTED_SAMPLES, LISTED_CAUSES = 5, 6
CAUSES = "far larger or smaller than", "of a shape unlike"


@dataclass(frozen=True)
class OODCheck:
    """The outcome of one check of one variable, for a batch of samples."""

    variable: str
    cause: str
    """What is wrong with the samples that are flagged, as the start of a sentence."""
    is_flagged: Tensor
    values: Tensor | None = None
    """Each sample's most extreme value, if the check is of a range."""


@dataclass(frozen=True)
class OODDetector:
    """Flags samples unlike those of training.

    A number must lie in its range. A function must too, and also near the training functions' principal components.
    """

    scaling: Scaling
    tensors: dict[str, Tensor]
    _components: dict[int, Components] = field(default_factory=dict, init=False, repr=False)

    @property
    def variables(self) -> list[Variable]:
        """The inputs and parameters that hold numbers, in the order that numbers the keys of `tensors`."""
        return [v for v in self.scaling.layout.description.with_role("input", "param") if not v.categories]

    def is_function(self, variable: Variable) -> bool:
        """Whether a variable is judged as a whole, rather than entry by entry as a short vector is."""
        return variable.size > 1 and not (self.scaling.of[variable.name].by_entry and variable.size <= LISTED_ENTRIES)

    def components(self, variable: Variable) -> Components:
        """Return the principal components of a function's scaled training values."""
        number = self.variables.index(variable)
        if number not in self._components:
            parts = (self.tensors[f"{number}.{part}"].double() for part in ("mean", "modes", "deviations"))
            self._components[number] = Components(*parts)
        return self._components[number]

    def remainder(self, variable: Variable) -> Tensor:
        """Return the variance of each scaled entry that the components leave out."""
        return self.tensors[f"{self.variables.index(variable)}.remainder"].double()

    def _each(self, u: Inputs, alpha: Params) -> Iterator[tuple[int, Variable, Tensor]]:
        """Yield the number of each variable, the variable, and its scaled values."""
        description = self.scaling.layout.description
        places = columns(description.inputs) | columns(description.params)
        for number, variable in enumerate(self.variables):
            side = u if variable.role == "input" else alpha
            yield number, variable, side[:, places[variable.name]].cpu().double()

    @classmethod
    def measured(cls, scaling: Scaling, samples: Samples, count: int, earlier: "OODDetector | None") -> Self:
        """Measure on some of `count` training samples. What an `earlier` detector accepted stays accepted."""
        found = cls(scaling, dict(earlier.tensors) if earlier else {})
        width = samples.u.shape[1] + samples.alpha.shape[1]
        fewest = int(np.clip(2 * MOST_VALUES // width, FEWEST_SAMPLES // 2, FEWEST_SAMPLES))
        some = samples[: max(fewest, min(MOST_SAMPLES, MOST_VALUES // width))]
        for number, variable, values in found._each(some.u, some.alpha):
            levels = scaling.of[variable.name].levels(values)
            if not found.is_function(variable):
                # Uniform draws leave a gap of about 1/n at each end, which a new draw may fall into.
                draws = len(values.unique(dim=0)) * count / len(values)
                share = min(WIDEST_MARGIN, max(1.0, math.log(2 * variable.size / FALSE_ALARMS / draws)) / draws)
                found.tensors[f"{number}.margin"] = share * (levels.amax(dim=0) - levels.amin(dim=0))
                continue
            channels = _channels(scaling.of[variable.name], levels)
            least, greatest = channels.amin(dim=2), channels.amax(dim=2)
            spread = torch.maximum(least.std(dim=0), greatest.std(dim=0))
            found.tensors[f"{number}.margin"] = 0.02 * (greatest.amax(dim=0) - least.amin(dim=0)) + 1.5 * spread
            # The components come from one half of the samples, and their limits from the other.
            half = len(values) // 2
            if earlier is None:
                components = principal_components(values[:half], MOST_COMPONENTS, floor=WEAKEST_COMPONENT)
                found.tensors.update({f"{number}.{part}": tensor.float() for part, tensor in vars(components).items()})
            components = found.components(variable)
            centred, modes = values[half:] - components.mean, components.modes
            found.tensors[f"{number}.remainder"] = centred.sub_(centred @ modes @ modes.T).square_().mean(dim=0).float()
            held_out = found._scores(variable, values[half:])
            limits = held_out.quantile(1 - FALSE_ALARMS, dim=0) * (1.1 + 3 / len(held_out) ** 0.5)
            found.tensors[f"{number}.limits"] = limits.maximum(found.tensors.get(f"{number}.limits", limits))
        return found

    def _scores(self, variable: Variable, values: Tensor) -> Tensor:
        """Return a score for each of the `CAUSES`: the size within the components, and the distance from them."""
        components = self.components(variable)
        centred = values - components.mean
        within = centred @ components.modes
        floor = WEAKEST_COMPONENT * (components.deviations.norm() + 1e-2 * variable.size**0.5)
        beyond = (centred.square_().sum(dim=1) - within.square().sum(dim=1)).clamp_min(0).sqrt() + floor
        return torch.stack([(within / components.half_scales).norm(dim=1) + WEAKEST_COMPONENT, beyond], dim=1)

    def features(self, u: Inputs, alpha: Params) -> Tensor:
        """Return the features of each sample on which the size of its error may depend."""
        step = max(1, 4 * VALUES_PER_CHUNK // (u.shape[1] + alpha.shape[1]))
        return torch.cat([self._features(*sides) for sides in zip(u.split(step), alpha.split(step), strict=True)])

    def _features(self, u: Inputs, alpha: Params) -> Tensor:
        parts = [u.new_zeros(len(u), 0, device="cpu").double()]
        for _, variable, values in self._each(u, alpha):
            if self.is_function(variable):
                parts.append(self._scores(variable, values).log())
            else:
                parts += [values, values**2]
        params = self.scaling.layout.description.params
        places = columns(params)
        parts += [alpha[:, places[param.name]].cpu().double() for param in params if param.categories]
        return torch.cat(parts, dim=1)

    def checks(self, u: Inputs, alpha: Params) -> Iterator[OODCheck]:
        """Check every variable against its range, and every function also against its principal components."""
        for number, variable, values in self._each(u, alpha):
            of_ranges = list(self._range_checks(number, variable, values))
            yield from of_ranges
            if self.is_function(variable):
                is_in_range = ~torch.stack([check.is_flagged for check in of_ranges]).any(dim=0)
                is_unlike = self._scores(variable, values) > self.tensors[f"{number}.limits"]
                for cause, flags in zip(CAUSES, is_unlike.T, strict=True):
                    yield OODCheck(variable.name, f"'{variable.name}' is {cause} any in training", flags & is_in_range)

    def _range_checks(self, number: int, variable: Variable, values: Tensor) -> Iterator[OODCheck]:
        """Check each part that has a range: an entry of a short vector, or a channel of a function."""
        scaling = self.scaling.of[variable.name]
        is_function = self.is_function(variable)

        def by_part(flat: Tensor) -> Tensor:
            """Rearrange (sample, entry) as (sample, part, entry of that part)."""
            return _channels(scaling, flat) if is_function else flat[..., None]

        ends = torch.stack([scaling.lowest, scaling.highest])
        levels, edges = by_part(scaling.levels(values)), by_part(scaling.to_levels(ends))
        low = edges[0].nan_to_num(torch.inf).amin(dim=1, keepdim=True)
        high = edges[1].nan_to_num(-torch.inf).amax(dim=1, keepdim=True)
        excess, places = torch.maximum(low - levels, levels - high).max(dim=2, keepdim=True)
        rounding = ROUNDING * torch.maximum(low.abs(), high.abs())
        excess = (excess - rounding)[..., 0] - self.tensors[f"{number}.margin"]
        extremes = by_part(scaling.decode(values)).gather(2, places)[..., 0]
        ranges = by_part(ends).numpy()
        for part in range(excess.shape[1]):
            subject = f"'{variable.name}'"
            if excess.shape[1] > 1:
                subject = f"{'Channel' if is_function else 'Entry'} {part} of {subject}"
            lowest, highest = np.fmin.reduce(ranges[0, part]), np.fmax.reduce(ranges[1, part])
            cause = f"{subject} lies outside its training range of {lowest:.4g} to {highest:.4g}"
            yield OODCheck(variable.name, cause, excess[:, part] > 0, extremes[:, part])


def _channels(scaling: VariableScaling, flat: Tensor) -> Tensor:
    """Rearrange a function as (sample, channel, entry). A long vector of parameters counts as one channel."""
    return flat[:, None] if scaling.by_entry else scaling.by_channel(flat)


@dataclass
class OODReport:
    """Collects the flagged samples of one batch after another, so as to warn once of each cause."""

    ood_detector: OODDetector
    count: int = 0
    _samples: dict[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)
    _examples: dict[str, float] = field(default_factory=dict)

    def add(self, given: Mapping[str, np.ndarray], numbers: np.ndarray | None = None) -> np.ndarray:
        """Check a batch, and return which samples are flagged. By default their `numbers` follow those before."""
        count = len(next(iter(given.values())))
        numbers = self.count + np.arange(count) if numbers is None else numbers
        self.count += count
        flagged = np.zeros(count, dtype=bool)
        step = math.ceil(4 * VALUES_PER_CHUNK / sum(values[0].size for values in given.values()))
        for start in range(0, count, step):
            some = {name: values[start : start + step] for name, values in given.items()}
            u, alpha = self.ood_detector.scaling.given(some)
            for check in (*self.ood_detector.checks(u, alpha), *self._checks_of_points(some)):
                rows = start + np.flatnonzero(check.is_flagged.numpy())
                if len(rows) == 0:
                    continue
                flagged[rows] = True
                self._samples.setdefault((check.variable, check.cause), []).append(numbers[rows])
                if check.values is not None:
                    self._examples.setdefault(check.cause, float(check.values[check.is_flagged][0]))
        return flagged

    def is_flagged(self, numbers: np.ndarray) -> np.ndarray:
        """Return which of the samples with these numbers were flagged."""
        flagged = [part for parts in self._samples.values() for part in parts]
        return np.isin(numbers, np.concatenate(flagged) if flagged else [])

    def _checks_of_points(self, given: Mapping[str, np.ndarray]) -> Iterator[OODCheck]:
        for coord in self.ood_detector.scaling.layout.description.coords:
            if coord.name in given:
                points = given[coord.name].reshape(len(given[coord.name]), -1, len(coord.bounds))
                cause = f"Points of '{coord.name}' lie outside the range of the training points"
                yield OODCheck(coord.name, cause, torch.from_numpy(beyond_bounds(coord, points).any(axis=1)))

    def reported(self) -> list[dict[str, Any]]:
        """Warn of what was collected, and return it as the `unfamiliar` entry of a command's JSON."""
        found: list[dict[str, Any]] = [
            {"variable": name, "cause": cause, "samples": np.concatenate(parts).tolist()}
            for (name, cause), parts in self._samples.items()
        ]
        for finding in found[:LISTED_CAUSES]:
            self._warn(finding["cause"], finding["samples"])
        if len(found) > LISTED_CAUSES:
            lister = in_callers_terms(command="--json", python="The result of `predict_to` or `evaluate`")
            warn(f"{len(found) - LISTED_CAUSES} more entries or variables are unfamiliar too. {lister} lists them all.")
        return found

    def _warn(self, cause: str, samples: list[int]) -> None:
        listed = [str(sample) for sample in samples[:LISTED_SAMPLES]]
        if cause in self._examples:
            listed[0] += f" (at {self._examples[cause]:.4g})"
        if len(samples) > LISTED_SAMPLES:
            listed.append("…")
        warn(f"{cause} in {len(samples):,} of {self.count:,} samples: {', '.join(listed)}. Do not trust their answers.")

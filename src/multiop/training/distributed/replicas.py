"""The copies of one run in the other processes, as the first process directs them.

Each copy has its own optimiser and takes the same steps on the same mean gradient, so a step sends no weights.
"""

import itertools
import weakref
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.models import name_of
from multiop.models.base import Network, TrainConfig
from multiop.models.batch import Batch, Samples, require_dense
from multiop.surrogate.io.container import flattened, part_of
from multiop.training.distributed.group import Message, ProcessGroup, StepOrder
from multiop.training.step import StepSettings

# Machines of different kinds round differently, so their copies would drift apart.
STEPS_BETWEEN_SYNCS = 200

_numbers = itertools.count(1)
_alive: weakref.WeakValueDictionary[int, "Replicas"] = weakref.WeakValueDictionary()


class Replicas:
    """A copy of a network in every other process, with its batches. The copies last as long as this object.

    With a `window`, each process draws from the first `most_samples` of its own window of that number. Otherwise they
    are all sent `samples`.
    """

    def __init__(
        self,
        process_group: ProcessGroup,
        model: Network,
        recipe: TrainConfig,
        samples: Batch,
        window: int | None,
        most_samples: int | None,
    ) -> None:
        self._process_group = process_group
        self._model = model
        self._number = next(_numbers)
        self.is_in_sync = False
        """Clear this when the weights or the optimiser change other than by a step."""

        sent, tensors = _packed(require_dense(samples)) if window is None else (None, {})
        content = {
            "run": self._number,
            "kept": list(_alive),
            "name": name_of(model),
            "settings": model.settings.model_dump(mode="json"),
            "config": asdict(recipe),
            "window": window,
            "most_samples": most_samples,
            "samples": sent,
        }
        process_group.order("model", content, flattened({"model": model.state_dict(), "samples": tensors}))
        process_group.choose_backend(samples.device)
        _alive[self._number] = self

    def order_step(
        self,
        settings: StepSettings,
        progress: float,
        steps: int,
        seed: tuple[int, ...],
        optimiser_state: Callable[[], dict[str, Tensor]],
    ) -> None:
        """Have every copy take the step that follows so many. The caller must then take it too."""
        if not self.is_in_sync or steps % STEPS_BETWEEN_SYNCS == 0:
            weights: dict[str, Tensor] = dict(self._model.named_parameters())
            tensors = {"weights": weights, "optimiser": optimiser_state()}
            self._process_group.order("sync", {"run": self._number, "kept": list(_alive)}, flattened(tensors))
            self.is_in_sync = True
        step_seed = int(np.random.SeedSequence([*seed, steps]).generate_state(1)[0])
        # Rounding depends on the number of threads, so every process takes the step with the same.
        self._process_group.order_step(
            StepOrder(self._number, settings.rate, progress, settings.reads_loss, step_seed, torch.get_num_threads())
        )


def _packed(samples: Samples) -> Message:
    fields = {name: value for name, value in vars(samples).items() if isinstance(value, Tensor)}
    points = {str(number): at for number, at in enumerate(samples.points or ())}
    centres = {name: centre for name, (centre, _) in samples.scales.items()}
    spreads = {name: spread for name, (_, spread) in samples.scales.items()}
    tensors = flattened({"fields": fields, "points": points, "centres": centres, "spreads": spreads})
    return {"is_filled": samples.is_filled}, tensors


def unpacked_samples(content: dict[str, Any], tensors: dict[str, Tensor]) -> Samples:
    """Rebuild the samples that `Replicas` sent."""
    fields: dict[str, Any] = part_of(tensors, "fields")
    points, centres, spreads = (part_of(tensors, part) for part in ("points", "centres", "spreads"))
    return Samples(
        **fields,
        **content,
        points=tuple(points[str(number)] for number in range(len(points))) or None,
        scales={name: (centre, spreads[name]) for name, centre in centres.items()},
    )

"""A network's learning rate, batch size and optimiser, adapted to the data, the device and the budget."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multiop.models.base import Network, TrainConfig
from multiop.training.context import FitContext

# A set this large can fill larger batches, and with this many minutes a larger network.
MANY_SAMPLES = 1000
LONG_MINUTES = 4.0
LARGEST_BATCH_FACTOR = 8
FEWEST_STEPS_PER_BASIS = 10
# A trained network would forget at its full learning rate, so it gets this share of it.
FINE_TUNING_RATE = 0.3


def is_long_run(context: FitContext) -> bool:
    """Tell whether there are enough samples and minutes for a model's `long_run_options`."""
    return context.training_count >= MANY_SAMPLES and context.budget.minutes >= LONG_MINUTES


def train_config_for(
    model: Network, context: FitContext, overrides: Mapping[str, Any], *, is_fine_tuning: bool
) -> TrainConfig:
    """Return the model's default configuration, adapted to this fit. The caller's `overrides` have the last word."""
    config = model.recipe(context.training_count)
    if context.training_count >= MANY_SAMPLES:
        factor = _batch_factor(context)
        steps_per_basis = max(FEWEST_STEPS_PER_BASIS, config.steps_per_basis // factor)
        config = replace(config, batch_size=factor * config.batch_size, steps_per_basis=steps_per_basis)
    if is_fine_tuning:
        config = replace(config, learning_rate=FINE_TUNING_RATE * config.learning_rate)
    return replace(config, **overrides)


def _batch_factor(context: FitContext) -> int:
    """A GPU is idle for most of a small step, and a long run has steps to spare, so both take larger batches."""
    if context.loader.device.type == "cuda":
        return LARGEST_BATCH_FACTOR
    return min(LARGEST_BATCH_FACTOR, round(context.budget.minutes**0.5))

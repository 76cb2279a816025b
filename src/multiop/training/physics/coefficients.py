"""Putting coefficients such as a permeability on a log scale, if the solutions depend on that far more simply."""

import warnings

from multiop.data.operator_data import OperatorData, description_of, origin_of, read_spec_of, set_origins, wrap_checked
from multiop.training.physics.job import Job, error_of

FEWEST_SAMPLES, MOST_SAMPLES = 64, 400
# An input is tried if its largest value is this many times its least, and is kept if it leaves this share of the error.
LEAST_RATIO, CLEAR_GAIN = 3.0, 0.7


def inputs_for_log_scale(job: Job, samples: OperatorData, unsolved: OperatorData) -> list[str]:
    """Name the positive inputs whose logarithm makes a linear model of the samples clearly better."""
    candidates = []
    for given in description_of(samples).inputs:
        values = samples.dataset[given.name].values
        lowest = min(values.min(), unsolved.dataset[given.name].values.min())
        if not given.log and 0 < LEAST_RATIO * lowest < values.max():
            candidates.append(given.name)
    if not candidates or len(samples) < FEWEST_SAMPLES:
        return []

    def error(names: list[str]) -> float:
        with warnings.catch_warnings(action="ignore"):
            some = on_log_scale(samples[-MOST_SAMPLES:], names)
            return error_of(job.fit(some, model="ridge", steps=1, threads=job.keywords["threads"], progress=False))

    plain = error([])
    return [name for name in candidates if error([name]) < CLEAR_GAIN * plain]


def on_log_scale(data: OperatorData, names: list[str]) -> OperatorData:
    """Return the same samples as if `log` had named these variables."""
    if not names:
        return data
    description = description_of(data)
    variables = tuple(v.model_copy(update={"log": True}) if v.name in names else v for v in description.variables)
    marked = wrap_checked(data.dataset, description.model_copy(update={"variables": variables}), read_spec_of(data))
    set_origins(marked, [origin_of(data, row) for row in range(len(data))])
    return marked

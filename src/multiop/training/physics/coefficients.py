"""Putting coefficients such as a permeability on a log scale, on which a solution depends far more simply."""

import numpy as np
from scipy import stats

from multiop.data.operator_data import OperatorData, description_of, origin_of, read_spec_of, set_origins, wrap_checked

SAMPLES = 256
# A field counts as log-normal if it is at least this skewed, and its logarithm at most this share as much.
LEAST_SKEW, SKEW_OF_LOGARITHM = 0.5, 1 / 3


def log_normal_inputs(*parts: OperatorData) -> set[str]:
    """Name the inputs that are positive in all parts, and log-normal in the last. An initial state is never one."""
    description = description_of(parts[-1])
    starts = {f"{output.name}{suffix}" for output in description.outputs for suffix in ("0", "_t0")}
    names = {given.name for given in description.inputs} - starts
    positive = {name for name in names if all((part.dataset[name].values > 0).all() for part in parts)}
    return {name for name in positive if _is_log_normal(parts[-1].dataset[name].values[:SAMPLES].ravel())}


def on_log_scale(data: OperatorData, names: set[str]) -> OperatorData:
    """Return the same samples as if `log` had named these variables."""
    if not names:
        return data
    description = description_of(data)
    variables = tuple(v.model_copy(update={"log": True}) if v.name in names else v for v in description.variables)
    marked = wrap_checked(data.dataset, description.model_copy(update={"variables": variables}), read_spec_of(data))
    set_origins(marked, [origin_of(data, row) for row in range(len(data))])
    return marked


def _is_log_normal(values: np.ndarray) -> bool:
    skew = stats.skew(values) if np.ptp(values) > 1e-3 * values.max() else 0.0
    return bool(skew > LEAST_SKEW and abs(stats.skew(np.log(values))) < SKEW_OF_LOGARITHM * skew)

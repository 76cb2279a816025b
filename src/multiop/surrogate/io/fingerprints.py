"""Recognising the samples that a surrogate has seen, without storing them."""

import numpy as np

from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, bytes_per_sample, description_of, row_hashes

# A few values of an output tell replicates apart, and hashing all of them would take seconds.
HASHED_OUTPUT_VALUES = 16


def fingerprints(data: OperatorData) -> np.ndarray:
    """Return a 64-bit hash of each sample's values in float32, which its padding does not change."""
    step = max(1, BYTES_PER_PART // bytes_per_sample(data))
    if len(data) <= step:
        return _of_block(data)
    return np.concatenate([_of_block(data[start : start + step]) for start in range(0, len(data), step)])


@np.errstate(over="ignore")
def _of_block(data: OperatorData) -> np.ndarray:
    arrays: list[list[np.ndarray] | np.ndarray] = []
    for variable in description_of(data).with_role("input", "param", "output"):
        rows = data.dataset[variable.name].values.reshape(len(data), -1)
        is_output = variable.role == "output"
        if variable.categories:
            arrays.append(rows)
        elif np.isnan(rows.min()):
            arrays.append([_values_to_hash(row[~np.isnan(row)], is_output) for row in rows])
        else:
            arrays.append(_values_to_hash(rows, is_output))
    return row_hashes(len(data), arrays)


def _values_to_hash(values: np.ndarray, is_output: bool) -> np.ndarray:
    stride = 1 + values.shape[-1] // HASHED_OUTPUT_VALUES if is_output else 1
    return values[..., ::stride].astype("<f4", order="C")

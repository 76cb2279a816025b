"""Recognising the samples that a surrogate has seen, without storing them."""

import numpy as np

from multiop.data.operator_data import OperatorData, layout_of, row_hashes

# A few values of an output tell replicates apart, and hashing all of them would take seconds.
HASHED_OUTPUT_VALUES = 16


@np.errstate(over="ignore")
def fingerprints(data: OperatorData) -> np.ndarray:
    """A 64-bit hash of each sample in float32, whatever padding it has."""
    arrays: list[list[np.ndarray] | np.ndarray] = []
    for variable in layout_of(data).description.with_role("input", "param", "output"):
        rows, is_output = data.dataset[variable.name].values.reshape(len(data), -1), variable.role == "output"
        if variable.categories:
            arrays.append(rows)
        elif np.isnan(rows.min()):
            arrays.append([_hashed(row[row == row], is_output) for row in rows])
        else:
            arrays.append(_hashed(rows, is_output))
    return row_hashes(len(data), arrays)


def _hashed(values: np.ndarray, is_output: bool) -> np.ndarray:
    return values[..., :: 1 + values.shape[-1] // HASHED_OUTPUT_VALUES * is_output].astype("<f4", order="C")

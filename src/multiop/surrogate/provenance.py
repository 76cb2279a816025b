"""Recognising the samples that a surrogate has seen, without storing them."""

import hashlib

import numpy as np

from multiop.data.operator_data import OperatorData, layout_of

# A few values of an output tell replicates apart, and hashing all of them would take seconds.
HASHED_OUTPUT_VALUES = 16


@np.errstate(over="ignore")
def fingerprints(data: OperatorData) -> np.ndarray:
    """A 64-bit hash of each sample in float32, whatever padding it has."""
    digests = [hashlib.blake2b(digest_size=8) for _ in range(len(data))]
    for variable in layout_of(data).description.with_role("input", "param", "output"):
        rows = data.dataset[variable.name].values
        if variable.categories:
            rows = np.char.encode(rows.astype(str))
        for digest, row in zip(digests, rows.reshape(len(data), 1) if variable.size == 1 else rows, strict=True):
            if variable.categories:
                digest.update(row.item())
                continue
            known = row[row == row]
            step = 1 + len(known) // HASHED_OUTPUT_VALUES if variable.role == "output" else 1
            digest.update(known[::step].astype("<f4").tobytes())
    return np.frombuffer(b"".join(digest.digest() for digest in digests), dtype="<i8").copy()

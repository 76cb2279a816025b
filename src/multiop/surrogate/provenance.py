"""Recognising the samples that a surrogate has seen, without storing them."""

import hashlib
from collections.abc import Mapping

import numpy as np

from multiop.data.description import Description


def fingerprints(description: Description, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each sample's inputs and parameters, rounded to float32."""
    parts = [arrays[variable.name] for variable in description.with_role("input", "param")]
    digests = []
    for row in zip(*parts, strict=True):
        digest = hashlib.blake2b(digest_size=8)
        for values in map(np.asarray, row):
            digest.update(str(values.item()).encode() if values.dtype.kind == "U" else values.astype("<f4").tobytes())
        digests.append(digest.digest())
    return np.frombuffer(b"".join(digests), dtype="<i8").copy()

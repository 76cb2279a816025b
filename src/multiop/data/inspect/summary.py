"""What `multiop inspect` says of the variables in data files."""

from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.formats.failures import DamagedFileError
from multiop.data.formats.table import members_of_families
from multiop.data.schema.checks import as_text, is_text
from multiop.errors import MultiopError

SCANNED_VALUES = 128_000_000
VALUES_PER_READ = 8_000_000
LISTED_LABELS = 6


def summary(name: str, array: Array) -> dict[str, Any]:
    """Describe an array's shape, range and gaps. Of a large one only the start is read: the share `scanned`."""
    facts: dict[str, Any] = {
        "name": name,
        "shape": list(array.shape),
        "dims": array.dims,
        # Text of any length has a type of no size, which NumPy calls <U0.
        "dtype": str(array.dtype) if array.dtype.itemsize else "text",
        "units": array.units,
    }
    if not array.size:
        return facts
    view = array
    while view.shape and view.size // view.shape[0] > SCANNED_VALUES:
        view = view[0]
    if view.shape:
        step = max(1, VALUES_PER_READ * view.shape[0] // view.size)
        starts = range(0, min(view.shape[0], SCANNED_VALUES * view.shape[0] // view.size), step)
        chunks = [view[start : start + step] for start in starts]
    else:
        chunks = [view]
    lowest, highest = np.inf, -np.inf
    missing = infinite = scanned = 0
    for chunk in chunks:
        try:
            values = chunk.read(())
        except DamagedFileError:
            raise
        except MultiopError as error:
            return facts | {"problem": str(error)}
        if values.dtype.kind == "c":
            facts["range_of"] = "magnitude"
            values = np.abs(values)
        if values.dtype.kind not in "biuf":
            labels = np.unique(as_text(values)).tolist() if is_text(values) else []
            return facts | {
                "labels": [label[:40] for label in labels[:LISTED_LABELS]],
                "distinct": len(labels),
            }
        finite = values[np.isfinite(values)].astype(np.float64, copy=False)
        lowest, highest = finite.min(initial=lowest), finite.max(initial=highest)
        missing += int(np.isnan(values).sum())
        infinite += int(np.isinf(values).sum())
        scanned += values.size
    extent = {"min": float(lowest), "max": float(highest)} if lowest <= highest else {}
    return facts | extent | {"missing": missing, "infinite": infinite, "scanned": scanned / array.size}


def variables_of(contents: Contents) -> list[dict[str, Any]]:
    """Summarise each variable of a file, with a family of numbered columns as one."""
    hidden = members_of_families(contents)
    return [summary(name, array) for name, array in contents.arrays.items() if name not in hidden]

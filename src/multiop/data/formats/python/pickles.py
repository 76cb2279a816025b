"""All that a pickle in a data file may name: stand-ins that can build arrays, numbers and dicts, and nothing else."""

import collections
import pickle
from typing import Any

import numpy as np


def _empty_array(*_: Any) -> np.ndarray:
    """Stand in for `_reconstruct`. The array's state, which follows in the pickle, gives its shape and data."""
    return np.empty(0, dtype=np.int8)


def _array_type() -> None:
    """Stand in for `ndarray`, which is only ever an argument of `_reconstruct`. The real one could view any memory."""


def _from_buffer(content: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    # Rebuilding the type from its name drops whatever else the pickle set on it.
    return np.frombuffer(content, np.dtype(dtype.str)).reshape(shape, order=order)


def _scalar(dtype: np.dtype, content: bytes) -> Any:
    return _from_buffer(content, dtype, (), "C")[()] if content else ""


def _latin1(text: str, encoding: str) -> bytes:
    """Stand in for `_codecs.encode`, by which early protocols store bytes."""
    return text.encode("latin-1")


def _no_bytes() -> bytes:
    """Stand in for `bytes`, by which early protocols store the data of an empty array."""
    return b""


def _plain_dict(*_: Any) -> dict[Any, Any]:
    """Stand in for `defaultdict`, whose factory is never called."""
    return {}


def _factory() -> None:
    """Stand in for `list` and `dict` as the argument of `defaultdict`."""


SHARED_NAMES: dict[str, Any] = {
    "numpy.ndarray": _array_type,
    "numpy.dtype": np.dtype,
    **{f"numpy.{core}.multiarray._reconstruct": _empty_array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    **{f"{module}.bytes": _no_bytes for module in ("builtins", "__builtin__")},
    "collections.defaultdict": _plain_dict,
    **{f"{module}.{kind}": _factory for module in ("builtins", "__builtin__") for kind in ("list", "dict")},
}
# PyTorch allows these itself.
OTHER_NAMES = {
    "_codecs.encode": _latin1,
    "builtins.complex": complex,
    "collections.OrderedDict": collections.OrderedDict,
}


class ForbiddenNameError(pickle.UnpicklingError):
    """A pickle names something that could run code. The message is that name."""


class ArrayUnpickler(pickle.Unpickler):
    """An unpickler that finds only the names listed above, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the stand-in for a name, or raise `ForbiddenNameError`."""
        if (found := (SHARED_NAMES | OTHER_NAMES).get(f"{module}.{name}")) is None:
            raise ForbiddenNameError(f"{module}.{name}")
        return found

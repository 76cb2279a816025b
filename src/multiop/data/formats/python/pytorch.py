"""Tensors and arrays saved by torch.save, loaded with `weights_only` so that nothing in the file runs."""

import pickle
import pickletools
import posixpath
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.formats.failures import unreadable
from multiop.data.formats.lazy_arrays import fields_of, stack_arrays
from multiop.data.formats.nesting import leaves, plain_array
from multiop.data.formats.python.pickles import SHARED_NAMES
from multiop.errors import MultiopError

# A list up to this long may hold different variables, as [x, y] does, so its entries keep their own names too.
LONGEST_TUPLE = 8


class _Settings(dict):
    """A stand-in for `argparse.Namespace`, which training scripts save beside their tensors."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state)


def _path_as_text(*parts: str) -> str:
    """Stand in for a path among such settings."""
    return posixpath.join("", *parts)


SETTINGS_NAMES: dict[str, Any] = {
    "argparse.Namespace": _Settings,
    "types.SimpleNamespace": _Settings,
    **{
        f"{module}.{kind}Path": _path_as_text
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "Windows")
    },
}


def _load(path: Path) -> Any:
    import torch

    # PyTorch sets the state only of types that it allows. No pickle can name them, as its names end at a newline.
    types = [np.ndarray, *{type(np.dtype(code)) for code in np.typecodes["All"]}]
    allowed: list[Any] = [(value, name) for name, value in (SHARED_NAMES | SETTINGS_NAMES).items()]
    allowed += [(kind, f"\n{kind}") for kind in types]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        _check_pickle(path)
        fix = "Save a plain dict of tensors, as in torch.save({'x': x, 'y': y}, file)."
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise MultiopError(f"'{path}' holds a {named[1]}, which could run code when loaded. {fix}") from error
        raise MultiopError(
            f"'{path}' holds a pickle that cannot be loaded safely, as it could run code. {fix} Keep the default "
            "pickle_protocol."
        ) from error
    except RuntimeError as error:
        if "TorchScript" in str(error):
            raise MultiopError(f"'{path}' is a TorchScript module, which is code. Give a file of tensors.") from error
        raise


def _check_pickle(path: Path) -> None:
    """Raise if the pickle is damaged, by its checksum in an archive, and otherwise by parsing it without loading it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    else:
        with path.open("rb") as stream:
            list(pickletools.genops(stream))


class _Samples(list):
    """Tensors or arrays of one shape, which are the samples of one variable."""


def _is_array(value: Any) -> bool:
    import torch

    return isinstance(value, torch.Tensor | np.ndarray)


def _as_samples(items: Any) -> Any:
    """Give a list of equal arrays as `_Samples`, one of equal dicts or tuples as a dict of lists, or else None."""
    if len(items) and all(map(_is_array, items)):
        is_alike = len({(tuple(item.shape), str(item.dtype).startswith(("<U", "|S"))) for item in items}) == 1
        return _Samples(items) if is_alike else None
    if len(items) > 1 and all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items):
        return {key: [item[key] for item in items] for key in items[0]}
    if len(items) > 2 and all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return {position: list(column) for position, column in enumerate(zip(*items, strict=True))}
    return None


def _children(value: Any) -> Any:
    if isinstance(value, dict):
        return [(str(key), item) for key, item in value.items()]
    if not isinstance(value, list | tuple) or isinstance(value, _Samples) or all(map(np.isscalar, value)):
        return None
    is_long = len(value) > LONGEST_TUPLE
    samples = _as_samples(value) if is_long or isinstance(value, list) else None
    if samples is None:
        return enumerate(value)
    if is_long:
        return [(None, samples)]
    return [(None, samples), *enumerate(value)]


def _array(name: str, value: Any, path: Path) -> Array | None:
    import torch

    if isinstance(value, _Samples):
        parts = [_array(name, item, path) for item in value]
        return stack_arrays([part for part in parts if part is not None])
    if not isinstance(value, torch.Tensor):
        return plain_array(value)
    if value.layout != torch.strided or value.is_quantized or value.is_meta or value.is_nested:
        return unreadable(
            f"'{name}' in '{path}' is no dense tensor. Convert it, as with to_dense(), and save it again."
        )
    if value.dtype == torch.complex32:
        value = value.to(torch.complex64)
    elif value.is_floating_point() and value.dtype not in (torch.float16, torch.float64):
        value = value.float()
    values = value.numpy(force=True)
    # Copied on reading, so that the result outlives the mapped file.
    return Array(values.shape, values.dtype, lambda index: np.array(values[index]))


def read(path: Path) -> Contents:
    """List the tensors and arrays in a file, however they are nested in dicts, lists and tuples."""
    root = _load(path)
    # The keys of a dict, or of each dict in a list, are names enough.
    is_keyed = isinstance(root, dict)
    has_keyed_samples = isinstance(root, list) and bool(root) and isinstance(root[0], dict)
    arrays: dict[str, Array] = {}
    for name, value in leaves("" if is_keyed else path.stem, root, _children, origin=path):
        if (array := _array(name, value, path)) is not None:
            arrays |= fields_of(name.removeprefix(f"{path.stem}/") if has_keyed_samples else name, array)
    return Contents(arrays)

"""Tensors saved by torch.save, loaded with `weights_only` so that nothing in the file runs."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.formats.nesting import leaves
from multiop.errors import MultiopError

# A longer list of equal tensors is one variable with an entry for each sample.
LONGEST_TUPLE = 8


def read(path: Path) -> Contents:
    import torch

    try:
        root = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise MultiopError(
            f"'{path}' is damaged, or holds pickled objects other than tensors, which could run code when "
            "loaded. Save a plain dict of tensors, as in torch.save({'x': x, 'y': y}, file)."
        ) from error

    def is_stack(value: Any) -> bool:
        shapes = {item.shape if isinstance(item, torch.Tensor) else None for item in value}
        return len(value) > LONGEST_TUPLE and len(shapes) == 1 and None not in shapes

    def children(value: Any) -> Any:
        if isinstance(value, dict):
            return [(str(key), item) for key, item in value.items()]
        if isinstance(value, list | tuple) and not is_stack(value):
            return None if all(isinstance(item, int | float | str) for item in value) else enumerate(value)
        return None

    arrays = {}
    for name, value in leaves("" if isinstance(root, dict) else path.stem, root, children, origin=path):
        if isinstance(value, list | tuple) and is_stack(value):
            value = torch.stack(list(value))
        if isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        if isinstance(value, np.ndarray):
            # Copied on reading, so that the result outlives the mapped file.
            arrays[name] = Array(value.shape, value.dtype, lambda index, v=value: np.array(v[index]))  # type: ignore[misc]
        elif isinstance(value, int | float | str | list | tuple):
            arrays[name] = Array.of(np.asarray(value))
    return Contents(arrays)

"""The container of every stored file: safetensors, with one key of versioned JSON and a checksum of everything."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from multiop import __version__
from multiop.atomic import replacing
from multiop.data.formats import check_readable
from multiop.errors import MultiopError

FORMAT_VERSION = 2
KEY = "multiop"
# The entries that mark a compiled network and a checkpoint, which are stored as a surrogate is.
NETWORK, CHECKPOINT = "network", "checkpoint"
# The entry that marks a surrogate with a mesh for each design.
MESHES = "meshes"


def checksum(tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> str:
    """Return the SHA-256 of the JSON content and of every tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def write(path: Path, tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> None:
    """Write tensors and JSON content atomically, adding the format version and the checksum."""
    # safetensors refuses views and shared storage, and its own writer ignores the umask.
    copies = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    content = {"format_version": FORMAT_VERSION, **content}
    text = json.dumps({**content, "sha256": checksum(copies, content)})
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(copies, {KEY: text}))


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the JSON content, after checking the format version and the checksum."""
    check_readable(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(KEY)
            names = file.keys() if text else []
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise MultiopError(
            f"'{path}' is not a surrogate, or is truncated ({error}). Give a .safetensors file that "
            "`multiop train` wrote, or copy it again."
        ) from error
    if text is None:
        raise MultiopError(f"'{path}' holds tensors, but no multiop surrogate. Make one with `multiop train`.")
    try:
        content = json.loads(text)
        version = content["format_version"]
        is_newer = version > FORMAT_VERSION
        is_intact = is_newer or content.pop("sha256") == checksum(tensors, content)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, "its description cannot be read") from error
    if is_newer:
        raise MultiopError(
            f"'{path}' has format version {version}, but multiop {__version__} reads only up to version "
            f"{FORMAT_VERSION}. Upgrade multiop."
        )
    if not is_intact:
        raise damaged(path, "its checksum does not match")
    del content["format_version"]
    return tensors, content


def damaged(path: Path, cause: str) -> MultiopError:
    """Return the error for a file that is ours but cannot be trusted."""
    return MultiopError(f"'{path}' is damaged: {cause}. Copy it again, or train it again.")


def flattened(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Merge groups of tensors into one dict, under keys of the form `group.name`."""
    return {f"{part}.{name}": tensor for part, named in parts.items() for name, tensor in named.items()}


def part_of(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    """Return one group of the tensors that `flattened` merged, without its prefix."""
    return {name.removeprefix(f"{part}."): t for name, t in tensors.items() if name.startswith(f"{part}.")}

"""Zarr, versions 2 and 3, in a folder or a zip archive, with xarray's conventions for dimensions and fill values."""

import base64
import json
import os
import posixpath
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.failures import unreadable
from multiop.data.formats.hierarchical import cf, hdf5
from multiop.data.formats.hierarchical.open_files import opened
from multiop.data.formats.limits import check_depth, check_entry_count, check_limit
from multiop.errors import MultiopError

METADATA = ("zarr.json", ".zarray", ".zgroup")
LARGEST_METADATA = 100_000_000
# Codecs that only transform bytes and numbers. Others, such as pickle, could run what a chunk holds.
SAFE_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "zfpy", "pcodec"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "categorize", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("bytes", "endian", "sharding_indexed", "transpose", "vlen-bytes", "vlen-utf8"),
}


def is_zarr_folder(path: Path) -> bool:
    """Tell whether a path is a folder with Zarr's metadata in it, whatever its name."""
    # Unlike the methods of Path, these never raise.
    return os.path.isdir(path) and any(os.path.isfile(path / name) for name in METADATA)  # noqa: PTH112, PTH113


def _open(path: Path) -> Any:
    """Open a store. Zarr is never handed a name, because it would take some names for URLs."""
    from zarr.core.sync import sync
    from zarr.storage import LocalStore, ZipStore

    if path.is_dir():
        return LocalStore(path.resolve(), read_only=True)
    return sync(ZipStore.open(path, mode="r"))


def read(path: Path) -> Contents:
    """List a store's arrays. They are decoded like NetCDF's if they name their dimensions, and else like HDF5's."""
    if path.is_dir():
        nodes = list(_nodes_of_folder(path))
    else:
        with zipfile.ZipFile(path) as archive:
            nodes = list(_nodes_of_archive(archive, path))
    if not nodes:
        raise MultiopError(f"'{path}' has no zarr.json, .zgroup or .zarray, so it is no Zarr store. Copy all of it.")
    # An archive may hold the store's folder, rather than what is in it.
    root = posixpath.commonpath([key for key, _ in nodes])
    arrays: dict[str, Array] = {}
    attributes: dict[str, Any] = {}
    for key, metadata in nodes:
        name = key.removeprefix(root).lstrip("/")
        if "shape" in metadata:
            arrays[name or path.name.partition(".")[0]] = _array(path, key, metadata)
        else:
            attributes |= {f"{name}/{k}".lstrip("/"): v for k, v in metadata.get("attributes", {}).items()}
    stored = Contents(arrays, attributes=attributes)
    return cf.decode_variables(stored) if any(array.dims for array in arrays.values()) else hdf5.from_tree(stored)


def _metadata(texts: dict[str, bytes]) -> dict[str, Any] | None:
    """Give a node's metadata in either version, with its attributes under the key that version 3 uses."""
    if "zarr.json" in texts:
        return json.loads(texts["zarr.json"]) | {"zarr_format": 3}
    if (text := texts.get(".zarray", texts.get(".zgroup"))) is None:
        return None
    return json.loads(text) | {"zarr_format": 2, "attributes": json.loads(texts.get(".zattrs", "{}"))}


def _nodes_of_folder(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the key and metadata of each group and array. Arrays' folders, which may be huge, are never listed."""
    pending = [path]
    seen: set[Path] = set()
    while pending:
        folder = pending.pop()
        parts = folder.relative_to(path).parts
        check_depth(path, len(parts))
        check_entry_count(path, len(seen))
        files = [folder / name for name in (*METADATA, ".zattrs") if (folder / name).is_file()]
        for file in files:
            check_limit(f"The size of '{file}' in bytes", file.stat().st_size, LARGEST_METADATA)
        if folder.resolve() in seen:
            continue
        metadata = _metadata({file.name: file.read_bytes() for file in files})
        if metadata is None:
            continue
        seen.add(folder.resolve())
        yield "/".join(parts), metadata
        if "shape" not in metadata:
            pending += sorted((member for member in folder.iterdir() if member.is_dir()), reverse=True)


def _nodes_of_archive(archive: zipfile.ZipFile, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    folders: dict[str, dict[str, zipfile.ZipInfo]] = {}
    for entry in archive.infolist():
        folder, _, name = entry.filename.rpartition("/")
        if name in (*METADATA, ".zattrs"):
            check_depth(path, folder.count("/"))
            check_limit(f"The size of '{entry.filename}' in '{path}' in bytes", entry.file_size, LARGEST_METADATA)
            folders.setdefault(folder, {})[name] = entry
    check_entry_count(path, len(folders))
    for folder, entries in sorted(folders.items()):
        metadata = _metadata({name: archive.read(entry) for name, entry in entries.items()})
        if metadata is not None:
            yield folder, metadata


def _codecs(settings: Any) -> Iterator[str]:
    """Give the name of every codec, including those within a shard."""
    for key in ("compressor", "filters", "codecs", "index_codecs"):
        stated = settings.get(key) or []
        for codec in stated if isinstance(stated, list) else [stated]:
            if isinstance(codec, dict):
                yield from (str(codec[field]).removeprefix("numcodecs.") for field in ("id", "name") if field in codec)
                yield from _codecs(codec.get("configuration") or {})
            else:
                yield str(codec).removeprefix("numcodecs.")


def _array(path: Path, key: str, metadata: dict[str, Any]) -> Array:
    import zarr
    from zarr.storage import StorePath

    what = f"'{key}' in '{path}'" if key else f"'{path}'"
    if unsafe_codecs := set(_codecs(metadata)) - SAFE_CODECS:
        codec = next(iter(unsafe_codecs))
        danger = "could run code when loaded" if codec == "pickle" else "is not supported"
        return unreadable(f"{what} is stored with the codec '{codec}', which {danger}. Save it with Zarr's defaults.")

    def open_array(store: Any) -> Any:
        # The metadata that was checked is the metadata that is used.
        return zarr.Array.from_dict(StorePath(store, key), dict(metadata))

    def read_slice(index: Index) -> np.ndarray:
        with opened(path, _open) as store:
            return np.asarray(open_array(store)[index])

    try:
        with opened(path, _open) as store:
            array = open_array(store)
    except (KeyError, TypeError, ValueError) as error:
        return unreadable(f"{what} has a type or codec that is not supported ({error}). Save it with Zarr's defaults.")
    attributes = dict(metadata.get("attributes") or {})
    dims = attributes.pop("_ARRAY_DIMENSIONS", None) or metadata.get("dimension_names") or ()
    is_named = len(dims) == array.ndim and None not in dims
    fill = attributes.pop("_FillValue", None)
    if isinstance(fill, str) and array.dtype.kind == "f":
        # In version 3, xarray stores it as the bytes of a double.
        fill = float(fill) if len(fill) < 12 else np.frombuffer(base64.b64decode(fill), "<f8")[0]
    # In version 2, xarray uses Zarr's fill value. Zero is only Zarr's default, unless the values are packed.
    elif metadata["zarr_format"] == 2 and dims and (array.fill_value or "scale_factor" in attributes):
        fill = array.fill_value
    if fill is not None:
        attributes["_FillValue"] = fill
    units = attributes.get("units")
    return Array(
        array.shape,
        array.dtype,
        read_slice,
        tuple(dims) if is_named else None,
        units if isinstance(units, str) else None,
        attributes,
    )

"""One solver result, or a mesh that was never solved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    import pyvista


@dataclass(frozen=True)
class MeshField:
    """Values on the points or cells of a mesh, or of one of its named boundaries."""

    values: np.ndarray
    """Its shape is (time, place, component). A steady field has one time."""
    location: Literal["points", "cells"]
    boundary: str | None = None
    units: str | None = None


@dataclass(frozen=True)
class Mesh:
    """Points and cells in the file's own order, with the named boundaries and the fields."""

    name: str
    grid: "pyvista.UnstructuredGrid"
    boundaries: Mapping[str, "pyvista.UnstructuredGrid"] = field(default_factory=dict)
    fields: Mapping[str, MeshField] = field(default_factory=dict)
    times: tuple[float, ...] = ()
    """The times of the fields' first axis. It is empty where the file states none."""

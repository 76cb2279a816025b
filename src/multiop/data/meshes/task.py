"""What is learned from a study of meshes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from multiop.data.meshes.mesh import Mesh
from multiop.data.schema.description import Record


class MeshVariable(Record):
    """A field of every run, or a number or label that each run has once."""

    name: str
    role: Literal["input", "param", "output"]
    location: Literal["points", "cells", "run"]
    components: int = 1
    boundary: str | None = None
    """The named boundary whose points or cells carry the field, if it is not on the whole mesh."""
    categories: tuple[str, ...] = ()
    units: str | None = None
    log: bool = False


class MeshTask(Record):
    """The variables of a study. Each run's geometry is an input too, without being named."""

    variables: tuple[MeshVariable, ...]
    times: tuple[float, ...] = ()
    """The times at which the output fields are learned. It is empty for a steady study."""

    def with_role(self, *roles: str) -> list[MeshVariable]:
        return [variable for variable in self.variables if variable.role in roles]


@dataclass(frozen=True)
class Run:
    """One design: its mesh, and the values of the task's variables."""

    name: str
    mesh: Mesh
    values: dict[str, np.ndarray]
    """Each has the shape (time, place, component). An input has one time, and a variable of the run one time and one
    place. A label is its index among the variable's categories."""

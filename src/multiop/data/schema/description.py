"""The roles, dimensions and sizes of a data set's variables, which files store as JSON."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

SAMPLE = "sample"
# The last dimension of a complex variable, which holds its real and its imaginary part.
PART = "complex_part"

Role = Literal["input", "param", "output", "coord"]


class Record(BaseModel):
    """The base of everything that is stored as JSON. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True)


def omitted_when(default: Any) -> Any:
    """Declare a field that format version 1 lacks. Its default stays out of the JSON, so checksums hold."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Variable(Record):
    """One input, parameter, output or coordinate, described without its values."""

    name: str
    role: Role
    dims: tuple[str, ...]
    """Its dimensions, other than `sample`."""
    shape: tuple[PositiveInt, ...]
    stored_dims: tuple[str, ...]
    """The order of the axes in the user's file, so that the next such file needs no flags."""
    stored_sample: str | None = None
    """What that file called its samples."""
    bounds: tuple[tuple[float, float], ...] = ()
    """The range of each component of a coordinate."""
    per_sample: bool = True
    """False only for a coordinate that all samples share."""
    units: str | None = None
    categories: tuple[str, ...] | None = None
    """The labels of a parameter that is no number."""
    log: bool = False
    """Whether models see its logarithm."""
    knee: PositiveFloat | None = omitted_when(None)
    """For a coordinate on a log scale that reaches zero, the value below which the scale follows its tangent."""

    @property
    def size(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.shape)

    @property
    def full_dims(self) -> tuple[str, ...]:
        """The dimensions of its array in a data set, where `sample` comes first unless all samples share it."""
        return (SAMPLE, *self.dims) if self.per_sample else self.dims

    @property
    def is_complex(self) -> bool:
        """Whether its last dimension holds a real and an imaginary part."""
        return self.dims[-1:] == (PART,)


class Description(Record):
    """The variables of a data set, and how their dimensions relate."""

    variables: tuple[Variable, ...]
    periodic: dict[str, PositiveFloat] = {}
    along: dict[str, str] = {}
    labels: dict[str, tuple[str, ...]] = {}
    """Dimensions whose entries have names, such as the components of a velocity."""
    gridded: dict[str, str] = {}
    """The dimensions whose coordinate was given, and the variable that held it. The others are at i/n."""
    grid_units: dict[str, str] = omitted_when({})
    """The units of those coordinates, where they are known."""
    deforms: bool = False
    """Whether the samples' points are one mesh that deforms, so that nodes correspond by number."""
    sensors_differ: bool = False
    points_differ: bool = False
    domains_differ: bool = False
    """These say whether the operators that a label names differ in sensors, output points and domains."""
    padded: str | None = omitted_when(None)
    """A dimension along which the samples end at different lengths, with NaN in their inputs after that."""
    group: str | None = None
    vectors: tuple[tuple[str, ...], ...] = omitted_when(())
    """The variables of each vector or tensor. All their channels are its components, and share one scale."""

    def with_role(self, *roles: Role) -> tuple[Variable, ...]:
        """Return the variables that have these roles, in the order of the roles given."""
        return tuple(variable for role in roles for variable in self.variables if variable.role == role)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The input functions u."""
        return self.with_role("input")

    @property
    def params(self) -> tuple[Variable, ...]:
        """The parameters α, which select an operator of the family."""
        return self.with_role("param")

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables to predict."""
        return self.with_role("output")

    @property
    def coords(self) -> tuple[Variable, ...]:
        """The coordinates of meshes. Those of grid axes are in `gridded`."""
        return self.with_role("coord")

    @property
    def sizes(self) -> dict[str, int]:
        """The length of every dimension but `sample`."""
        return {dim: n for v in self.variables for dim, n in zip(v.dims, v.shape, strict=True)}

    @property
    def coordinate_names(self) -> list[str]:
        """Every dimension, then every `coord` variable that has one mesh, or a mean one."""
        return [*self.sizes, *(coord.name for coord in self.coords if self.deforms or not coord.per_sample)]

    @property
    def field_dims(self) -> tuple[str, ...]:
        """The dimensions of inputs, parameters and outputs, as opposed to a mesh's components."""
        return tuple(dict.fromkeys(d for v in self.with_role("output", "input", "param") for d in v.dims))

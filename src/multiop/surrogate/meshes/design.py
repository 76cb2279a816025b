"""From a run to what the models see of it."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiop.data.meshes.geometry import places, shape_of
from multiop.data.meshes.shape import HOLES, Shape
from multiop.data.meshes.stencils import stencils_at
from multiop.data.meshes.task import MeshTask, MeshVariable, Run
from multiop.data.schema.description import Record
from multiop.errors import MultiopError, listing
from multiop.models.meshes.boundary import count_pieces
from multiop.models.meshes.features import FeatureSettings, Geometry, InputField

KINDS = ("a point cloud", "a curve", "a surface", "a volume")
MEASURES = ("number of points", "length", "area", "volume")
HOLE_COUNT = "number of holes"
# Meshing alone changes a position by less than this share of the size, and a measure by less than this of itself.
MESHING_NOISE = 0.02
ROUNDING = 1e-6
# No two nodes of an ordinary mesh lie equally far along this direction.
SORTING_DIRECTION = np.array([1.0, 0.7548776662466927, 0.5698402909980532])


class UnsuitableRunError(MultiopError):
    """A run that can be read, but does not fit the study."""

    @property
    def cause(self) -> str:
        """The message, as a list of runs shows it."""
        return str(self)


class Trait(NamedTuple):
    """A figure of a design that a user can check, such as a parameter or the number of holes."""

    value: float
    noise: float
    """By how much it may differ between two meshes of one design."""

    @classmethod
    def within(cls, share: float, value: float) -> "Trait":
        """Return a trait whose noise is a share of itself."""
        return cls(float(value), share * abs(float(value)))


@dataclass(frozen=True)
class Design:
    """One run's geometry and parameters."""

    run: Run
    shape: Shape
    geometry: Geometry
    params: np.ndarray
    """All parameters in one vector, with an entry of 0 or 1 for each category of a label."""
    traits: dict[str, Trait]
    """They are named as a message calls them."""

    def places(self, variable: MeshVariable) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the measures of the points or cells that carry a field."""
        return _places(self.run, self.shape, variable)

    def stencils(self, variable: MeshVariable, places: np.ndarray) -> Tensor | None:
        """Return the stencils of some of a field's places, or None unless those are nodes of surfaces or volumes."""
        if variable.location != "points" or variable.boundary is not None or self.shape.cell_dimension < 2:
            return None
        return torch.from_numpy(stencils_at(self.run.mesh, self.shape, places)).float()


class Encoding(Record):
    """How every run of a study is turned into a `Design`."""

    task: MeshTask
    features: FeatureSettings
    input_levels: dict[str, tuple[float, float]]
    """A typical centre and spread of each input field."""
    required_boundaries: tuple[str, ...] = ()
    """The named boundaries that every training run had."""

    def design(self, run: Run, shape: Shape | None = None) -> Design:
        """Prepare a run, or raise `UnsuitableRunError`."""
        shape = shape or shape_of(run.mesh)
        self._check(run.name, shape)
        traits, fields = {}, []
        for variable in self.task.with_role("param", "input"):
            if variable.location != "run":
                centre, spread = self.input_levels[variable.name]
                fields.append(InputField(*_places(run, shape, variable), (as_learned(variable, run) - centre) / spread))
                given = run.values[variable.name]
                traits[f"least '{variable.name}'"] = Trait.within(MESHING_NOISE, given.min())
                traits[f"largest '{variable.name}'"] = Trait.within(MESHING_NOISE, given.max())
            elif not variable.categories:
                traits |= _entries(variable.name, run.values[variable.name].ravel())
        geometry = Geometry(self.features, shape, fields)
        return Design(run, shape, geometry, self.param_vector(run), traits | self._traits_of(shape))

    def param_vector(self, run: Run) -> np.ndarray:
        """Return what `Design.params` holds."""
        params = [np.zeros(0)]
        for variable in self.task.with_role("param", "input"):
            if variable.location == "run":
                values = as_learned(variable, run)[0]
                params.append(np.arange(len(variable.categories)) == values.item() if variable.categories else values)
        return np.concatenate(params)

    def _check(self, name: str, shape: Shape) -> None:
        expected = self.features
        if (shape.cell_dimension, shape.axes) != (expected.cell_dimension, expected.axes):
            raise UnsuitableRunError(
                f"The mesh of '{name}' is {_kind(shape.cell_dimension, shape.axes)}, but those of the study are each "
                f"{_kind(expected.cell_dimension, expected.axes)}."
            )
        if missing := [boundary for boundary in self.required_boundaries if boundary not in shape.named]:
            raise UnsuitableRunError(
                f"The mesh of '{name}' lacks the boundaries {listing(missing)}, which every training run had. Its "
                f"own are {listing(shape.named)}. Give it the same names."
            )

    def _traits_of(self, shape: Shape) -> dict[str, Trait]:
        holes = shape.surface.get(HOLES)
        traits = {HOLE_COUNT: Trait(count_pieces(holes) if holes else 0, 0)}
        noise = MESHING_NOISE * self.features.size
        for axis, coordinates in zip(shape.axes, shape.points.T, strict=True):
            traits[f"largest {'xyz'[axis]}"] = Trait(float(coordinates.max()), noise)
            traits[f"least {'xyz'[axis]}"] = Trait(float(coordinates.min()), noise)
        traits[MEASURES[shape.cell_dimension]] = Trait.within(MESHING_NOISE, shape.point_measures.sum())
        for name in self.features.named_groups:
            measure = shape.named[name].measures.sum() if name in shape.named else 0
            traits[f"extent of '{name}'"] = Trait.within(MESHING_NOISE, measure)
        return traits


def params_of(task: MeshTask, design: Design) -> dict[str, np.ndarray]:
    """Return a design's numbers and labels, with a sample axis of one."""
    params = {}
    for variable in task.with_role("param", "input"):
        if variable.location == "run":
            values = design.run.values[variable.name].reshape(1, -1)
            values = np.array(variable.categories)[values.astype(int)] if variable.categories else values
            params[variable.name] = values[:, 0] if values.shape[1] == 1 else values
    return params


def as_learned(variable: MeshVariable, run: Run) -> np.ndarray:
    """Return a variable's values as (place, channel), where each time's components are channels of their own."""
    values = run.values[variable.name].astype(np.float64)
    if variable.log:
        if (values <= 0).any():
            raise UnsuitableRunError(
                f"'{variable.name}' is on a log scale, but goes down to {values.min():.3g} in '{run.name}'."
            )
        values = np.log(values)
    return values.transpose(1, 0, 2).reshape(values.shape[1], -1)


def as_stored(variable: MeshVariable, values: np.ndarray) -> np.ndarray:
    """Undo `as_learned`, which gives (time, place, component)."""
    values = values.reshape(len(values), -1, variable.components).transpose(1, 0, 2)
    return np.exp(values) if variable.log else values


def output_fields(task: MeshTask) -> list[MeshVariable]:
    """List the outputs that lie on points or cells."""
    return [output for output in task.with_role("output") if output.location != "run"]


def input_fields(task: MeshTask) -> list[MeshVariable]:
    """List the inputs and parameters that lie on points or cells."""
    return [given for given in task.with_role("param", "input") if given.location != "run"]


def morphed_fields(task: MeshTask) -> list[MeshVariable]:
    """List the fields that a morph carries: the outputs by their supports, and then the inputs."""
    return [*(output for outputs in fields_by_support(task) for output in outputs), *input_fields(task)]


def output_numbers(task: MeshTask) -> list[MeshVariable]:
    """List the outputs that a run has once, such as its drag."""
    return [output for output in task.with_role("output") if output.location == "run"]


def channels_of_fields(task: MeshTask) -> dict[str, slice]:
    """Return where each output field lies among the network's channels."""
    channels, start = {}, 0
    for output in output_fields(task):
        channels[output.name] = slice(start, start := start + output.components * max(1, len(task.times)))
    return channels


def fields_by_support(task: MeshTask) -> list[list[MeshVariable]]:
    """Group the output fields that lie on the same points or cells, and so share their features."""
    groups: dict[tuple[str, str | None], list[MeshVariable]] = {}
    for output in output_fields(task):
        groups.setdefault((output.location, output.boundary), []).append(output)
    return list(groups.values())


def _places(run: Run, shape: Shape, variable: MeshVariable) -> tuple[np.ndarray, np.ndarray]:
    if variable.boundary is not None and variable.boundary not in run.mesh.boundaries:
        raise UnsuitableRunError(
            f"'{variable.name}' lies on the boundary '{variable.boundary}', which the mesh of '{run.name}' lacks. "
            f"Its boundaries are {listing(run.mesh.boundaries)}."
        )
    return places(shape, run.mesh, "cells" if variable.location == "cells" else "points", variable.boundary)


def _entries(name: str, values: np.ndarray) -> dict[str, Trait]:
    if len(values) == 1:
        return {f"'{name}'": Trait.within(ROUNDING, values[0])}
    return {f"entry {entry} of '{name}'": Trait.within(ROUNDING, value) for entry, value in enumerate(values)}


def _kind(cell_dimension: int, axes: tuple[int, ...]) -> str:
    return f"{KINDS[cell_dimension]} in {', '.join('xyz'[axis] for axis in axes)}"


def fingerprint(task: MeshTask, design: Design) -> str:
    """Identify a solved run by its points and values, whatever its name and the order of its nodes."""
    arrays, digest = [design.shape.points], hashlib.sha256()
    lowest, size = design.shape.points.min(axis=0), np.ptp(design.shape.points, axis=0).max() or 1.0
    for variable in task.variables:
        arrays.append(design.run.values[variable.name])
        if variable.location != "run":
            # Sorting would otherwise make one run of all that hold the same values in other places.
            heights = (design.places(variable)[0] - lowest) / size @ SORTING_DIRECTION[: len(lowest)]
            arrays[-1] = arrays[-1] * (1 + heights.astype(np.float32)[:, None])
    for array in arrays:
        digest.update(np.sort(array.astype(np.float32), axis=None).tobytes())
    return digest.hexdigest()[:16]

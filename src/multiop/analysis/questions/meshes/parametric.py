"""A mesh for any values of the parameters, made by morphing one of some meshed designs."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from multiop import terminal
from multiop.analysis.questions.meshes.designs import usable_designs
from multiop.analysis.questions.quantities import Values
from multiop.data.meshes.study import MeshData
from multiop.errors import MultiopError, warn
from multiop.models.meshes.kernel_ridge import FIRST_GAIN
from multiop.models.meshes.morph_outline import outline_of
from multiop.models.meshes.morph_reference import Reference, Sites, boundary_samples
from multiop.models.meshes.morph_regression import FieldRegression, fit_field
from multiop.surrogate.meshes.design import Design
from multiop.surrogate.meshes.fitted import FittedMeshModel

FEWEST_DESIGNS, MOST_DESIGNS, MOST_MATCHED_POINTS = 4, 64, 50_000
# Nodes that move by less than this share of the size have only been meshed anew.
STILL = 1e-3
# The parameters must give the nodes' movement within this share of it.
MOST_UNEXPLAINED = 0.3


class ParametricMesh:
    """The design nearest the middle of the parameters, and a regression of how they move its nodes."""

    def __init__(self, fitted: FittedMeshModel, runs: MeshData, progress: bool) -> None:
        self.encoding = fitted.encoding
        numbers = np.unique(np.linspace(0, len(runs) - 1, MOST_DESIGNS).round().astype(int))
        designs = [design for _, design in usable_designs(fitted, runs[numbers], keep_failed=True, progress=progress)]
        with terminal.progress("Morphing", shown=progress):
            params = np.stack([design.params for design in designs])
            self._centre, self._spread = params.mean(axis=0), np.where(np.ptp(params, axis=0), params.std(axis=0), 1)
            self._anchors = (params - self._centre) / self._spread
            self.reference = designs[int(np.linalg.norm(self._anchors, axis=1).argmin())]
            self._regression = self._regress(designs)

    def _regress(self, designs: list[Design]) -> FieldRegression | None:
        moves = self._moves(designs) if len(designs) >= FEWEST_DESIGNS else None
        if moves is not None:
            if moves.std(axis=0).mean() < STILL * self.encoding.features.size:
                return None
            start = np.full(self._anchors.shape[1], FIRST_GAIN / np.sqrt(self._anchors.shape[1]))
            regression, left_out = fit_field(self._anchors, moves, [start], lambda: False)
            misfit = np.linalg.norm([regression.expand(row) for row in left_out] - moves)
            if misfit < MOST_UNEXPLAINED * np.linalg.norm(moves - moves.mean(axis=0)):
                return regression
        warn(
            f"The {len(designs):,} meshes given do not show how the parameters shape a design: they are too few, their "
            f"holes differ, or their shapes vary in other ways too. So the mesh of '{self.reference.run.name}' is "
            "kept, and a parameter that should change the shape gives wrong results."
        )
        return None

    def _moves(self, designs: list[Design]) -> np.ndarray | None:
        """Return how far each node of the reference moves in each design, unless some cannot be matched."""
        shape = self.reference.shape
        nodes = Sites.among(shape.points, len(shape.points))
        if all(nodes.are_numbered_like(design.shape.points) for design in designs):
            return np.stack([(design.shape.points - shape.points).ravel() for design in designs])
        if len(shape.points) > MOST_MATCHED_POINTS:
            raise MultiopError(
                f"Meshes that share no connectivity can be morphed only up to {MOST_MATCHED_POINTS:,} points, but "
                f"'{self.reference.run.name}' has {len(shape.points):,}. Give coarser meshes, which need not be solved."
            )
        outline = outline_of(shape)
        if any(outline_of(design.shape).topology != outline.topology for design in designs):
            return None
        reference = Reference(boundary_samples(outline), [nodes], None)
        morphs = [reference.morph(design.shape, [design.shape.points]) for design in designs]
        return np.stack([(morph.sites[0] - shape.points).ravel() for morph in morphs])

    def at(self, given: Values) -> Design:
        """Return the design with one sample's parameters. Its input fields are those of the reference."""
        values = dict(self.reference.run.values)
        for variable in self.encoding.task.with_role("param", "input"):
            if variable.location == "run":
                own = given[variable.name]
                own = np.array([variable.categories.index(own.item())]) if variable.categories else own
                values[variable.name] = own.reshape(1, 1, -1)
        run = replace(self.reference.run, values=values)
        if self._regression is None:
            return self.encoding.design(run, self.reference.shape)
        features = (self.encoding.param_vector(run) - self._centre) / self._spread
        moves = np.zeros(run.mesh.grid.points.shape)
        moves[:, self.reference.shape.axes] = self._regression.predict(self._anchors, features).reshape(len(moves), -1)
        tree = KDTree(run.mesh.grid.points)
        body, *walls = (grid.copy() for grid in (run.mesh.grid, *run.mesh.boundaries.values()))
        for grid in (body, *walls):
            grid.points = grid.points + moves[tree.query(grid.points)[1]]
        mesh = replace(run.mesh, grid=body, boundaries=dict(zip(run.mesh.boundaries, walls, strict=True)))
        return self.encoding.design(replace(run, mesh=mesh))

"""The page of a surrogate that has a mesh for each design. Its sliders morph one of the meshes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiop.analysis.explore.controls import Case, Controls, Values
from multiop.analysis.explore.emulation import spread_points
from multiop.analysis.explore.results import Result, mesh_for_page
from multiop.analysis.explore.subject import DEFAULT_INTERVAL, check_size
from multiop.analysis.questions.meshes.designs import quantities_in
from multiop.analysis.questions.meshes.parametric import ParametricMesh
from multiop.analysis.questions.meshes.response import model_of_training_runs, runs_with_table
from multiop.analysis.questions.quantities import count_of, joined, rows_of
from multiop.analysis.questions.scenarios import checked_share
from multiop.analysis.questions.syntax import Quantities, as_quantities
from multiop.data.meshes.task import MeshVariable
from multiop.errors import MultiopError, in_callers_terms
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.meshes.design import fields_by_support
from multiop.surrogate.meshes.fitted import FittedMeshModel

DESIGNS_FOR_RANGES = 16
# Nodes are placed within this share of the size.
NODE_ERROR = 2e-3


class MeshSubject:
    """A `Subject` that predicts the quantities, the outputs, and last the positions of the points that carry them."""

    # Each prediction needs the features of a whole mesh.
    most_centres = 256

    def __init__(
        self, fitted: FittedMeshModel, data: Any, quantities: Quantities, interval: float | None, progress: bool
    ) -> None:
        if data is None:
            fix = in_callers_terms(command="Give the folder of its runs after the model", python="Pass data='runs'")
            raise MultiopError(f"This surrogate keeps no meshes, and the page needs some. {fix}.")
        task = fitted.encoding.task
        self.fitted, self._quantities = fitted, as_quantities(quantities)
        self.interval: float | None = checked_share("interval", DEFAULT_INTERVAL if interval is None else interval)
        self.controls = Controls.of(model_of_training_runs(fitted), None, 1)
        self.outputs = [output.name for output in task.with_role("output")]
        self._mesh = ParametricMesh(fitted, runs_with_table(task, data, with_outputs=False), progress)
        self._supports = fields_by_support(task)
        sizes = (len(self._mesh.reference.places(v)[0]) * v.components for group in self._supports for v in group)
        check_size(sum(sizes) * max(1, len(task.times)))

        controls = self.controls
        positions = controls.inside_training_range(spread_points(len(controls.sliders), DESIGNS_FOR_RANGES, seed=3))
        samples = [answer[""] for answer in self.predict(controls.given(controls.cases()[0], positions))]
        of_outputs = [
            self._result(output, values)
            for output, values in zip(task.with_role("output"), samples[len(self._quantities) :], strict=False)
        ]
        self.error: float | None = float(np.mean([result.surrogate_error or 0 for result in of_outputs]))
        pairs = zip(self._quantities, samples, strict=False)
        self.results = [Result.of_quantity(quantity.name, values, self.error) for quantity, values in pairs]
        self.results += of_outputs + [self._nodes(group[0]) for group in self._supports]

    def _result(self, output: MeshVariable, values: np.ndarray) -> Result:
        """`values` are (sample, time, place, component)."""
        training, encoding = self.fitted.training, self.fitted.encoding
        axes = [{"name": "component", "values": list(range(output.components)), "channel": True}]
        facts: dict[str, Any] = {"name": output.name, "units": output.units, "axes": axes, "mesh": None}
        places = None
        if output.location != "run":
            if encoding.task.times:
                axes.append({"name": "time", "values": list(encoding.task.times), "channel": False})
            support = next(number for number, group in enumerate(self._supports) if output in group)
            places = self._mesh.reference.places(output)[0]
            facts["mesh"] = mesh_for_page(["xyz"[axis] for axis in encoding.features.axes], [places])
            facts["mesh"]["moves_with"] = len(self._quantities) + len(self.outputs) + support
        facts["ranges"] = np.column_stack([values.min(axis=(0, 1, 2)), values.max(axis=(0, 1, 2))]).tolist()
        spread, error = training.spreads[output.name] or 1.0, training.errors[output.name][training.chosen[output.name]]
        error = error and error * float(np.sqrt(np.square(values).mean())) / spread
        variation = np.full(values[0].size, spread)
        limits = self.fitted.limits.get(output.name)
        return Result(output.name, variation, error, facts, (2, 0, 1), nodes=places, limits=limits)

    def _nodes(self, output: MeshVariable) -> Result:
        places = self._mesh.reference.places(output)[0]
        variation = np.full(places.size, self.fitted.encoding.features.size)
        return Result(f"nodes of {output.name}", variation, NODE_ERROR, {"is_hidden": True, "axes": []}, (1, 0))

    def predict(self, given: Values) -> list[Mapping[str, np.ndarray]]:
        designs = [self._predict_one(rows_of(given, slice(row, row + 1))) for row in range(count_of(given))]
        return [joined(of_result) for of_result in zip(*designs, strict=True)]

    def _predict_one(self, given: Values) -> list[Values]:
        design = self._mesh.at(given)
        prediction = self.fitted.predict(design, self.interval)
        answers = []
        if self._quantities:
            found = quantities_in(self.fitted, design, prediction, self._quantities)
            answers = [{suffix: values[name] for suffix, values in found.items()} for name in found[""]]
        for name in self.outputs:
            lower, upper = prediction.bounds[name]
            answers.append({"": prediction.values[name][None], LOWER: lower[None], UPPER: upper[None]})
        return answers + [{"": design.places(group[0])[0][None]} for group in self._supports]

    def warnings(self, case: Case) -> list[str]:
        return []

"""The errors of all models and baselines on the same left-out runs, and the choice for each output."""

import math

import numpy as np

from multiop.data.meshes.task import MeshTask, MeshVariable
from multiop.models.meshes.network import NAME as MESH_MNO
from multiop.surrogate.meshes.design import as_stored, output_fields, output_numbers
from multiop.surrogate.meshes.evaluation import relative_l2
from multiop.surrogate.meshes.fields import FieldModel
from multiop.surrogate.meshes.fitted import MORPH
from multiop.surrogate.meshes.numbers import NumberModel
from multiop.training.meshes.baselines import MEAN, Baselines
from multiop.training.meshes.fields import calibrate_intervals, left_out_predictions
from multiop.training.meshes.morphing import Morphing
from multiop.training.meshes.sampling import SampledRun

# A run's errors move together, so intervals need many runs. Unlike a network, the morph can leave out any.
RUNS_FOR_INTERVALS = 24
# The network is judged by single members that lack some runs, and their average errs by about this share of that.
GAIN_OF_AVERAGING = 0.85


class Comparison:
    """`left_out` has, for each member of the network, the places of the runs that it does not see."""

    def __init__(self, task: MeshTask, runs: list[SampledRun], left_out: list[np.ndarray]) -> None:
        self.task, self.runs = task, runs
        self._member_without = {int(place): member for member, places in enumerate(left_out) for place in places}
        self.validation_places = sorted(self._member_without)
        self.errors: dict[str, dict[str, float | None]] = {}
        self.chosen: dict[str, str] = {}
        # By model and by a run's place, the predictions that were made without that run.
        self._predictions: dict[str, dict[int, dict[str, np.ndarray]]] = {}

    def add_network(self, fields: FieldModel) -> None:
        """Predict each validation run with the member that has not seen it."""
        self._predictions[MESH_MNO] = {
            place: left_out_predictions(fields, self.runs[place], place, member)
            for place, member in self._member_without.items()
        }

    def add_morphing(self, morphing: Morphing) -> None:
        """Predict the validation runs and some others, each without that run."""
        spread = np.linspace(0, len(self.runs) - 1, max(0, RUNS_FOR_INTERVALS - len(self.validation_places)))
        places = {*self.validation_places, *spread.round().astype(int).tolist()}
        self._predictions[MORPH] = {place: morphing.left_out(place, self.runs[place]) for place in places}

    def add_numbers(self, numbers: NumberModel) -> None:
        """Take the errors that the inner surrogates measured themselves."""
        for output, surrogate in zip(output_numbers(self.task), numbers.surrogates, strict=True):
            facts = surrogate.describe()
            training = facts["training"]
            self.chosen[output.name] = facts["model"]
            self.errors[output.name] = {facts["model"]: training["validation_error"], MEAN: training["baselines"][MEAN]}

    def conclude(self, fields: FieldModel) -> None:
        """Choose a model for each output field, fit its intervals, and measure the baselines."""
        baselines = Baselines(self.runs)
        for output in output_fields(self.task):
            name = output.name
            errors = {
                model: self._error(output, [of_runs[place][name] for place in self.validation_places])
                for model, of_runs in self._predictions.items()
            }
            self.chosen[name] = min(
                errors, key=lambda model: errors[model] * (1 if model == MORPH else GAIN_OF_AVERAGING)
            )
            of_chosen = self._predictions[self.chosen[name]]
            runs, predicted = [self.runs[place] for place in of_chosen], [run[name] for run in of_chosen.values()]
            calibrate_intervals(fields, name, runs, predicted)
            plain = [baselines.predictions(place, name) for place in self.validation_places]
            errors |= {model: self._error(output, [run[model] for run in plain]) for model in plain[0]}
            self.errors[name] = {model: error if math.isfinite(error) else None for model, error in errors.items()}

    def _error(self, output: MeshVariable, predicted: list[np.ndarray]) -> float:
        """A prediction may be of a run's first sampled points only."""
        errors = []
        for place, values in zip(self.validation_places, predicted, strict=True):
            truth = self.runs[place].points_of(output.name).values[output.name][: len(values)]
            errors.append(relative_l2(as_stored(output, values), as_stored(output, truth)))
        return float(np.nan_to_num(np.mean(errors), nan=math.inf, posinf=math.inf))

    def spreads(self) -> dict[str, float]:
        """Return each output's root mean square distance from its mean."""
        spreads = {}
        for output in self.task.with_role("output"):
            name, is_number = output.name, output.location == "run"
            values = [run.numbers[name][None] if is_number else run.points_of(name).values[name] for run in self.runs]
            spreads[name] = float(np.sqrt(as_stored(output, np.concatenate(values)).var(axis=1).mean()))
        return spreads

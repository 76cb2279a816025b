"""Quantities on designs that each have their own mesh: predicted, solved, or one against the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from multiop import terminal
from multiop.analysis.questions.fields.from_mesh import scope_of_design
from multiop.analysis.questions.fields.terms import reader_of
from multiop.analysis.questions.quantities import Values, check_are_numbers, compute
from multiop.analysis.questions.syntax import Quantity
from multiop.data.meshes.study import MeshData, UnusableRunError
from multiop.data.meshes.task import MeshTask
from multiop.errors import MultiopError, warn
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.meshes.design import Design, UnsuitableRunError
from multiop.surrogate.meshes.evaluation import check_has_not_diverged
from multiop.surrogate.meshes.familiarity import named_runs
from multiop.surrogate.meshes.fitted import FittedMeshModel, Prediction


@dataclass(frozen=True)
class PredictedDesign:
    """One design's quantities under the empty suffix, and the ends of any interval under theirs."""

    by_suffix: dict[str, Values]
    doubt: str | None


def quantities_of(
    task: MeshTask, design: Design, quantities: Sequence[Quantity], versions: Sequence[Mapping[str, np.ndarray]]
) -> Values:
    """Evaluate the quantities for each version of a design's outputs."""
    whole = [design.run.values | dict(version) for version in versions]
    scope = scope_of_design(task, design, whole[0])
    terms = {quantity.name: scope.define(quantity) for quantity in quantities}
    check_are_numbers(terms)
    return compute(terms, reader_of({name: np.stack([one[name] for one in whole]) for name in whole[0]}), len(whole))


def solved_quantities(task: MeshTask, design: Design, quantities: Sequence[Quantity]) -> Values:
    """Evaluate the quantities on the solver's own outputs."""
    return quantities_of(task, design, quantities, [design.run.values])


def predicted_quantities(
    fitted: FittedMeshModel, design: Design, quantities: Sequence[Quantity], interval: float | None = None
) -> PredictedDesign:
    """Predict a design, and evaluate the quantities on that."""
    prediction = fitted.predict(design, interval)
    return PredictedDesign(quantities_in(fitted, design, prediction, quantities), prediction.doubt)


def quantities_in(
    fitted: FittedMeshModel, design: Design, prediction: Prediction, quantities: Sequence[Quantity]
) -> dict[str, Values]:
    """An interval spans the quantity with every value at the lower end of its own interval, and at the upper."""
    ends = [{name: pair[end] for name, pair in prediction.bounds.items()} for end in (0, 1) if prediction.bounds]
    found = quantities_of(fitted.encoding.task, design, quantities, [prediction.values, *ends])
    by_suffix = {"": {name: values[:1] for name, values in found.items()}}
    if ends:
        # Both ends raise a magnitude such as a stress, though the truth may as well be lower.
        reach = {name: np.abs(values - values[0]).max() for name, values in found.items()}
        by_suffix[LOWER] = {name: values - reach[name] for name, values in by_suffix[""].items()}
        by_suffix[UPPER] = {name: values + reach[name] for name, values in by_suffix[""].items()}
    return by_suffix


def usable_designs(
    fitted: FittedMeshModel, runs: MeshData, keep_failed: bool, progress: bool
) -> Iterator[tuple[int, Design]]:
    """Yield each run that can be used with its number, and warn of the others."""
    failed = []
    with terminal.progress("Reading", shown=progress) as report:
        for number, name in enumerate(runs.names):
            report(number / len(runs), f"{number:,} of {len(runs):,} runs")
            try:
                design = fitted.encoding.design(runs.run(number))
                if not keep_failed:
                    check_has_not_diverged(fitted, design)
            except (UnusableRunError, UnsuitableRunError) as error:
                failed.append((name, error.cause))
            else:
                yield number, design
    if len(failed) == len(runs):
        raise MultiopError(f"None of the {len(runs):,} runs can be used:{named_runs(failed)}")
    if failed:
        warn(f"{len(failed):,} of {len(runs):,} runs cannot be used, and are left out:{named_runs(failed)}")

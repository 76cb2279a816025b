"""Quantities on designs that each have their own mesh: predicted, solved, or one against the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multiop import terminal
from multiop.analysis.questions.fields.from_mesh import scope_of_design
from multiop.analysis.questions.fields.terms import Term, reader_of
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


def _terms(task: MeshTask, design: Design, quantities: Sequence[Quantity], values: Values) -> dict[str, Term]:
    scope = scope_of_design(task, design, values)
    terms = {quantity.name: scope.define(quantity) for quantity in quantities}
    check_are_numbers(terms)
    return terms


def _computed(terms: dict[str, Term], values: Values) -> Values:
    return compute(terms, reader_of({name: array[None] for name, array in values.items()}), 1)


def solved_quantities(task: MeshTask, design: Design, quantities: Sequence[Quantity]) -> Values:
    """Evaluate the quantities on the solver's own outputs."""
    return _computed(_terms(task, design, quantities, design.run.values), design.run.values)


def predicted_quantities(
    fitted: FittedMeshModel, design: Design, quantities: Sequence[Quantity], interval: float | None = None
) -> PredictedDesign:
    """Predict a design, and evaluate the quantities on that."""
    prediction = fitted.predict(design, interval)
    return PredictedDesign(quantities_in(fitted, design, prediction, quantities), prediction.doubt)


def quantities_in(
    fitted: FittedMeshModel, design: Design, prediction: Prediction, quantities: Sequence[Quantity]
) -> dict[str, Values]:
    """Each component in turn goes to either end of its interval, and the quantity's changes add in quadrature.

    Moving all at once would only add a pressure to a stress, which von Mises' measure ignores.
    """
    values = design.run.values | prediction.values
    terms = _terms(fitted.encoding.task, design, quantities, values)
    found = _computed(terms, values)
    if not prediction.bounds:
        return {"": found}
    squares = dict.fromkeys(found, np.zeros(1))
    for output, ends in prediction.bounds.items():
        for is_moved in np.eye(values[output].shape[-1], dtype=bool):
            moved = [_computed(terms, values | {output: np.where(is_moved, end, values[output])}) for end in ends]
            # Both ends may raise a magnitude, though the truth may as well be lower.
            for name, centre in found.items():
                squares[name] = squares[name] + np.maximum(*(np.square(one[name] - centre) for one in moved))
    lower, upper = ({name: found[name] + sign * np.sqrt(squares[name]) for name in found} for sign in (-1, 1))
    return {"": found, LOWER: lower, UPPER: upper}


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

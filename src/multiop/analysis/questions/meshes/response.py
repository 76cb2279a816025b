"""Questions about parameters that shape the mesh.

A design that is not meshed has no fields. So the reductions in the formulas, such as `max(STRESS)`, are taken on
designs that are meshed, and a kernel model of the parameters stands in for them everywhere else.
"""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from multiop import terminal
from multiop.analysis.questions.fields.from_mesh import scope_of_design
from multiop.analysis.questions.fields.terms import reader_of
from multiop.analysis.questions.meshes.separate_kernels import with_separate_kernels
from multiop.analysis.questions.quantities import Values, check_are_numbers, compute, joined
from multiop.analysis.questions.syntax import Condition, Quantity, as_quantities
from multiop.data.files.run_folder import RUN_TABLE
from multiop.data.meshes.study import MeshData, UnusableRunError, meshes_for
from multiop.data.meshes.task import MeshTask
from multiop.data.operator_data import OperatorData
from multiop.equations.custom.expression import ExpressionNode
from multiop.errors import MultiopError, MultiopWarning, argument, in_callers_terms, warn
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.meshes.design import Design, UnsuitableRunError, params_of
from multiop.surrogate.meshes.evaluation import check_has_not_diverged
from multiop.surrogate.meshes.familiarity import named_runs
from multiop.surrogate.meshes.fitted import FittedMeshModel
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.training.fit import fit

FEWEST_DESIGNS, MOST_RUNS_FOR_SEPARATE_KERNELS = 5, 1000
OF_FIELDS = ("call", "select")
# A peak jumps between places, such as a hole and a fillet. That in one slice of the body is far easier to predict.
SLICES = 3


class ResponseSurface:
    """Some quantities and conditions, rewritten in terms of numbers that a model of the parameters predicts."""

    def __init__(
        self, surrogate: MeshSurrogate, quantities: Sequence[Quantity], conditions: Sequence[Condition], progress: bool
    ) -> None:
        self.fitted, self.progress = fitted_mesh_model(surrogate), progress
        self.task = self.fitted.encoding.task
        self._params = [v.name for v in self.task.with_role("param", "input") if v.location == "run"]
        _check_has_params(self.fitted)
        self._stated = list(quantities)
        self._measured: dict[ExpressionNode, Quantity] = {}
        self._extremes: dict[ExpressionNode, Quantity] = {}
        """Each of these is measured in every slice of the body."""
        self.quantities = [replace(one, expression=self._rewritten(one.expression, one.text)) for one in quantities]
        self.conditions = [
            replace(one, left=self._rewritten(one.left, one.text), right=self._rewritten(one.right, one.text))
            for one in conditions
        ]
        if not self._outputs:
            raise MultiopError("Give a quantity of the model's outputs, such as 'peak=max(norm(U))'.")
        self._solved: dict[Path | str, Values] = {}

    def _rewritten(self, node: ExpressionNode, text: str) -> ExpressionNode:
        """Replace each reduction of a field, and each output, by the name of a number that is measured."""
        is_output = node.operation == "symbol" and node.name in (v.name for v in self.task.with_role("output"))
        if not is_output and (node.operation not in OF_FIELDS or node.symbols() <= {*self._params, "pi"}):
            return replace(node, arguments=tuple(self._rewritten(argument, text) for argument in node.arguments))
        if node.operation != "call" or node.name not in ("max", "min") or len(node.arguments) != 1:
            return self._symbol_for(node, text)
        if node not in self._extremes:
            self._extremes[node] = Quantity(f"extreme {len(self._extremes) + 1}", text, node)
        return replace(
            node, arguments=tuple(ExpressionNode("symbol", name=n) for n in _of_slices(self._extremes[node]))
        )

    def _symbol_for(self, node: ExpressionNode, text: str) -> ExpressionNode:
        measured = self._measured.setdefault(node, Quantity(f"measure {len(self._measured) + 1}", text, node))
        return ExpressionNode("symbol", name=measured.name)

    def measure(self, meshes: Any, *, predicts_unsolved: bool) -> list[Values]:
        """Return each design's parameters and measured numbers, from the solver's outputs where it has them."""
        runs = runs_with_table(self.task, meshes, with_outputs=True)
        rows, failed = [], []
        with terminal.progress("Measuring", shown=self.progress) as report:
            for number, (name, path) in enumerate(zip(runs.names, runs.paths, strict=True)):
                report(number / len(runs), f"{number:,} of {len(runs):,} meshes")
                try:
                    rows.append(self._solved.get(path or name) or self._measure_one(runs[number], predicts_unsolved))
                except (UnusableRunError, UnsuitableRunError) as error:
                    failed.append((name, error.cause))
        if failed:
            warn(f"{len(failed):,} of {len(runs):,} meshes cannot be used, and are left out:{named_runs(failed)}")
        return rows

    def _measure_one(self, runs: MeshData, predicts_unsolved: bool) -> Values:
        try:
            design = self.fitted.encoding.design(runs.run(0))
        except UnusableRunError:
            if not predicts_unsolved:
                raise
            design = self.fitted.encoding.design(meshes_for(self.task, runs, with_outputs=False).run(0))
            return self._row(design, self.fitted.predict(design).values)
        check_has_not_diverged(self.fitted, design)
        row = self._solved[runs.paths[0] or runs.names[0]] = self._row(design, design.run.values)
        return row

    def _row(self, design: Design, outputs: Values) -> Values:
        """A slice that holds none of the selected points has no extreme, and is left out."""
        values = design.run.values | outputs
        scope = scope_of_design(self.task, design, values)
        for quantity in (*self._stated, *self._measured.values(), *self._extremes.values()):
            scope.define(quantity)
        slices = _slices(design, int(np.argmax(self.fitted.encoding.features.extents)))
        for extreme in self._extremes.values():
            for name, selection in zip(_of_slices(extreme), slices, strict=True):
                within = replace(selection, arguments=(*extreme.expression.arguments, *selection.arguments[1:]))
                with suppress(MultiopError):
                    scope.define(Quantity(name, extreme.text, replace(extreme.expression, arguments=(within,))))
        check_are_numbers(scope.quantities)
        read = reader_of({name: own[None] for name, own in values.items()})
        return params_of(self.task, design) | compute(scope.quantities, read, 1)

    @property
    def _outputs(self) -> list[str]:
        of_slices = (name for extreme in self._extremes.values() for name in _of_slices(extreme))
        return [*(quantity.name for quantity in self._measured.values()), *of_slices]

    def table(self, rows: Sequence[Values]) -> Values:
        """Join the designs that have every measured number. Of those with the same parameters, the last counts."""
        wholes = [quantity.name for quantity in (*self._measured.values(), *self._extremes.values())]
        complete = {
            repr([row[name].tolist() for name in self._params]): row
            for row in rows
            if all(np.isfinite(row[name]).all() for name in wholes)
        }.values()
        if not complete:
            return {}
        table = joined([{name: row[name] for name in (*self._params, *wholes)} for row in complete])
        for extreme in self._extremes.values():
            whole = table.pop(extreme.name)
            parts = {n: np.concatenate([row.get(n, [np.nan]) for row in complete]) for n in _of_slices(extreme)}
            # A slice that only some designs reach would jump, so then each takes the extreme of the whole.
            table |= parts if np.isfinite(list(parts.values())).all() else dict.fromkeys(parts, whole)
        return table

    def fit(self, rows: Sequence[Values], seed: int) -> FittedModel:
        """Fit the measured numbers to the parameters."""
        table = self.table(rows)
        if (count := len(table[self._params[0]]) if table else 0) < FEWEST_DESIGNS:
            raise MultiopError(f"This needs at least {FEWEST_DESIGNS} meshed designs with values, but has {count}.")
        outputs = self._outputs
        # Volumes and stresses follow powers of the dimensions.
        positive = [name for name in outputs if (table[name] > 0).all()]
        return _kernel_model(self.task, table, outputs, positive, seed)


def _of_slices(extreme: Quantity) -> list[str]:
    return [f"{extreme.name} in slice {number + 1}" for number in range(SLICES)]


def _slices(design: Design, axis: int) -> list[ExpressionNode]:
    """Return selections that cut a design into equal slices across one of its axes."""
    name, along = "xyz"[design.shape.axes[axis]], design.shape.points[:, axis]
    cuts = np.linspace(along.min(), along.max(), SLICES + 1)[1:-1].tolist()
    conditions = [f"{name}<{cuts[0]}", *(f"{a}<={name}<{b}" for a, b in pairwise(cuts)), f"{name}>={cuts[-1]}"]
    return [one.expression for one in as_quantities([f"field[{condition}]" for condition in conditions])]


def _kernel_model(task: MeshTask, table: Values, outputs: list[str], in_logs: list[str], seed: int) -> FittedModel:
    params = [variable for variable in task.with_role("param", "input") if variable.location == "run"]
    log = [*in_logs, *(param.name for param in params if param.log)]
    with warnings.catch_warnings(action="ignore", category=MultiopWarning):
        data = OperatorData(table, params=[param.name for param in params], outputs=outputs, log=log)
        fitted = fitted_model(fit(data, model="kernel", steps=1, seed=seed, keep_failed=True, progress=False))
    # `fit` takes Ctrl-C for a request to end its training, but this one was meant for the whole question.
    if fitted.training.interrupted:
        raise KeyboardInterrupt
    return with_separate_kernels(fitted, data) if len(data) <= MOST_RUNS_FOR_SEPARATE_KERNELS else fitted


def _check_has_params(fitted: FittedMeshModel) -> None:
    if not fitted.runs[0].params:
        raise MultiopError(f"This model has no parameters to vary. Train it with a {argument('table')} of them.")


def model_of_training_runs(fitted: FittedMeshModel) -> FittedModel:
    """Return a model from the parameters to the mean and the spread of each output, which needs no mesh."""
    _check_has_params(fitted)
    params = {name: np.array([run.params[name] for run in fitted.runs]) for name in fitted.runs[0].params}
    columns = np.transpose([run.figures for run in fitted.runs])
    figures = {f"figure {number}": column for number, column in enumerate(columns) if np.ptp(column) or not number}
    return _kernel_model(fitted.encoding.task, params | figures, list(figures), [], 0)


def runs_with_table(task: MeshTask, meshes: Any, *, with_outputs: bool) -> MeshData:
    """Find meshed designs, with the parameters in their folder's table if it has one."""
    is_one_path = isinstance(meshes, list | tuple) and len(meshes) == 1 and isinstance(meshes[0], str | os.PathLike)
    folder = meshes[0] if is_one_path else meshes
    table = Path(folder) / RUN_TABLE if isinstance(folder, str | os.PathLike) else None
    return meshes_for(task, meshes, table=table if table and table.exists() else None, with_outputs=with_outputs)


def model_of_parameters(
    surrogate: Surrogate,
    meshes: Any,
    quantities: list[Quantity],
    conditions: list[Condition],
    seed: int,
    progress: bool,
) -> tuple[FittedModel, list[Quantity], list[Condition]]:
    """Return a model that needs no mesh, with the quantities and conditions in its terms."""
    check_meshes(surrogate, meshes)
    if not isinstance(surrogate, MeshSurrogate):
        return fitted_model(surrogate), quantities, conditions
    surface = ResponseSurface(surrogate, quantities, conditions, progress)
    return surface.fit(surface.measure(meshes, predicts_unsolved=True), seed), surface.quantities, surface.conditions


def check_meshes(surrogate: Surrogate, meshes: Any) -> None:
    """Require meshed designs for a surrogate of meshes, and refuse them for any other."""
    if isinstance(surrogate, MeshSurrogate) and meshes is None:
        fix = in_callers_terms(command="--meshes runs", python="meshes='runs'")
        raise MultiopError(
            f"Each design of this model needs a mesh. Pass {fix}: a folder of meshes, solved or not, whose "
            f"{RUN_TABLE} has their parameters. The training runs will do."
        )
    if not isinstance(surrogate, MeshSurrogate) and meshes is not None:
        raise MultiopError(f"All designs of this model share their points. Leave out {argument('meshes')}.")

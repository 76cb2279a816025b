"""One run of a study of meshes beside its prediction."""

import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from multiop.analysis.plots.mesh_fields import plot_mesh_fields
from multiop.data.meshes.study import MeshData, meshes_for
from multiop.errors import MultiopError, argument
from multiop.surrogate.meshes.design import output_fields
from multiop.surrogate.meshes.fitted import Prediction
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fields_of, fitted_mesh_model


def plot_run(surrogate: MeshSurrogate, data: Any, path: Path | None, sample: int | str) -> Figure:
    """Draw a run by its number or name, or the `median` or the `worst` by its error."""
    fitted = fitted_mesh_model(surrogate)
    task = fitted.encoding.task
    if not output_fields(task):
        raise MultiopError("This surrogate predicts no field, so there is nothing to draw. Use `evaluate`.")
    runs = meshes_for(task, data, with_outputs=True)
    run = runs.run(_number_of(surrogate, runs, sample))
    prediction = fitted.predict(fitted.encoding.design(run))
    predicted = fields_of(fitted, prediction)
    truth = fields_of(fitted, Prediction(run.values, {}, None))
    return plot_mesh_fields(run.mesh, predicted, path, truth=truth)


def _number_of(surrogate: MeshSurrogate, runs: MeshData, sample: int | str) -> int:
    if sample in ("median", "worst"):
        with warnings.catch_warnings(action="ignore"):
            ranked = sorted(surrogate.evaluate(runs)["runs"], key=lambda run: run["relative_l2"])
        return int(ranked[-1 if sample == "worst" else len(ranked) // 2]["sample"])
    if sample in runs.names:
        return runs.names.index(str(sample))
    if str(sample).isdecimal() and int(sample) < len(runs):
        return int(sample)
    raise MultiopError(
        f"{argument('sample')} is '{sample}', but must be median, worst, a run's name, or a number from 0 to "
        f"{len(runs) - 1}."
    )

"""What users see of a model that was trained on a mesh for each design."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from multiop import terminal
from multiop.atomic import check_writable
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.data.meshes.study import MeshData, UnusableRunError, meshes_for
from multiop.data.meshes.write import to_pyvista, write_mesh
from multiop.devices import checked_device
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.io import container
from multiop.surrogate.meshes import file
from multiop.surrogate.meshes.design import UnsuitableRunError, output_fields, output_numbers
from multiop.surrogate.meshes.evaluation import evaluate
from multiop.surrogate.meshes.familiarity import named_runs, warn_of_unfamiliar
from multiop.surrogate.meshes.fitted import FittedMeshModel, Prediction
from multiop.surrogate.surrogate import Surrogate

Table = str | os.PathLike[str] | None


class MeshSurrogate(Surrogate):
    """A surrogate whose designs each have their own mesh. `fit` and `load` return one for such a study.

    Its data is a mesh or a list of meshes, as files, case folders or PyVista meshes, or what `read` returned.
    Parameters come from a `table` with a row for each run, or from a dict of `params`, with one value for all meshes
    or one for each.
    """

    def __init__(self, parts: FittedMeshModel) -> None:
        self._meshes = parts

    @property
    def _fitted(self) -> NoReturn:  # type: ignore[override]
        raise MultiopError(
            "This surrogate has a mesh for each design, and cannot be used in this way. It can predict, and be "
            "evaluated, plotted, reported on, calibrated and trained further."
        )

    def predict(
        self,
        data: Any,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
        table: Table = None,
        params: Mapping[str, Any] | None = None,
    ) -> Any:
        """Return each mesh with its predicted outputs, as a PyVista mesh. A lone mesh gives one, and others a list.

        Outputs that a run has once are in `field_data`. With `interval`, such as 0.9, there are also `NAME_lower`
        and `NAME_upper`.
        """
        _refuse_other_points(at, until)
        meshes = self._to_predict(data, table, params)
        results, doubts = [], {}
        for mesh, prediction in self._predictions(meshes, interval, device, progress):
            results.append(to_pyvista(mesh, fields_of(self._meshes, prediction)))
            for name, values in _numbers_of(self._meshes, prediction).items():
                results[-1].field_data[name] = np.atleast_1d(values)
            doubts[mesh.name] = prediction.doubt
        warn_of_unfamiliar({name: doubt for name, doubt in doubts.items() if doubt}, len(meshes))
        return results[0] if len(results) == 1 and not isinstance(data, list | tuple | MeshData) else results

    def predict_to(
        self,
        path: str | os.PathLike[str],
        data: Any,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
        table: Table = None,
        params: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Write each mesh with its outputs, as `.vtu` or as a `.pvd` series. `{}` in `path` is each run's name.

        Returns:
            What `multiop predict --json` prints: the files, the outputs that each run has once, and the designs that
                are unlike those of training.
        """
        _refuse_other_points(at, until)
        meshes = self._to_predict(data, table, params)
        paths = dict(zip(meshes.names, _destinations(str(path), meshes), strict=True))
        written, numbers, doubts = [], {}, {}
        failed: list[tuple[str, str]] = []
        for mesh, prediction in self._predictions(meshes, interval, device, progress, failed):
            fields = fields_of(self._meshes, prediction)
            written += write_mesh(mesh, fields, self._meshes.encoding.task.times, paths[mesh.name])
            if of_run := _numbers_of(self._meshes, prediction):
                numbers[mesh.name] = of_run
            if prediction.doubt:
                doubts[mesh.name] = prediction.doubt
        if failed:
            warn(f"{len(failed):,} of {len(meshes):,} meshes cannot be used, and get no file:{named_runs(failed)}")
        return {
            "path": str(path),
            "samples": len(meshes) - len(failed),
            "failed": [{"name": name, "cause": cause} for name, cause in failed],
            "files": [str(one) for one in written],
            "numbers": numbers,
            "unfamiliar": warn_of_unfamiliar(doubts, len(meshes)),
        }

    def evaluate(
        self,
        data: Any,
        *,
        equation: Any = None,
        keep_failed: bool = False,
        device: str = "cpu",
        progress: bool = False,
        table: Table = None,
        params: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Measure each output's mean relative L2 error, plain and by volume, and the 90% intervals' coverage."""
        if equation is not None:
            raise MultiopError(f"A residual needs a grid, so a surrogate of meshes takes no {argument('equation')}.")
        runs = meshes_for(self._meshes.encoding.task, data, table=table, params=params, with_outputs=True)
        with self._on(device), terminal.progress("Evaluating", shown=progress) as report:
            return evaluate(self._meshes, runs, keep_failed, report)

    def to_torch(self) -> NoReturn:
        """Refuse, since the features of a mesh are not computed by PyTorch."""
        raise MultiopError("A surrogate of meshes has no PyTorch module: its features need VTK and SciPy. Use predict.")

    def export(self, path: str | os.PathLike[str]) -> NoReturn:
        """Refuse, and say what a prediction needs."""
        raise MultiopError(
            "A surrogate of meshes cannot be written as ONNX. Each prediction finds the mesh's boundary with VTK and "
            "searches it with SciPy, which ONNX cannot do. Ship the .safetensors file, and install multiop with its "
            "extra `mesh` where it is used."
        )

    def describe(self) -> dict[str, Any]:
        """Return the model, its variables, the ranges of its designs, and how it was trained."""
        return self._meshes.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the surrogate as one safetensors file, which `load` opens."""
        container.write(Path(path), *file.contents_of(self._meshes))

    def __repr__(self) -> str:
        training = self._meshes.training
        lines = [
            f"  {name}: {model}, validation error {terminal.percent(training.errors[name][model])}"
            for name, model in training.chosen.items()
        ]
        return "\n".join([f"Surrogate of {training.samples} designs, each with its own mesh", *lines])

    def _to_predict(self, data: Any, table: Table, params: Mapping[str, Any] | None) -> MeshData:
        return meshes_for(self._meshes.encoding.task, data, table=table, params=params, with_outputs=False)

    def _predictions(
        self,
        meshes: MeshData,
        interval: float | None,
        device: str,
        progress: bool,
        failed: list[tuple[str, str]] | None = None,
    ) -> Iterator[tuple[Mesh, Prediction]]:
        """With a list for the `failed` meshes, those are passed over unless there are no others."""
        if interval is not None and not 0 < interval < 1:
            raise MultiopError(f"{argument('interval')} is a share between 0 and 1, such as 0.9, but is {interval}.")
        with self._on(device), terminal.progress("Predicting", shown=progress) as report:
            for number in range(len(meshes)):
                report(number / len(meshes), f"{number:,} of {len(meshes):,} meshes")
                try:
                    design = self._meshes.encoding.design(meshes.run(number))
                except (UnusableRunError, UnsuitableRunError) as error:
                    if failed is None or len(failed) == len(meshes) - 1:
                        raise
                    failed.append((meshes.names[number], error.cause))
                else:
                    yield design.run.mesh, self._meshes.predict(design, interval)

    @contextmanager
    def _on(self, device: str) -> Iterator[None]:
        model, torch_device = self._meshes.fields, checked_device(device)
        if model is None:
            yield
            return
        model.to(torch_device)
        try:
            yield
        finally:
            model.cpu()


def restored(path: Path, tensors: dict[str, Tensor], content: dict[str, Any]) -> MeshSurrogate:
    """Return the surrogate that a file holds."""
    return MeshSurrogate(file.from_contents(path, tensors, content))


def fitted_mesh_model(surrogate: MeshSurrogate) -> FittedMeshModel:
    """Return the fitted model behind a surrogate. This is for the library's other packages, not for users."""
    return surrogate._meshes


def fields_of(fitted: FittedMeshModel, prediction: Prediction) -> dict[str, MeshField]:
    """Return the predicted fields and their bounds, on the points or cells where they were learned."""
    return {
        name: MeshField(values, "cells" if output.location == "cells" else "points", output.boundary, output.units)
        for output in output_fields(fitted.encoding.task)
        for name, values in prediction.with_bounds(output.name).items()
    }


def _numbers_of(fitted: FittedMeshModel, prediction: Prediction) -> dict[str, Any]:
    return {
        name: values.squeeze().tolist()
        for output in output_numbers(fitted.encoding.task)
        for name, values in prediction.with_bounds(output.name).items()
    }


def _refuse_other_points(at: Any, until: float | None) -> None:
    if at is not None:
        raise MultiopError(f"This surrogate predicts on the mesh that it is given. Leave out {argument('at')}.")
    if until is not None:
        raise MultiopError(f"This surrogate predicts only at its training times. Leave out {argument('until')}.")


def _destinations(pattern: str, meshes: MeshData) -> list[Path]:
    """Check every path before any prediction, and make the folders."""
    if Path(pattern).suffix.lower() not in (".vtu", ".pvd"):
        raise MultiopError(f"Cannot write meshes to '{pattern}': the extension must be '.vtu' or '.pvd'.")
    if len(meshes) > 1 and "{}" not in pattern:
        raise MultiopError(
            f"There are {len(meshes):,} meshes, but '{pattern}' is one file. Put {{}} where each run's name is to go, "
            "as in 'predicted/{}.vtu'."
        )
    paths = [Path(pattern.replace("{}", name)) for name in meshes.names]
    sources = {source.resolve() for source in meshes.paths if source is not None}
    for path in paths:
        if path.resolve() in sources:
            raise MultiopError(f"'{path}' is one of the meshes that are read, and would be replaced. Choose another.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MultiopError(f"Cannot make the folder '{path.parent}': {error.strerror}.") from error
        check_writable(path)
    return paths

"""`Surrogate`, which is what users see of a fitted model, and `load`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import xarray as xr

from multiop.data.formats.chunked import join_parts, write_parts
from multiop.data.operator_data import variable_lines
from multiop.equations import OwnEquation, family_for
from multiop.errors import MultiopError
from multiop.models import name_of
from multiop.surrogate.evaluation.headline import both_errors
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.module import Differentiable
from multiop.surrogate.inference.request import PredictionRequest
from multiop.surrogate.io import container, file, onnx_export

if TYPE_CHECKING:
    from multiop.surrogate.causal.stepper import Stepper


class Surrogate:
    """A trained model that predicts the outputs for any inputs and parameters, in physical units.

    Get one from `fit` or `load`.
    """

    def __init__(self, parts: FittedModel) -> None:
        parts.model.cpu().eval()
        self._fitted = parts

    def predict(
        self,
        data: Data,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> xr.Dataset:
        """Predict the outputs, and warn of inputs and parameters that are unlike those of training.

        Args:
            data: The inputs and parameters, as a dict of arrays, an `xarray.Dataset`, an `OperatorData`, or the paths
                of files. A variable without a sample axis serves every sample.
            at: Other points to predict at. A dict of coordinates, such as `{"x": xs}`, is a new grid. DataArrays that
                share a dimension are scattered points, and so is one array with a row for each point and a column
                for each coordinate.
            interval: A share such as 0.9. It adds `NAME_lower` and `NAME_upper`, between which that share of the
                true values lies.
            until: A time to which a stepping model goes on, which may lie past the training times.
            device: Where the model runs, such as "cpu" or "cuda".
            progress: Whether to show a progress bar.

        Returns:
            The outputs, samples first, with their coordinates and units.
        """
        request = PredictionRequest(self._fitted, at, interval, until, device)
        prediction = join_parts(*request.parts(data, progress))
        request.ood_report.reported()
        return prediction

    def predict_to(
        self,
        path: str | os.PathLike[str],
        data: Data,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        """Write what `predict` gives to a file.

        Args:
            path: The file to write, whose extension sets its format. A `.nc` file is written part by part, so that
                it and the data may be larger than memory.
            data: The inputs and parameters, in any form that `predict` takes.
            at: Other points to predict at, in any form that `predict` takes.
            interval: A share such as 0.9, which adds `NAME_lower` and `NAME_upper` for each output.
            until: A time to which a stepping model goes on, which may lie past the training times.
            device: Where the model runs, such as "cpu" or "cuda".
            progress: Whether to show a progress bar.

        Returns:
            What `multiop predict --json` prints: the path, the number of samples, the sizes of the outputs, and the
                samples that are unlike those of training.
        """
        request = PredictionRequest(self._fitted, at, interval, until, device)
        parts, count = request.parts(data, progress)
        sizes = write_parts(parts, count, Path(path))
        return {"path": str(path), "samples": count, "outputs": sizes, "unfamiliar": request.ood_report.reported()}

    def evaluate(
        self,
        data: Data,
        *,
        equation: str | os.PathLike[str] | OwnEquation | None = None,
        keep_failed: bool = False,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        """Measure the errors on data with known outputs, beside those of the training mean.

        `relative_l2` is the mean over samples of ‖prediction − truth‖₂ / (‖truth‖₂ + 10⁻⁵). `variation_error` is
        relative to how much each output varies between samples instead, so that no unit or zero changes it.

        Args:
            data: The inputs, parameters and outputs, in any form that `predict` takes. Of the data that the model
                was fitted on with a `holdout`, only the held-out samples are scored.
            equation: An equation as `generate` takes it. It adds the `residual` of the predictions in that equation.
            keep_failed: Whether to score runs that seem to have failed but hold numbers. By default they are named
                in a warning and left out.
            device: Where the model runs, such as "cpu" or "cuda".
            progress: Whether to show a progress bar.

        Returns:
            The errors, under the keys of `multiop evaluate --json`.
        """
        family = None if equation is None else family_for(equation)
        return self._fitted.evaluate(data, family, device, keep_failed=keep_failed, progress=progress)

    def to_torch(self) -> torch.nn.Module:
        """Return a copy as a PyTorch module in physical units, differentiable in the inputs, parameters and points.

        `module({"u0": u0, "alpha": alpha}, at=points)` gives a dict of the outputs, samples first. `at` is
        optional, and is (point, coordinate) or (sample, point, coordinate).
        """
        return Differentiable(self._fitted.model, self._fitted.scaling)

    def stepper(self, params: Mapping[str, Any] | None = None, *, after: Data | None = None) -> "Stepper":
        """Return a differentiable copy of a causal surrogate, whose `step(inputs)` advances by one input at a time.

        Args:
            params: The parameters, and any inputs that do not vary in time, by name.
            after: A history to go on from, in any form that `predict` takes. Any outputs in it set the state, and its
                parameters serve where `params` has none. By default the stepper starts as the training histories did.
        """
        raise MultiopError("Only a causal surrogate can be stepped. Train one with causal= and the name of its time.")

    def export(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write an ONNX model that predicts at the training points. This needs the extra `onnx`.

        Args:
            path: The file to write, which must end in `.onnx`.

        Returns:
            What `multiop export --json` prints: the shapes of the inputs and outputs, the order of any labels, and
                the relative difference between ONNX Runtime and PyTorch on typical inputs.
        """
        module = Differentiable(self._fitted.model, self._fitted.scaling)
        return onnx_export.export(module, self._fitted.ood_detector, Path(path))

    def describe(self) -> dict[str, Any]:
        """Return the model, its variables with their ranges, and how it was trained, as `multiop inspect --json`."""
        return self._fitted.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the surrogate as one safetensors file, which `load` opens.

        Args:
            path: The file to write. One that exists is replaced only when the new one is complete.
        """
        file.write(Path(path), self._fitted)

    def __repr__(self) -> str:
        training = self._fitted.training
        error = both_errors(training.validation_error, training.variation_error)
        title = f"Surrogate: {name_of(self._fitted.model)}, validation error {error}"
        return "\n".join([title, *variable_lines(self._fitted.layout.description)])


def fitted_model(surrogate: Surrogate) -> FittedModel:
    """Return the fitted model behind a surrogate. This is for the library's other packages, not for users."""
    return surrogate._fitted


def load(path: str | os.PathLike[str], *, model: torch.nn.Module | None = None) -> Surrogate:
    """Open a surrogate file. Nothing in it is unpickled or run.

    Args:
        path: A file that `Surrogate.save` or `multiop train` wrote.
        model: For a file that holds the weights of your own module, a module constructed like it. A copy of it gets
            the weights.
    """
    tensors, content = container.read(Path(path))
    if container.MESHES in content:
        from multiop.surrogate.meshes.surrogate import restored

        return restored(Path(path), tensors, content)
    if "causal" in content:
        # That module subclasses this one's Surrogate.
        from multiop.surrogate.causal.surrogate import load_causal

        return load_causal(Path(path), tensors, content, model)
    return Surrogate(file.from_contents(Path(path), tensors, content, model))

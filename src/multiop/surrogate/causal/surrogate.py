"""`CausalSurrogate`, which `fit` returns for histories."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
import xarray as xr

from multiop.data.align.histories import Histories
from multiop.data.formats import check_output, write_file
from multiop.data.operator_data import variable_lines
from multiop.equations import OwnEquation
from multiop.errors import MultiopError, argument
from multiop.surrogate.causal import file
from multiop.surrogate.causal.evaluation import evaluate_histories
from multiop.surrogate.causal.fitted import CausalModel
from multiop.surrogate.causal.onnx_step import export_step
from multiop.surrogate.causal.prediction import predict_histories
from multiop.surrogate.causal.stepper import Stepper
from multiop.surrogate.evaluation.headline import both_errors
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.surrogate import Surrogate


class CausalSurrogate(Surrogate):
    """A surrogate that steps a state through histories of any length. No output depends on a later input."""

    def __init__(self, parts: CausalModel) -> None:
        self._causal = parts

    @property
    def _fitted(self) -> FittedModel:  # type: ignore[override]
        raise MultiopError(
            "A causal surrogate can be evaluated, stepped and exported, and can predict. It cannot be plotted, "
            "reported on, calibrated, compiled or trained further."
        )

    def predict(
        self,
        data: Data | Histories,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> xr.Dataset:
        _check_options(at=at, device=device)
        return predict_histories(self._causal, self._causal.read(data), interval, until, progress)[0]

    def predict_to(
        self,
        path: str | os.PathLike[str],
        data: Data | Histories,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        _check_options(at=at, device=device)
        check_output(Path(path))
        prediction, unfamiliar = predict_histories(self._causal, self._causal.read(data), interval, until, progress)
        write_file(prediction, Path(path))
        sizes = {name: dict(variable.sizes) for name, variable in prediction.data_vars.items()}
        return {"path": str(path), "samples": prediction.sizes["sample"], "outputs": sizes, "unfamiliar": unfamiliar}

    def evaluate(
        self,
        data: Data,
        *,
        equation: str | os.PathLike[str] | OwnEquation | None = None,
        keep_failed: bool = False,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        _check_options(equation=equation, device=device)
        return evaluate_histories(self._causal, self._causal.read(data), keep_failed=keep_failed, progress=progress)

    def stepper(self, params: Mapping[str, Any] | None = None, *, after: Data | None = None) -> Stepper:
        if after is None:
            return Stepper(self._causal, {} if params is None else params)
        histories = self._causal.read(after)
        self._causal.encoder.check(histories, np.arange(len(histories)))
        has_outputs = any(name in histories.timed for name in self._causal.encoder.output_columns)
        rollouts = self._causal.dynamics.rollouts(histories, histories.lengths * has_outputs)
        last = torch.cat([one.states[np.arange(len(one.rows)), one.histories.lengths - 1] for one in rollouts])
        known = {name: self._as_given(name, values) for name, values in histories.fixed.items()}
        return Stepper(self._causal, known | dict(params or {}), torch.nn.functional.pad(last, (0, 1), value=1.0))

    def _as_given(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return (history, entry) values as a user would give them, with no sample axis for one history."""
        encoder = self._causal.encoder
        variable = encoder.variables[name][0]
        values = np.array(variable.categories)[values.astype(int)] if variable.categories else values
        return values.reshape(((len(values),) if len(values) > 1 else ()) + encoder.shape_of(variable))

    def to_torch(self) -> NoReturn:
        raise MultiopError("A causal surrogate is differentiated step by step. Use surrogate.stepper(params).")

    def export(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        return export_step(self._causal.dynamics, Path(path))

    def describe(self) -> dict[str, Any]:
        return self._causal.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        file.write(Path(path), self._causal)

    def __repr__(self) -> str:
        fitted = self._causal
        error = both_errors(fitted.training.validation_error, fitted.training.variation_error)
        title = f"Surrogate: {fitted.name}, causal along '{fitted.encoder.clock.dim}', validation error {error}"
        return "\n".join([title, *variable_lines(fitted.layout.description)])


def causal_model(surrogate: CausalSurrogate) -> CausalModel:
    """Return the fitted model behind a causal surrogate. This is for the library's other packages, not for users."""
    return surrogate._causal


def load_causal(
    path: Path, tensors: dict[str, torch.Tensor], content: dict[str, Any], module: torch.nn.Module | None
) -> CausalSurrogate:
    """Rebuild a causal surrogate from the contents of its file."""
    if module is not None:
        raise MultiopError(f"'{path}' holds a built-in causal model. Leave out model=.")
    return CausalSurrogate(file.from_contents(path, tensors, content))


def _check_options(*, device: str, **unsupported: Any) -> None:
    if str(device) != "cpu":
        raise MultiopError(f"A causal surrogate runs on the CPU. Leave out {argument('device')}.")
    for keyword, value in unsupported.items():
        if value is not None:
            raise MultiopError(
                f"A causal surrogate does not take {argument(keyword)}. It answers at the training points, and at the "
                "times of the histories that it is given."
            )

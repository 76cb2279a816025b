"""A surrogate's errors on solved meshes, one run at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiop.data.meshes.study import MeshData, UnusableRunError
from multiop.data.meshes.task import MeshVariable
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.meshes.design import Design, UnsuitableRunError, fingerprint
from multiop.surrogate.meshes.familiarity import named_runs, warn_of_unfamiliar
from multiop.surrogate.meshes.fitted import FittedMeshModel, Prediction
from multiop.terminal import Report

COVERED_SHARE = 0.9
# An output that spreads by less than this share of its size is constant, and has no error on its variation.
ROUNDING = 1e-7
# A sharp corner can give a peak of a hundred spreads, but not of this many.
DIVERGED_SPREADS = 3000.0


@dataclass(frozen=True)
class _ScoredRun:
    number: int
    name: str
    fingerprint: str
    doubt: str | None
    outputs: dict[str, dict[str, float]]

    @property
    def error(self) -> float:
        return float(np.mean([errors["relative_l2"] for errors in self.outputs.values()]))


def relative_l2(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Return ‖prediction − truth‖₂ / ‖truth‖₂. A truth of zero throughout is measured against the prediction."""
    return float(np.linalg.norm(predicted - truth) / (np.linalg.norm(truth) or np.linalg.norm(predicted) or 1.0))


def evaluate(fitted: FittedMeshModel, data: MeshData, keep_failed: bool, report: Report) -> dict[str, Any]:
    """Return the errors under the keys of `multiop evaluate --json`, and warn of runs that cannot be scored."""
    scored, failed = [], []
    for number, name in enumerate(data.names):
        report(number / len(data), f"{number:,} of {len(data):,} runs")
        try:
            design = fitted.encoding.design(data.run(number))
            if not keep_failed:
                check_has_not_diverged(fitted, design)
            scored.append(_scored(fitted, number, design))
        except (UnusableRunError, UnsuitableRunError) as error:
            failed.append((name, error.cause))
    if not scored:
        raise MultiopError(f"None of the {len(data):,} runs can be scored:{named_runs(failed)}")
    if failed:
        warn(f"{len(failed):,} of {len(data):,} runs cannot be scored, and are left out:{named_runs(failed)}")

    seen, held_out = set(fitted.training.seen), set(fitted.training.held_out)
    trained_on = sum(run.fingerprint in seen for run in scored)
    is_holdout_only = trained_on > 0 and any(run.fingerprint in held_out for run in scored)
    if is_holdout_only:
        scored = [run for run in scored if run.fingerprint not in seen]
    elif trained_on:
        warn(f"The model was trained on {trained_on:,} of these {len(scored):,} runs, so it errs more on new designs.")
    doubts = {run.name: run.doubt for run in scored if run.doubt}
    return _summary(fitted, scored) | {
        "holdout_only": is_holdout_only,
        "failed": [{"name": name, "cause": cause} for name, cause in failed],
        "unfamiliar": warn_of_unfamiliar(doubts, len(scored)),
    }


def check_has_not_diverged(fitted: FittedMeshModel, design: Design) -> None:
    """Raise `UnsuitableRunError` if an output spans far more than in training."""
    for name, spread in fitted.training.spreads.items():
        span = float(np.ptp(design.run.values[name]))
        if span > DIVERGED_SPREADS * spread > 0:
            raise UnsuitableRunError(
                f"'{name}' spans {span:.3g}, where its spread in training was {spread:.3g}, so the run seems to have "
                f"diverged. To score it, pass {argument('keep_failed', True)}."
            )


def _scored(fitted: FittedMeshModel, number: int, design: Design) -> _ScoredRun:
    task = fitted.encoding.task
    prediction = fitted.predict(design, COVERED_SHARE)
    outputs = {
        output.name: _errors(output, design, prediction, fitted.training.spreads[output.name])
        for output in task.with_role("output")
    }
    return _ScoredRun(number, design.run.name, fingerprint(task, design), prediction.doubt, outputs)


def _errors(output: MeshVariable, design: Design, prediction: Prediction, spread: float) -> dict[str, float]:
    truth, predicted = design.run.values[output.name].astype(np.float64), prediction.values[output.name]
    weights = np.ones(1) if output.location == "run" else np.sqrt(design.places(output)[1])[:, None]
    lower, upper = prediction.bounds[output.name]
    rmse = float(np.sqrt(np.square(predicted - truth).mean()))
    return {
        "relative_l2": relative_l2(predicted, truth),
        "weighted_relative_l2": relative_l2(predicted * weights, truth * weights),
        "variation_error": rmse / spread if spread > ROUNDING * np.abs(truth).max() else math.nan,
        "rmse": rmse,
        "max_error": float(np.abs(predicted - truth).max()),
        "coverage": float(((lower <= truth) & (truth <= upper)).mean()),
    }


def _mean_of_known(errors: list[float | None]) -> float | None:
    known = [error for error in errors if error is not None and math.isfinite(error)]
    return float(np.mean(known)) if known else None


def _summary(fitted: FittedMeshModel, scored: list[_ScoredRun]) -> dict[str, Any]:
    outputs: dict[str, dict[str, Any]] = {}
    for output in fitted.encoding.task.with_role("output"):
        by_run = {
            key: np.array([run.outputs[output.name][key] for run in scored]) for key in scored[0].outputs[output.name]
        }
        outputs[output.name] = {key: float(values.mean()) for key, values in by_run.items()} | {
            "rmse": float(np.sqrt(np.square(by_run["rmse"]).mean())),
            "max_error": float(by_run["max_error"].max()),
            "variation_error": _mean_of_known(by_run["variation_error"].tolist()),
            "units": output.units,
        }
    worst = max(scored, key=lambda run: run.error)
    return {
        "samples": len(scored),
        "relative_l2": float(np.mean([run.error for run in scored])),
        "variation_error": _mean_of_known([errors["variation_error"] for errors in outputs.values()]),
        "median": float(np.median([run.error for run in scored])),
        "worst": worst.error,
        "worst_sample": worst.number,
        "worst_run": worst.name,
        "outputs": outputs,
        "runs": [{"sample": run.number, "name": run.name, "relative_l2": run.error} for run in scored],
    }

"""Multi-operator learning: one model for a whole family of operators `G[α][u](x)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from multiop.errors import MultiopError, MultiopWarning

if TYPE_CHECKING:
    from multiop.analysis.calibration.calibrate import calibrate
    from multiop.analysis.experiments.runner import run_designs
    from multiop.analysis.experiments.suggest import suggest
    from multiop.analysis.explore.page import explore
    from multiop.analysis.plots.plot import plot
    from multiop.analysis.questions.optimization.optimize import optimize
    from multiop.analysis.questions.prediction import evaluate_quantities, predict_quantities
    from multiop.analysis.questions.propagation import propagate
    from multiop.analysis.questions.sensitivity import sensitivity
    from multiop.analysis.report.page import report
    from multiop.data.files.read import read
    from multiop.data.operator_data import OperatorData
    from multiop.equations.generate import generate
    from multiop.surrogate.surrogate import Surrogate, load
    from multiop.training.fit import fit
    from multiop.training.physics.unsolved import Unsolved

__version__ = "0.1.0"
__all__ = [
    "MultiopError",
    "MultiopWarning",
    "OperatorData",
    "Surrogate",
    "Unsolved",
    "calibrate",
    "evaluate_quantities",
    "explore",
    "fit",
    "generate",
    "load",
    "optimize",
    "plot",
    "predict_quantities",
    "propagate",
    "read",
    "report",
    "run_designs",
    "sensitivity",
    "suggest",
]

# Imported on first use, so that `multiop --help` does not wait for PyTorch.
_HOMES = {
    "OperatorData": "data.operator_data",
    "Surrogate": "surrogate.surrogate",
    "Unsolved": "training.physics.unsolved",
    "calibrate": "analysis.calibration.calibrate",
    "evaluate_quantities": "analysis.questions.prediction",
    "explore": "analysis.explore.page",
    "fit": "training.fit",
    "generate": "equations.generate",
    "load": "surrogate.surrogate",
    "optimize": "analysis.questions.optimization.optimize",
    "plot": "analysis.plots.plot",
    "predict_quantities": "analysis.questions.prediction",
    "propagate": "analysis.questions.propagation",
    "read": "data.files.read",
    "report": "analysis.report.page",
    "sensitivity": "analysis.questions.sensitivity",
    "run_designs": "analysis.experiments.runner",
    "suggest": "analysis.experiments.suggest",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'multiop' has no attribute {name!r}")
    return getattr(import_module(f"multiop.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])

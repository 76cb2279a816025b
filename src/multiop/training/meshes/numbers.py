"""Fitting the outputs that a run has once, such as its drag."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from multiop.data.meshes.task import MeshVariable
from multiop.data.operator_data import OperatorData
from multiop.surrogate.meshes.numbers import FIGURES, OUTPUT, NumberModel, plain_figures
from multiop.surrogate.surrogate import Surrogate
from multiop.training.meshes.sampling import SampledRun

MOST_COMPONENTS = 10
RUNS_PER_COMPONENT = 6


def fit_numbers(
    runs: list[SampledRun], outputs: list[MeshVariable], fit_arrays: Callable[[OperatorData], Surrogate]
) -> NumberModel:
    """Fit ordinary surrogates to the parameters, the traits that vary and the codes' principal components."""
    figures = np.stack([plain_figures(run.params, run.traits, run.code) for run in runs])
    projection = _projection(runs)
    surrogates = []
    for output in outputs:
        arrays = {FIGURES: figures @ projection, OUTPUT: np.stack([run.numbers[output.name] for run in runs])}
        # The runs have been screened already, under their own names.
        with warnings.catch_warnings(action="ignore"):
            surrogates.append(fit_arrays(OperatorData(arrays, params=FIGURES, outputs=f"{OUTPUT}:sample,component")))
    return NumberModel(surrogates, projection)


def _projection(runs: list[SampledRun]) -> np.ndarray:
    params = np.stack([run.params for run in runs])
    values, noise = np.array([list(run.traits.values()) for run in runs]).transpose(2, 0, 1)
    # A parameter is a trait too, and one column of it is enough.
    repeats_a_param = np.isclose(values[:, :, None], params[:, None]).all(axis=0).any(axis=1)
    is_informative = (np.ptp(values, axis=0) > noise.max(axis=0)) & ~repeats_a_param
    codes = np.stack([run.code for run in runs])
    directions = np.linalg.svd(codes - codes.mean(axis=0), full_matrices=False).Vh
    count = min(MOST_COMPONENTS, max(1, len(runs) // RUNS_PER_COMPONENT))
    return block_diag(np.eye(params.shape[1]), np.eye(len(is_informative))[:, is_informative], directions[:count].T)

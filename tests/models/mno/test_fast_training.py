"""The paths that only training takes, against autograd through the models' own predictions."""

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models.base import TrainConfig
from multiop.models.mno.local import DrawnPatches, LocalMNO
from multiop.models.mno.spectral import SpectralMNO
from multiop.models.mno.spectral_misfit import squared_misfit


def several_channels(grid, *, periodic=True, masked=False):
    """Two inputs and three outputs on a grid, with two parameters."""
    random = np.random.default_rng(0)
    arrays = {"u": random.normal(size=(9, 2, *grid)), "y": random.normal(size=(9, 3, *grid))}
    if masked:
        arrays["y"][random.random(arrays["y"].shape) < 0.2] = np.nan
    dims = list("pq"[: len(grid)])
    return multiop.OperatorData(
        arrays | {"a": random.normal(size=(9, 2))},
        inputs="u:sample,given," + ",".join(dims),
        outputs="y:sample,found," + ",".join(dims),
        params="a",
        periodic=dims * periodic,
    )


def assert_same_values_and_gradients(model, fast, plain):
    torch.testing.assert_close(fast.double(), plain.double(), rtol=1e-4, atol=1e-5)
    found, expected = (torch.autograd.grad(errors.sum(), list(model.parameters())) for errors in (fast, plain))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("patch", "periodic", "masked"), [(1, True, False), (4, True, True), (1, False, True), (3, False, False)]
)
def test_local_patches_have_the_errors_and_gradients_of_the_predictions(patch, periodic, masked):
    data = several_channels((12,), periodic=periodic, masked=masked)
    model, samples = problems.built(LocalMNO, data, radius=2, patch=patch)
    rows, numbers = torch.cartesian_prod(torch.arange(9), torch.arange(12 // patch)).T
    fast = model.error_estimator(samples, TrainConfig(1, 4)).errors(DrawnPatches(rows, patch * numbers))
    differences = ((model.predict(samples) - samples.y) * samples.known()).view(9, 3, -1, patch)
    plain = differences.norm(dim=(1, 3)) * (12 / patch) ** 0.5 / samples.norms[:, None]
    assert_same_values_and_gradients(model, fast, plain.flatten())


@pytest.mark.parametrize("grid", [(12,), (6, 7)], ids=str)
def test_spectral_errors_and_gradients_are_those_of_the_predicted_spectra(grid):
    model, samples = problems.built(SpectralMNO, several_channels(grid))
    rows = torch.tensor([8, 0, 3, 3])
    fast = model.error_estimator(samples, TrainConfig(1, 4)).errors(rows)
    # The spectra are compared, as the inverse transform drops parts that the loss counts, such as an imaginary mean.
    fields, constants = model.view(samples.u.float(), samples.alpha.float())
    predicted = torch.complex(*model._response(model._spectra(fields), model.encode_constants(constants)))
    true = torch.complex(*model._spectra(model.view.to_grid(samples.y.float())))
    plain = ((predicted - true).abs().square().sum(dim=1) @ model.multiplicity).sqrt() / samples.norms
    assert_same_values_and_gradients(model, fast, plain[rows])


def test_the_spectral_misfit_is_its_formula_in_complex_numbers():
    torch.manual_seed(0)
    shapes = (2, 2, 3, 2, 4, 5), (3, 4, 5), (2, 3, 4, 5)
    gains, phase, offset = learned = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    u, multiplicity, upstream = (torch.randn(shape, dtype=torch.float64) for shape in ((2, 2, 4, 5), (5,), (4,)))
    a, b = torch.complex(*gains)
    response = ((a * phase.cos()[:, None] + b * phase.sin()[:, None]) * torch.complex(*u)).sum(dim=1)
    plain = (response + torch.complex(*offset)).abs().square().sum(dim=0) @ multiplicity
    fast = squared_misfit(gains, phase, offset, u, multiplicity)
    torch.testing.assert_close(fast, plain, rtol=1e-12, atol=1e-12)
    found, expected = (torch.autograd.grad(values, learned, upstream) for values in (fast, plain))
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)

"""Closed forms on truncated bases give what they would without them, and are smaller than their data."""

from dataclasses import replace

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models.closed_form import dual, kernel, reduction
from multiop.models.closed_form.dual import DualSystem
from multiop.models.closed_form.kernel import Kernel
from multiop.models.closed_form.reduction import needed_rank, reduced, with_reduction
from multiop.models.closed_form.ridge import Ridge
from multiop.models.layers import pca


def wide_arrays(count=30, seed=0, points=8000, dtype=np.float32):
    """A linear and a nonlinear channel of an input with four degrees of freedom."""
    x = np.arange(points) / points
    random = np.random.default_rng(seed)
    u = random.normal(size=(count, 4)) @ np.sin(np.pi * np.arange(1, 5)[:, None] * x) / 4
    a = random.uniform(1, 2, (count, 1))
    y = np.stack([300 + 2 * u + a * x, np.tanh(a * u)], axis=-1)
    return {name: values.astype(dtype) for name, values in {"u": u, "a": a, "y": y}.items()}


def wide(**sizes):
    return multiop.OperatorData(wide_arrays(**sizes), inputs="u", params="a", outputs="y")


def without_bases(monkeypatch):
    monkeypatch.setattr(pca, "FEWEST_WIDE_VALUES", 10**12)
    monkeypatch.setattr(dual, "FEWEST_WIDE_VALUES", 10**12)


@pytest.mark.parametrize("kind", [Ridge, Kernel])
@pytest.mark.parametrize(("count", "points"), [(30, 8000), (200, 500), (800, 4000)])
def test_truncation_keeps_the_error_of_the_plain_solution(kind, count, points, monkeypatch):
    layout, samples = problems.tensors(wide(count=count + 40, points=points))
    training, new = samples[:count], samples[count:]
    torch.manual_seed(0)
    model = kind.solve(layout, training[:100]).refit(training)
    without_bases(monkeypatch)
    plain = model.refit(training)
    assert plain.settings.bases is None
    assert kind is Ridge or model.parameter_count() < plain.parameter_count()
    errors = [float(new.errors(one.predict(new)).mean()) for one in (model, plain)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-9)])
def test_a_wide_linear_operator_stays_exact_in_a_small_file(dtype, error, tmp_path):
    def arrays(seed):
        given = wide_arrays(60, seed, dtype=np.float64)
        return {"u": given["u"].astype(dtype), "y": given["u"].cumsum(axis=1).astype(dtype)}

    problems.fit(multiop.OperatorData(arrays(0), inputs="u", outputs="y"), "ridge").save(tmp_path / "m.safetensors")
    assert multiop.load(tmp_path / "m.safetensors").evaluate(arrays(1))["relative_l2"] < error
    assert (tmp_path / "m.safetensors").stat().st_size < 0.4 * sum(values.nbytes for values in arrays(0).values())


def test_each_channel_has_its_basis_in_files_and_in_torch(tmp_path):
    surrogate = problems.fit(wide(), "kernel")
    assert len(surrogate.describe()["settings"]["bases"]["outputs"]) == 2
    surrogate.save(tmp_path / "m.safetensors")
    new = wide_arrays(5, seed=1)
    given = {name: new[name] for name in ("u", "a")}
    expected = surrogate.predict(given)["y"].values
    assert np.abs(expected - new["y"]).mean() < 0.05
    np.testing.assert_array_equal(multiop.load(tmp_path / "m.safetensors").predict(given)["y"], expected)
    u = torch.tensor(given["u"], requires_grad=True)
    found = surrogate.to_torch()({"u": u, "a": torch.tensor(given["a"])})["y"]
    np.testing.assert_allclose(found.detach(), expected, atol=1e-4)
    assert torch.autograd.grad(found.sum(), u)[0].abs().sum() > 0


def test_the_kernel_sees_what_an_input_has_outside_the_basis(monkeypatch):
    layout, samples = problems.tensors(wide())
    factor = kernel.Factor(kind="rbf")
    settings = kernel.KernelSettings(on_inputs=factor, on_params=factor, param_weights=(), penalty=1e-3, samples=0)
    monkeypatch.setattr(reduction, "TOLERATED_FACTOR", 0.0)
    model = Kernel(layout, settings).refit(samples)
    without_bases(monkeypatch)
    torch.manual_seed(0)
    noisy = replace(samples, u=samples.u + torch.randn_like(samples.u))
    assert torch.allclose(model.predict(noisy), model.refit(samples).predict(noisy), atol=1e-3)


def test_a_reduction_follows_rows_and_is_forgotten_when_values_change():
    _, samples = problems.tensors(wide())
    samples, rows = with_reduction(samples), torch.tensor([5, 2, 9])
    assert torch.equal(reduced(samples[rows]).y, reduced(samples).y[rows])
    assert replace(samples, y=2 * samples.y).reduction is None


def test_left_out_errors_equal_refitting():
    torch.manual_seed(0)
    x, y = torch.randn(12, 2).double(), torch.randn(12, 3).double()
    gram = torch.exp(-(torch.cdist(x, x) ** 2))
    weights, intercept = DualSystem(gram[:-1, :-1].clone(), 1e-2).solve(y[:-1])
    errors = DualSystem(gram.clone(), 1e-2).left_out_errors(y, 4)
    assert torch.allclose(errors[-1], y[-1] - gram[-1, :-1] @ weights - intercept)


def test_modes_go_if_they_are_weak_or_cannot_be_predicted():
    coefficients = torch.tensor([[1.0, 0.5, 0.3, 1e-4]], dtype=torch.float64)
    assert needed_rank(coefficients, torch.tensor([[0.01, 0.01, 0.01, 0.0]]).double()) == 3
    assert needed_rank(coefficients, torch.tensor([[0.01, 0.01, 0.3, 0.0]]).double()) == 2
    assert needed_rank(coefficients, torch.zeros_like(coefficients) + 1e-3, squares_beyond=1.0) is None


def test_wide_components_find_a_feature_at_one_node():
    torch.manual_seed(0)
    rows = (torch.randn(20, 4) * torch.logspace(0, -3, 4)) @ torch.randn(4, 20_000) + 3
    rows[:, 12_345] += torch.randn(20)
    components = pca.principal_components(rows, 10)
    expected = torch.linalg.svdvals(rows.double() - rows.double().mean(dim=0))[:5] / 20**0.5
    assert torch.allclose(components.deviations, expected, rtol=1e-3)
    assert torch.allclose(components.modes.T @ components.modes, torch.eye(5), atol=1e-5)


def test_a_hurried_solve_of_a_large_set_fits_few_samples():
    layout, samples = problems.tensors(multiop.OperatorData(problems.linear_arrays(5000), inputs="u", outputs="y"))
    assert Kernel.solve(layout, samples, lambda: True).settings.samples == 256
    assert samples.errors(Ridge.solve(layout, samples, lambda: True).predict(samples)).max() < 1e-8

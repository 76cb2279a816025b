from dataclasses import replace

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models.closed_form.cross_validation import CrossValidation
from multiop.models.closed_form.dual import DualSystem
from multiop.models.closed_form.kernel import Kernel
from multiop.models.layers.pca import principal_components


@pytest.mark.parametrize("model", ["ridge", "kernel"])
def test_an_affine_operator_is_recovered(model):
    data = multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y")
    assert problems.fit(data, model).evaluate(problems.linear_arrays(seed=1))["relative_l2"] < 1e-8


def test_a_kernel_of_two_snapshots_interpolates_three_as_a_parabola_would():
    k, x = np.array([1, 2, 1.5, 1.4]), np.linspace(0, 1, 30)
    data = multiop.OperatorData({"k": k, "y": np.sin(2 * k[:, None] * x)}, params="k", outputs="y")
    layout, samples = problems.tensors(data)
    parabola = np.polyval(np.polyfit(k[:3], samples.y[:3].numpy(), 2), k[3])
    predicted = Kernel.solve(layout, samples[:2]).refit(samples[:3]).predict(samples[3:])
    np.testing.assert_allclose(predicted[0], parabola, atol=2e-2)


def test_ridge_with_more_sensors_than_samples():
    def arrays(seed):
        small = problems.linear_arrays(seed=seed)
        return small | {"u": np.repeat(small["u"], 20, axis=1)}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), inputs="u", outputs="y"), "ridge")
    assert surrogate.evaluate(arrays(1))["relative_l2"] < 1e-7


def test_a_label_gives_one_exact_linear_model_for_each_operator():
    matrices = np.random.default_rng(0).normal(size=(3, 5, 7))

    def arrays(seed):
        u, which = np.random.default_rng(seed).normal(size=(90, 5)), np.arange(90) % 3
        return {"u": u, "kind": np.array(["a", "b", "c"])[which], "y": np.einsum("ni,nij->nj", u, matrices[which])}

    surrogate = problems.fit(multiop.OperatorData(arrays(1), inputs="u", params="kind", outputs="y"))
    assert surrogate.evaluate(arrays(2))["relative_l2"] < 1e-6


@pytest.mark.parametrize("grouped", [False, True])
def test_cross_validation_equals_refitting(grouped):
    _, samples = problems.tensors(
        multiop.OperatorData(
            problems.mesh_arrays(15) | {"p": np.random.default_rng(0).normal(size=(15, 14))},
            params="slopes",
            outputs="p",
        )
    )
    folds = torch.arange(15) % 5 if grouped else torch.arange(15)
    gram = torch.exp(-(torch.cdist(samples.alpha, samples.alpha) ** 2))
    error, penalty = CrossValidation(replace(samples, groups=folds if grouped else None)).best_penalty(gram)
    predicted = torch.zeros_like(samples.y)
    for fold in folds.unique():
        kept, out = folds != fold, folds == fold
        weights, intercept = DualSystem(gram[kept][:, kept], penalty).solve(samples.y[kept])
        predicted[out] = gram[out][:, kept] @ weights + intercept
    assert error == pytest.approx(samples.errors(predicted).mean().item(), rel=1e-5)


def test_the_kernel_learns_to_ignore_an_idle_parameter():
    alpha = np.random.default_rng(0).uniform(-1, 1, (60, 4))
    data = multiop.OperatorData({"a": alpha, "y": 2 + np.sin(4 * alpha[:, :1])}, params="a", outputs="y")
    weights = Kernel.solve(*problems.tensors(data)).settings.param_weights
    assert weights[0] > 10 * max(weights[1:])


@pytest.mark.slow
def test_the_point_kernel_learns_from_ragged_samples():
    assert problems.fit(problems.ragged(), "point-kernel").evaluate(problems.ragged(seed=1))["relative_l2"] < 1e-3


@pytest.mark.parametrize("features", [30, 1000])
def test_principal_components_are_the_singular_vectors(features):
    torch.manual_seed(0)
    rows = (torch.randn(200, 5) * torch.logspace(0, -3, 5)).double() @ torch.randn(5, features).double() + 3
    components = principal_components(rows, 20)
    assert torch.allclose(components.deviations, torch.linalg.svdvals(rows - rows.mean(0))[:5] / 200**0.5)
    assert torch.allclose(components.modes.T @ components.modes, torch.eye(5).double(), atol=1e-10)

import numpy as np
import onnxruntime
import problems
import pytest
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.surrogate.inference.extrapolation import Extrapolation
from multiop.surrogate.scaling import Scaling


class Formula:
    guard_extrapolation = True

    def __init__(self, of_alpha):
        self.of_alpha = of_alpha

    def __call__(self, u, alpha, points):
        return u * self.of_alpha(alpha)


def checking(**params):
    """For parameters that scale to the range [−1, 1]."""
    arrays = {name: np.array(values * 4) for name, values in params.items()} | {"y": np.ones((8, 3))}
    data = multiop.OperatorData(arrays, params=list(params), outputs="y", log="rate" if "rate" in params else ())
    return Extrapolation(Scaling.measured(layout_of(data), data, np.arange(8)))


U = torch.arange(1.0, 11.0, dtype=torch.float64).reshape(5, 2)
ALPHA = torch.tensor([[-1.5], [-0.3], [1.0], [1.2], [1.6]], dtype=torch.float64)


@pytest.mark.parametrize("params", [{"a": [3.0, 5.0]}, {"rate": [0.1, 1000.0]}])
def test_a_swerve_past_the_edge_gives_way_to_the_trend(params):
    def parabola(alpha):
        return 2 + alpha - alpha**2

    swerving = Formula(lambda alpha: parabola(alpha) + 100 * (alpha.abs() - 1).relu())
    torch.testing.assert_close(checking(**params)(swerving, U, ALPHA, None), U * parabola(ALPHA), atol=0, rtol=1e-4)


def test_a_model_that_goes_on_smoothly_stands():
    smooth = Formula(torch.exp)
    found = checking(a=[3.0, 5.0])(smooth, U, ALPHA, None)
    torch.testing.assert_close(found, U * ALPHA.exp(), atol=0, rtol=1e-3)
    assert torch.equal(found[1:3], U[1:3] * ALPHA[1:3].exp())


def test_labels_and_constants_have_no_edge():
    rough = Formula(lambda alpha: (100 * alpha).sum(dim=1, keepdim=True).sin())
    alpha = torch.tensor([[1.0, 0.0, 0.7, 0.5]] * 5, dtype=torch.float64)
    found = checking(kind=["p", "q"], fixed=[2.0, 2.0], a=[3.0, 5.0])(rough, U, alpha, None)
    assert torch.equal(found, rough(U, alpha, None))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_predict_the_module_and_onnx_agree_outside_the_range(tmp_path):
    surrogate = problems.fit(problems.advection(30), "local-mno", 10, options={"depth": 1})
    given = {"u": problems.advection_arrays(4, seed=1)["u"], "c": np.array([[0.2], [0.5], [0.62], [0.9]])}
    given = {name: values.astype(np.float32) for name, values in given.items()}
    expected, module = surrogate.predict(given).y.values, surrogate.to_torch()
    surrogate.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (slice(None), slice(0, 1), slice(1, 2)):
        some = {name: values[rows] for name, values in given.items()}
        np.testing.assert_allclose(module(some)["y"], expected[rows], atol=1e-4)
        np.testing.assert_allclose(session.run(None, some)[0], expected[rows], atol=1e-4)

    module.model.guard_extrapolation = False
    change = np.abs(module(given)["y"].numpy() - expected).max(axis=(1, 2))
    assert change[1] < 1e-5 and change[3] > 1e-3


@pytest.mark.filterwarnings("ignore")
def test_a_trace_inside_the_range_keeps_the_check():
    swerving, check = Formula(lambda alpha: alpha.exp() + 100 * (alpha.abs() - 1).relu()), checking(a=[3.0, 5.0])
    traced = torch.jit.trace(lambda u, alpha: check(swerving, u, alpha, None), (U, ALPHA / 10))
    torch.testing.assert_close(traced(U, ALPHA), check(swerving, U, ALPHA, None))


def test_gradients_are_those_of_the_values():
    swerving = Formula(lambda alpha: alpha.exp() + (alpha.abs() - 1).relu() ** 2)
    check, alpha = checking(a=[3.0, 5.0]), (ALPHA + 0.01).requires_grad_()
    assert torch.autograd.gradcheck(lambda alpha: check(swerving, U, alpha, None), alpha)

import numpy as np
import problems
import pytest
import torch

import multiop

POINTS = {"u": np.array([[0.13, 0.97], [0.31, 0.4], [0.2, -0.22]]), "a": np.array([[0.3], [1.1]])}
POINTS |= {"kind": np.array([[0.3], [0.52]]), "slopes": np.array([[0.3, 0.4], [0.71, 0.12]])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "make", "roles"), [*problems.shapes(), ("mno", problems.advection_arrays, problems.ADVECTION)]
)
def test_values_are_those_of_predict_and_gradients_those_of_differences(model, make, roles):
    surrogate, arrays = problems.fit(multiop.OperatorData(make(40), **roles), model, 10), make(2, seed=1)
    module, name = surrogate.to_torch(), roles["outputs"][0]
    at = POINTS[next(key for key in ("kind", "u", "a", "slopes") if key in arrays)]
    for points in (None, at):
        expected = surrogate.predict(arrays, at=points)[name]
        np.testing.assert_allclose(module(arrays, at=points)[name], expected, atol=2e-5)
    np.testing.assert_allclose(module(arrays, at=np.stack([at, at[::-1]]))[name][1], expected[1, ::-1], atol=2e-5)

    given = {key: torch.tensor(arrays[key], requires_grad=True) for key in ("u", "c", "a", "slopes") if key in arrays}
    given["at"] = torch.tensor(at, requires_grad=True)

    def total(values):
        return module(arrays | values, at=values["at"])[name].double().square().sum()

    for key, gradient in zip(given, torch.autograd.grad(total(given), list(given.values())), strict=True):
        step = 3e-4 * gradient / gradient.norm()
        with torch.no_grad():
            change = total(given | {key: given[key] + step}) - total(given | {key: given[key] - step})
        assert float(change) == pytest.approx(2 * float((gradient * step).sum()), rel=0.03, abs=3e-6), key


def test_derivatives_in_space_are_those_of_the_function():
    x = np.arange(32) / 32
    arrays = {"a": np.linspace(1, 2, 10), "x": x, "y": np.linspace(1, 2, 10)[:, None] * np.sin(2 * np.pi * x)}
    module = problems.fit(
        multiop.OperatorData(arrays, params="a", outputs="y:sample,x", periodic="x"), "ridge"
    ).to_torch()
    at = torch.tensor([0.0, 0.25, 0.4, 1.99], dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(module({"a": 1.5}, at=at)["y"].sum(), at, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), at)
    np.testing.assert_allclose(slope.detach(), 3 * np.pi * (2 * np.pi * at.detach()).cos(), atol=1e-3)
    np.testing.assert_allclose(bend, -6 * np.pi**2 * (2 * np.pi * at.detach()).sin(), atol=1e-2)


@pytest.mark.parametrize("model", ["ridge", "mno"])
def test_channels_come_last_and_masks_spoil_no_gradient(model):
    a, x = np.linspace(1, 2, 12), np.linspace(0, 1, 10)
    y = a[:, None, None] * np.stack([x, 1 + x**2])
    y[..., 0] = np.nan
    data = multiop.OperatorData({"a": a, "x": x, "y": y, "f": ["p", "q"]}, params="a", outputs="y:sample,f,x", log="a")
    surrogate, at = problems.fit(data, model, 3), torch.tensor([0.8, 0.02], requires_grad=True)
    found = surrogate.to_torch()({"a": a[:3]}, at=at)["y"]
    np.testing.assert_allclose(found.detach().mT, surrogate.predict({"a": a[:3]}, at={"x": [0.8, 0.02]}).y, atol=1e-5)
    assert torch.autograd.grad(found.nansum(), at)[0].isfinite().all()


@pytest.mark.parametrize(
    ("given", "at", "message"),
    [
        ({"u": np.zeros(16)}, None, "takes a dict with 'u', 'c'"),
        ({"u": np.zeros(15), "c": 0.5}, None, r"takes \(sample, 16\)"),
        ({"u": np.zeros((2, 16)), "c": [0.5] * 3}, None, "numbers of samples differ"),
        ({"u": np.zeros(16), "c": 0.5}, np.zeros((4, 3)), "the columns 't', 'x'"),
    ],
)
def test_mistakes(given, at, message):
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(problems.advection(10), "ridge").to_torch()(given, at=at)

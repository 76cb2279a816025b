import warnings

import numpy as np
import pytest
import torch
from rods import HEAT_ROLES, ROLES, X, heat, loaded

import multiop
from multiop.data.operator_data import layout_of
from multiop.data.schema.axis import Axis
from multiop.surrogate.scaling import Scaling
from multiop.training.physics.fields import ResidualGrid, difference_matrix
from multiop.training.physics.residual_error import ResidualError

INPUTS = loaded(300, 2, solved=False)


def string(fields):
    return fields.u_xx + fields["f"]


def diffusion(fields):
    return fields.u_t - fields.derivative(fields.nu * fields.u_x, "x")


def runs(count=4):
    return multiop.OperatorData(loaded(count, 0), **ROLES)


def error(surrogate, data=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", multiop.MultiopWarning)
        return surrogate.evaluate(data or loaded(20, 1))["relative_l2"]


@pytest.mark.parametrize("order", [1, 2, 3])
def test_differences_are_exact_for_polynomials_on_any_points_and_close_on_a_ring(order):
    x, polynomial = np.linspace(2, 1, 12) ** 2, np.polynomial.Polynomial([1, -2, 3, 1, 0.5])
    np.testing.assert_allclose(difference_matrix(Axis(x), order, 5) @ polynomial(x), polynomial.deriv(order)(x), 1e-7)
    angles = np.linspace(0, 2 * np.pi, 33)
    for points in (angles, angles[:-1]):
        found = difference_matrix(Axis(points, 2 * np.pi), order, 7) @ np.sin(points)
        np.testing.assert_allclose(found, np.sin(points + order * np.pi / 2), atol=2e-4)


def calibrated(residual, data):
    layout, rows = layout_of(data), np.arange(len(data))
    scaling = Scaling.measured(layout, data, rows)
    given = {v.name: torch.tensor(data.dataset[v.name].values) for v in layout.description.with_role("input", "param")}
    outputs = scaling.samples(data, rows).y
    estimate = ResidualError(residual, ResidualGrid(layout, 7), scaling, given, outputs)
    return lambda change: float(estimate.distances(given, outputs + torch.tensor(change).flatten()).mean())


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
@pytest.mark.parametrize("mode", [1, 3, 8])
def test_the_residual_estimates_an_error_of_any_wavelength_in_any_units(mode, unit):
    change = np.sin(mode * np.pi * X)
    distance = calibrated(lambda fields: unit * string(fields), runs())
    assert distance(change) == pytest.approx(np.linalg.norm(change), rel=0.3)


def test_what_the_equation_cannot_see_is_held_by_the_runs_boundary_values_or_by_a_condition():
    assert calibrated(string, runs())(X) > 0.5 * np.linalg.norm(X)
    arrays = loaded(4, 0)
    tilted = multiop.OperatorData(arrays | {"u": arrays["u"] + arrays["f"][:, 1:2] * X}, **ROLES)
    assert calibrated(string, tilted)(X) < 0.05
    with_end = calibrated(lambda fields: [string(fields), fields.u[:, -1] - fields.f[:, 1]], tilted)
    assert with_end(0 * X) < 0.05 and with_end(X) > 0.5 * np.linalg.norm(X)


@pytest.mark.parametrize("first", [0, 1], ids=["from zero", "from later"])
def test_u0_is_the_state_at_the_start(first):
    times = np.linspace(0, 0.2, 11)[first:]
    distance = calibrated(diffusion, multiop.OperatorData(heat(4, 0, times), **HEAT_ROLES))
    shift = np.ones((len(times), 16))
    assert distance(0 * shift) < 0.01 * np.linalg.norm(shift) and distance(shift) > 0.1 * np.linalg.norm(shift)
    drift = np.tanh(times / 0.05)[:, None] * shift
    assert distance(drift) == pytest.approx(np.linalg.norm(drift), rel=0.5)


@pytest.mark.slow
def test_the_residual_teaches_what_the_runs_cannot(tmp_path):
    surrogate = multiop.fit(runs(), unsolved=INPUTS, residual=string, steps=400, progress=False)
    assert error(surrogate) < 0.04 < 0.2 < error(multiop.fit(runs(), model="ridge", progress=False))
    surrogate.save(tmp_path / "model.safetensors")
    # An input that only the unsolved samples cover draws no warning.
    found = multiop.load(tmp_path / "model.safetensors").predict({"f": INPUTS["f"][:5]})
    np.testing.assert_allclose(found.u, loaded(5, 2)["u"], atol=0.05)


@pytest.mark.slow
def test_parameters_alone_can_describe_a_sample():
    def fin(m):
        return {"x": X, "m": m, "u": np.cosh(m[:, None] * (1 - X)) / np.cosh(m[:, None])}

    surrogate = multiop.fit(
        multiop.OperatorData(fin(np.array([1.0, 1.5, 2.5])), params="m", outputs="u:sample,x"),
        unsolved={"m": np.linspace(1.01, 4, 50)},
        residual=lambda f: [f.u_xx - f.m**2 * f.u, f.u_x[:, -1]],
        steps=400,
        progress=False,
    )
    assert error(surrogate, fin(np.array([3.0, 3.8]))) < 0.02


def test_a_residual_that_contradicts_the_runs_leaves_the_model_of_the_runs_alone():
    quick = {"steps": 10, "progress": False}
    with pytest.warns(multiop.MultiopWarning, match="contradicts the runs"):
        surrogate = multiop.fit(runs(), unsolved=INPUTS, residual=lambda f: f.u_xx - f.f, **quick)
    assert error(surrogate) == error(multiop.fit(runs(), **quick))


def test_times_that_are_too_far_apart_are_named():
    times = np.arange(1, 6) * 2.0
    data = multiop.OperatorData(heat(4, 0, times), **HEAT_ROLES)
    with pytest.warns(multiop.MultiopWarning, match="stored times are too far apart.*equation="):
        multiop.fit(data, unsolved=heat(20, 2, times), residual=diffusion, steps=10, progress=False)


def test_a_wrong_equation_is_not_blamed_on_close_times():
    times = np.arange(1, 11) * 0.02
    data = multiop.OperatorData(heat(4, 0, times), **HEAT_ROLES)
    with pytest.warns(multiop.MultiopWarning, match="contradicts the runs"):
        multiop.fit(data, unsolved=heat(20, 2, times), residual=lambda f: f.u_t - f.u_x, steps=10, progress=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"residual": "u_xx + f"}, "Text goes in equation="),
        ({"residual": lambda f: string(f).square().mean()}, "and not its norm"),
        ({"residual": lambda f: None}, "but is NoneType"),
        ({"residual": lambda f: string(f).detach()}, "no gradient"),
        ({"residual": lambda f: f.u.log()}, "not finite on the runs"),
        ({"residual": lambda f: 0 * f.u}, "does not change"),
        ({"residual": lambda f: f.u_yy}, "no field 'u_yy'"),
        ({"residual": lambda f: f.derivative(f.u, "y")}, "no dimension 'y'"),
        ({"model": "kernel"}, "trains a network"),
        ({"data": None}, "at least 3 runs"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.fit(**{"data": runs(), "unsolved": INPUTS, "residual": string, "progress": False} | arguments)

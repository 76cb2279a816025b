import numpy as np
import pytest
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.equations import OwnEquation
from multiop.equations.bounded.differences import FiniteDifferences, Instant
from multiop.equations.bounded.domain import Interval
from multiop.equations.bounded.linear import Diagonal, Factors
from multiop.equations.bounded.system import parse_implicit_system
from multiop.equations.for_data import EquationForData, equation_spec

K = {"k": [1, 2]}
SQUARE = {"y": (0, 1)}


def solved(equation, boundary, samples=2, **stated):
    stated = {"points": 17, "tolerance": 1e-4, "parameters": K, "boundary": boundary} | stated
    return multiop.generate(OwnEquation(equation, **stated), samples=samples, progress=False).dataset


def error(found, exact):
    return float(np.sqrt(((found - exact) ** 2).mean()) / found.std())


@pytest.mark.parametrize(
    ("equation", "boundary", "exact"),
    [
        ("u_xx = k^2*u", {"left": "u = 1", "right": "u_x = 0"}, lambda k, x: np.cosh(k * (1 - x)) / np.cosh(k)),
        ("(exp(k*x)*u_x)_x = 0", {"left": "u = 0", "right": "u = 1"}, lambda k, x: np.expm1(-k * x) / np.expm1(-k)),
        ("-u_xx = 1", {"all": "-u_n = k*u"}, lambda k, x: x * (1 - x) / 2 + 1 / (2 * k)),
        ("10*k*u_x = u_xx", {"left": "u = 0", "right": "u = 1"}, lambda k, x: np.expm1(10 * k * x) / np.expm1(10 * k)),
        ("(u*u_x)_x = 0", {"left": "u = 1", "right": "u = 1 + k"}, lambda k, x: np.sqrt(1 + x * (2 * k + k**2))),
        ("(x*u_x)_x / x = -4*k", {"left": "u_x = 0", "right": "u = 0"}, lambda k, x: k * (1 - x**2)),
        (["q = -k*u_x", "q_x = 0"], {"left": "q = 3", "right": "u = 0"}, lambda k, x: 3 * (1 - x) / k),
        ("-1e11*u_xx = 1e3*k", {"all": "u = 0"}, lambda k, x: 1e-8 * k * x * (1 - x) / 2),
    ],
    ids=["Neumann", "bracket", "Robin", "layer", "nonlinear", "cylinder", "flux", "units"],
)
def test_steady_equations_on_an_interval(equation, boundary, exact):
    data = solved(equation, boundary)
    assert data.solution.dims == ("sample", "x") and data.x[-1] == 1
    assert error(data.solution, exact(data.k.astype(float), data.x)) < 1e-4


def test_a_wall_that_radiates():
    data = solved(
        "u_xx = 0", {"left": "u = 900", "right": "-k*u_x = 5.67e-8*(u^4 - 300^4)"}, parameters={"k": [10, 20]}
    )
    wall = data.solution[:, -1].astype(float)
    np.testing.assert_allclose(data.k * (900 - wall), 5.67e-8 * (wall**4 - 300.0**4), rtol=1e-4)


def test_a_clamped_beam_as_a_system():
    data = solved(["u_xx = w", "w_xx = k"], {"all": ["u = 0", "u_x = 0"]}, tolerance=1e-3)
    assert error(data.u, data.k * data.x**2 * (1 - data.x) ** 2 / 24) < 1e-3


@pytest.mark.parametrize(
    ("equation", "boundary", "exact"),
    [
        (
            "-lap(u) = 2*k*pi^2*sin(pi*x)*sin(pi*y)",
            {"all": "u = 0"},
            lambda k, x, y: k * np.sin(np.pi * x) * np.sin(np.pi * y),
        ),
        (
            "u_xx + u_yy = 0",
            {"all": "u_n = 0", "top": "u = k*cos(pi*x)"},
            lambda k, x, y: k * np.cos(np.pi * x) * np.cosh(np.pi * y) / np.cosh(np.pi),
        ),
        (
            "(exp(x)*u_x)_x + (exp(x)*u_y)_y + u_xy = exp(x + k*y)*(exp(x)*(2 + k^2) + k)",
            {"all": "u = exp(x + k*y)", "right": "u_x = u", "bottom": "u_n + k*u = 0"},
            lambda k, x, y: np.exp(x + k * y),
        ),
        (
            "lap(u) = 0",
            {"bottom": "u = 0", "top": "u = k*sin(2*pi*x)"},
            lambda k, x, y: k * np.sin(2 * np.pi * x) * np.sinh(2 * np.pi * y) / np.sinh(2 * np.pi),
        ),
        ("u - lap(u) = k*sin(2*pi*x)", {}, lambda k, x, y: k * np.sin(2 * np.pi * x) / (1 + 4 * np.pi**2) + 0 * y),
    ],
    ids=["Poisson", "Neumann", "Robin and mixed", "channel", "periodic"],
)
def test_steady_equations_on_a_square(equation, boundary, exact):
    data = solved(equation, boundary, tolerance=3e-4, **SQUARE)
    assert data.solution.dims == ("sample", "x", "y")
    assert error(data.solution, exact(data.k.astype(float), data.x, data.y)) < 3e-4


@pytest.mark.parametrize(
    ("equation", "boundary", "start", "exact"),
    [
        (
            "k*u_t = u_xx",
            {"all": "u_x = 0"},
            "cos(pi*x)",
            lambda k, t, x: np.exp(-(np.pi**2) * t / k) * np.cos(np.pi * x),
        ),
        ("u_tt = k^2*u_xx", {"all": "u = 0"}, "sin(pi*x)", lambda k, t, x: np.cos(np.pi * k * t) * np.sin(np.pi * x)),
        ("u_t + u*u_x = u_xx", {"all": "u = x/(k + t)"}, "x/k", lambda k, t, x: x / (k + t)),
    ],
    ids=["heat", "wave", "Burgers"],
)
def test_equations_in_time(equation, boundary, start, exact):
    data = solved(equation, boundary, initial={"u": start}, time=0.3, snapshots=2, tolerance=1e-3)
    assert data.solution.dims == ("sample", "t", "x")
    assert error(data.solution, exact(data.k.astype(float), data.t, data.x)) < 1e-3


def test_heat_on_a_square_keeps_the_mean_of_a_random_start():
    stated = {"time": 0.02, "snapshots": 1, "tolerance": 1e-2, "initial": {"u": {"field": "gaussian", "length": 0.3}}}
    data = solved("u_t = k*lap(u)", {"all": "u_n = 0"}, 1, **stated, **SQUARE)
    assert abs(data.solution.integrate(["x", "y"]) - data.u0.integrate(["x", "y"])).max() < 3e-3
    assert data.solution.std() < 0.9 * data.u0.std()


@pytest.mark.parametrize("field", ["gaussian", "sines", "bumps"])
def test_a_random_medium_spans_its_range_and_is_not_periodic(field):
    medium = {"a": {"field": field, "range": [1, 3]}}
    data = solved("(a*u_x)_x = 0", {"left": "u = 0", "right": "u = 1"}, 8, parameters=medium, points=129)
    assert abs(data.a.min("x") - 1).max() < 0.01 and abs(data.a.max("x") - 3).max() < 0.01
    assert abs(data.a[:, 0] - data.a[:, -1]).max() > 0.2
    resistance = (1 / data.a).cumulative_integrate("x")
    assert error(data.solution, resistance / resistance[:, -1]) < 1e-3


def test_the_jacobian_is_that_of_the_residual():
    boundary = {"left": ["u_n = u^2", "v = u"], "right": ["u = y", "v_x = 0"]}
    system = parse_implicit_system(["(exp(v)*u_x)_x + u_xy = x", "lap(v) = u*v_y"], boundary, [], "xy", "y")
    axes = {"x": Interval(np.linspace(0, 1, 9) ** 2, 0, 1), "y": Interval(np.arange(8) / 8, 0, 1, is_periodic=True)}
    grid = FiniteDifferences(system, axes, 0.5)
    instant = Instant(grid.coordinates)
    state = torch.rand(1, *grid.shape, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrix = np.zeros((state.numel(), state.numel()))
    for rows, columns, values in grid.jacobian(state, instant):
        matrix[rows, columns] += values[0]
    plain = torch.autograd.functional.jacobian(lambda at: grid.residual(at, instant), state)
    np.testing.assert_allclose(matrix, plain.reshape(matrix.shape), atol=1e-8)


@pytest.mark.parametrize("size", [5, 300], ids=["banded", "sparse"])
def test_a_singular_matrix_spoils_no_other(size):
    rows = np.arange(size)
    main = np.array([[3.0], [np.nan], [0.0], [4.0]]) * np.ones(size)
    beside = np.array([[1.0], [1.0], [0.0], [1.0]]) * np.ones(size)
    factors = Factors([Diagonal(rows, rows, main), Diagonal(rows, (rows + 1) % size, beside)], 4, size)
    np.testing.assert_allclose(factors.solve(np.ones((4, size)))[:, 0], [1 / 4, np.nan, np.nan, 1 / 5])


def solved_for(arrays, equation, **roles):
    data = multiop.OperatorData(arrays, **roles)
    solver = EquationForData(equation_spec(equation), layout_of(data))
    return solver.solve(data.dataset, np.arange(len(data)), torch.device("cpu"))


@pytest.mark.parametrize(
    ("x", "keys"),
    [(np.linspace(0, 2, 21), {}), (2 * np.linspace(1, 0, 25) ** 1.5, {}), (np.arange(1, 40, 2) / 20, {"x": [0, 2]})],
    ids=["nodes", "stretched and falling", "cell centres"],
)
def test_the_grid_is_the_datas(x, keys):
    k = np.array([[1.0], [2.0]])
    equation = {"equation": "-c*T_xx = f", "parameters": {"c": 2}, "boundary": {"all": "T = 300"}} | keys
    arrays = {"x": x, "f": 2 * k * np.sin(np.pi * x / 2), "T": np.zeros((2, len(x)))}
    found = solved_for(arrays, equation, inputs="f:sample,x", outputs="T:sample,x")["T"]
    np.testing.assert_allclose(found - 300, k * 4 / np.pi**2 * np.sin(np.pi * x / 2), atol=5e-4)


def test_a_coefficient_that_jumps_stays_positive():
    x = np.linspace(0, 1, 41)
    arrays = {"x": x, "a": np.where(x < 0.51, 1.0, np.array([[1000.0], [10.0]])), "u": np.zeros((2, 41))}
    equation = {"equation": "(a*u_x)_x = 0", "boundary": {"left": "u = 0", "right": "u = 1"}}
    found = solved_for(arrays, equation, inputs="a:sample,x", outputs="u:sample,x")["u"]
    resistance = np.minimum(x, 0.5125) + np.maximum(x - 0.5125, 0) / np.array([[1000], [10]])
    np.testing.assert_allclose(found, resistance / resistance[:, -1:], atol=0.02)


def test_a_boundary_value_may_be_a_history():
    x, t, rate = np.linspace(0, 1, 9), np.linspace(0, 1, 3), np.array([1.0, 2.0])
    exact = rate[:, None, None] * (t + x[:, None] ** 2 / 2)
    arrays = {"x": x, "t": t, "g": exact[:, -1], "u0": exact[..., 0], "u": exact}
    equation = {"equation": "u_t = u_xx", "boundary": {"left": "u_x = 0", "right": "u = g"}}
    found = solved_for(arrays, equation, inputs=["g:sample,t", "u0:sample,x"], outputs="u:sample,x,t")["u"]
    np.testing.assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("x", [np.arange(16) / 16, np.linspace(0, 1, 17)], ids=["ring", "both ends"])
def test_a_periodic_equation_is_solved_at_the_datas_uneven_times(x):
    t, nu = np.array([0, 0.1, 0.15, 0.5]), np.array([0.02, 0.05])
    exact = np.exp(-4 * np.pi**2 * nu[:, None, None] * t[:, None]) * np.sin(2 * np.pi * (x - t[:, None]))
    roles = {"inputs": "u0:sample,x", "params": "nu", "outputs": "u:sample,t,x", "periodic": {"x": 1}}
    found = solved_for({"x": x, "t": t, "nu": nu, "u0": exact[:, 0], "u": exact}, "u_t + u_x = nu*u_xx", **roles)
    np.testing.assert_allclose(found["u"], exact, atol=1e-5)


@pytest.mark.parametrize(
    ("equation", "boundary", "stated", "message"),
    [
        ("u_xx = k", {"left": "u = 0"}, {}, "right end of 'x' has 0 boundary condition"),
        ("u_xx = k", {"all": "u = 0", "top": "u = 1"}, {}, "sides are: 'left', 'right'"),
        ("u_xx = k", {"lft": "u = 0"}, {}, "Did you mean 'left'"),
        ("u_xx = k*c", {"all": "u = 0"}, {}, "unknown names 'u', 'c'"),
        ("u_xx = k", {"all": "v = 0"}, {}, "no name 'v'"),
        ("u_xx = k", {"all": "k = 0"}, {}, "has none of 'u'"),
        ("u_xx = k", {"all": "u"}, {}, "expected ="),
        ("u_xxxx = k", {"all": "u = 0"}, {}, "Write it as a system"),
        ("lap(u) = k", {"all": "u_x = 0"}, SQUARE, "u_n is the derivative along the outward normal"),
        ("u_xx = k*mean(u)", {"all": "u = 0"}, {}, "mean needs an equation in time on a periodic domain"),
        ("u_xx = k", {"all": "u = 0"}, {"initial": {"u": "sines"}}, "no initial condition"),
        ("u_xx = k*cos(pi*x)", {"all": "u_x = 0"}, {}, "only up to a constant"),
        (
            "u_xx + 10*k*exp(u) = 0",
            {"all": "u = 0"},
            {},
            "No solution was found for sample 0, k = .*Nothing was stored",
        ),
    ],
)
def test_mistakes(equation, boundary, stated, message):
    with pytest.raises(multiop.MultiopError, match=message):
        solved(equation, boundary, **stated)


def test_a_file_generates_data_that_trains(run, tmp_path):
    (tmp_path / "fin.toml").write_text(
        'equation = "u_xx = m^2*u"\npoints = 17\n[parameters]\nm = [1, 3]\n'
        '[boundary]\nleft = "u = 1"\nright = "u_x = 0"\n'
    )
    run("generate", "fin.toml", "--samples", 30, "-o", "train.nc")
    run("generate", "fin.toml", "--samples", 5, "--split", "test", "-o", "test.nc")
    run("train", "train.nc", "--model", "kernel", "-o", "fin.safetensors")
    assert run("evaluate", "fin.safetensors", "test.nc", "--json").json["relative_l2"] < 1e-3
    assert "periodic domain" in run("evaluate", "fin.safetensors", "test.nc", "--equation", "fin.toml", status=2).err
    # The same file serves to learn from, with the generated file's inputs.
    run("train", "--unsolved", "train.nc", "--equation", "fin.toml", "--model", "kernel", "-o", "again.safetensors")
    assert run("evaluate", "again.safetensors", "test.nc", "--json").json["relative_l2"] < 1e-3

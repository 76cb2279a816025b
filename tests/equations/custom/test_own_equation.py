import numpy as np
import pytest
import torch

import multiop
from multiop.equations import FAMILIES, OwnEquation
from multiop.equations.custom.expression import Parser
from multiop.equations.custom.formulas import Formulas
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.equations.residual import residuals

SMALL = {"points": 16, "snapshots": 3, "time": 0.3, "tolerance": 1e-5}
SINES = {"u": {"field": "sines", "modes": 2}}
BURGERS = """
equation = "u_t = -a*u*u_x + nu*u_xx"
x = [0, 2]
points = 32
snapshots = 8
time = 0.2

[parameters]
a = [0.5, 1.5]
nu = { range = [0.05, 0.1], log = true, ood = [0.1, 0.2] }

[initial]
u = { field = "sines", modes = 2, range = [0, 1] }
"""


def solved(equation, samples=3, **stated):
    return multiop.generate(OwnEquation(equation, **SMALL | stated), samples=samples, progress=False).dataset


def by_mode(data, gain):
    k = 2 * np.pi * np.arange(data.sizes["x"] // 2 + 1)
    return np.fft.irfft(np.fft.rfft(data.u0.values)[:, None] * gain(k, data.t.values[:, None]))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 - 2 - 3", -4),
        ("2 / 4 / 2", 0.25),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1 * 3", 1.5),
        ("1e-1 + .5 + 2.", 2.6),
        ("2 * -(1 + lambda)", -8),
        ("max(1, min(lambda, 2)) + abs(−1) + sqrt(4)·lambda²", 21),
        ("cos(π)", -1),
    ],
)
def test_arithmetic(text, value):
    formulas = Formulas(PeriodicGrid({"x": 1.0}, [8]), {"lambda": torch.tensor(3.0)})
    assert float(formulas.value(Parser(text, ["lambda"], "x").expression())) == pytest.approx(value)


@pytest.mark.parametrize("text", ["u_t = nu*u_xx - 0.5*u_x", "u_t + (u/2 - nu*u_x)_x = 0", "nu*lap(u) = u_t + u_x/2"])
def test_advection_and_diffusion_in_any_arrangement(text):
    data = solved(text, parameters={"nu": [0.01, 0.05]}, initial=SINES)
    exact = by_mode(data, lambda k, t: np.exp(-(data.nu.values[:, None, None] * k**2 + 0.5j * k) * t))
    np.testing.assert_allclose(data.solution, exact, atol=1e-5)


def test_a_wave_starts_from_rest():
    data = solved("u_tt = c^2*u_xx", parameters={"c": [0.5, 1]}, initial=SINES)
    np.testing.assert_allclose(
        data.solution, by_mode(data, lambda k, t: np.cos(data.c.values[:, None, None] * k * t)), atol=2e-5
    )


def test_burgers_matches_the_cole_hopf_solution():
    start = {"u": "4*pi*nu*sin(2*pi*x) / (1.5 + cos(2*pi*x))"}
    data = solved("u_t + u*u_x = nu*u_xx", parameters={"nu": [0.02, 0.05]}, initial=start)
    decay, angle = np.exp(-4 * np.pi**2 * data.nu * data.t), 2 * np.pi * data.x
    exact = 4 * np.pi * data.nu * decay * np.sin(angle) / (1.5 + decay * np.cos(angle))
    assert "u0" not in data and abs(data.solution - exact).max() < 1e-5


def test_a_system_with_a_forcing_in_time():
    data = solved(["u_t = w*v + cos(t)", "v_t = -w*(u - sin(t))"], parameters={"w": [1, 2]}, initial=SINES | {"v": 0})
    assert abs(data.u - data.u0 * np.cos(data.w * data.t) - np.sin(data.t)).max() < 1e-5
    assert abs(data.v + data.u0 * np.sin(data.w * data.t)).max() < 1e-5


@pytest.mark.parametrize("field", ["gaussian", "sines", "bumps"])
def test_a_random_medium_spans_its_range_and_conserves_the_mean(field):
    medium = {"field": field, "range": [0.001, 0.02]} | ({"modes": 2} if field == "sines" else {"length": 0.2})
    data = solved("u_t = (k*u_x)_x", parameters={"k": medium}, tolerance=1e-3, points=32)
    assert data.k.dims == ("sample", "x") and 0.00099 < data.k.min() < 0.002 < 0.019 < data.k.max() < 0.02001
    assert abs(data.solution.mean("x") - data.u0.mean("x")).max() < 1e-4


def test_navier_stokes_as_text_agrees_with_the_built_in_solver():
    family = FAMILIES["navier-stokes"]
    stated = {"y": (0, 1), "points": 32, "time": 2, "snapshots": 1, "tolerance": 1e-3}
    data = solved(family.text, 1, parameters={"nu": [5e-4, 1e-3]}, initial={"w": SINES["u"]}, **stated)
    start = PeriodicGrid(family.periods, (64, 64)).interpolate(torch.tensor(data.w0.values))
    built_in = next(family.evolve(start, torch.tensor(data.nu.values)[:, None]))
    np.testing.assert_allclose(data.solution[:, 0], built_in[:, ::2, ::2], atol=1e-3)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("u_t = u^2 + 5", r"blows up near t = 0\.[4-9]"),
        ("u_t = -0.1*u_xx", "blows up|still changes"),
        ("u_t = -u*u_x", "still changes|blows up"),
        ("u_t = sqrt(u)", "not finite at t = 0"),
    ],
)
def test_what_cannot_be_solved_is_reported_and_not_stored(equation, message, tmp_path):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.generate(
            OwnEquation(equation, points=8, snapshots=2), samples=2, save=tmp_path / "a.nc", progress=False
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("equation", "stated", "message"),
    [
        ("u_t = __import__('os')", {}, "no function '__import__'"),
        ("u_t = u.real", {}, "expected an operator"),
        ("u_t = 2u", {}, r"such as \* for a product"),
        ("u_t = nu*u_xx", {}, "no name 'nu'"),
        ("u_t = u_yy", {}, "for y, give its range"),
        ("u_t = u_xxt", {}, "no derivative that can stand there"),
        ("2*u_t = u_xx", {}, "a term of its own"),
        (["u_t = v", "v_x = 1"], {}, "no first or second time derivative"),
        ("u_t = (u", {}, "found its end"),
        ("u_t = " + "(" * 40 + "u" + ")" * 40, {}, "more than 32 deep"),
        ("u_t = " + "u+" * 2000 + "u", {}, "limit is 2,000"),
        ("u_t = u", {"parameters": {"x": [0, 1]}}, "cannot be named 'x'"),
        ("u_t = a*u", {"parameters": {"a": [1, 0]}}, "below the second"),
        ("u_t = a*u", {"parameters": {"a": {"range": [0, 1], "log": True}}}, "above 0"),
        ("u_t = a*u", {"parameters": {"a": {"rang": [0, 1]}}}, "Did you mean 'range'"),
        ("u_t = u", {"initial": {"v": "sines"}}, "no unknown 'v'"),
        ("u_t = a*u", {"parameters": {"a": {"range": [0, 1], "length": 0.1}}}, "length needs field"),
        ("u_t = u", {"initial": {"u": {"field": "gaussian", "modes": 2}}}, "odes needs field"),
        ("u_t = u", {"initial": {"u": {"field": "gaussian", "length": 5}}}, "and the period, 1"),
        ("u_t = u", {"initial": {"u": {"field": "sines", "ood": [1, 2]}}}, "only parameters may"),
        ("u_t = u", {"initial": {"u": 1}}, "would be the same"),
    ],
)
def test_mistakes(equation, stated, message):
    with pytest.raises(multiop.MultiopError, match=message):
        OwnEquation(equation, **stated)


def test_any_function_can_be_the_solver():
    data = solved(lambda alpha, u0: alpha["gain"] * u0 + alpha["shift"], parameters={"gain": [1, 2], "shift": 3})
    assert data.solution.dims == ("sample", "x") and abs(data.solution - data.gain * data.u0 - 3).max() < 1e-6
    with pytest.raises(multiop.MultiopError, match=r"blows up, or is NaN, for sample 0, gain = 1\."):
        solved(lambda alpha, u0: u0 * np.nan, parameters={"gain": [1, 2]})


def test_a_solver_may_put_the_times_last_but_returns_one_array():
    data = solved(lambda alpha, u0: u0[:, None] * np.arange(3))
    assert data.solution.dims == ("sample", "t", "x") and abs(data.solution[:, 2] - 2 * data.u0).max() < 1e-6
    for result, message in [((1.0, 2.0), "gave a tuple"), ([], "real arrays")]:
        with pytest.raises(multiop.MultiopError, match=message):
            solved(lambda alpha, u0, result=result: result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forcing", "gain"),
    [("exp(-((t - 0.137)/0.001)^2)", 0.001 * np.pi**0.5), ("sin(80*pi*t)^2", 0.15)],
)
def test_no_forcing_falls_between_the_steps(forcing, gain):
    data = solved(f"u_t = 100*{forcing}", 1, initial=SINES, tolerance=1e-3)
    np.testing.assert_allclose(data.solution[:, -1] - data.u0, 100 * gain, rtol=5e-3)


def test_diffusion_that_is_stiff_only_where_u_is_large():
    data = solved(
        "u_t = (u^3*u_x)_x", 1, initial={"u": {"field": "bumps", "range": [0.3, 2]}}, points=32, tolerance=1e-2
    )
    assert abs(data.solution.mean("x") - data.u0.mean("x")).max() < 1e-3


def test_a_formula_whose_ends_do_not_meet_draws_a_warning():
    with pytest.warns(multiop.MultiopWarning, match="two ends"):
        solved("u_t = nu*u_xx", 1, parameters={"nu": [0.1, 0.2]}, initial={"u": "x"}, tolerance=0.1)
    solved("u_t = nu*u_xx", 1, parameters={"nu": [0.1, 0.2]}, initial={"u": "sech(30*(x - 0.5))"}, tolerance=0.1)


def test_from_a_file_to_a_residual(run, tmp_path):
    (tmp_path / "burgers.toml").write_text(BURGERS)
    run("generate", "burgers.toml", "--samples", 60, "-o", "train.nc")
    run("generate", "burgers.toml", "--samples", 5, "--split", "test", "-o", "test.nc")
    run("generate", "burgers.toml", "--samples", 5, "--split", "ood", "-o", "ood.npz")
    assert multiop.read("ood.npz").dataset.nu.min() > 0.1 > multiop.read("train.nc").dataset.nu.max()
    run("train", "train.nc", "--model", "ridge", "-o", "model.safetensors")
    residual = run("evaluate", "model.safetensors", "test.nc", "--equation", "burgers.toml", "--json").json["residual"]
    assert residual["data"] < 1e-3 < 0.05 < residual["prediction"] < 1
    assert "needs the variables" in run("evaluate", "model.safetensors", "test.nc", "--equation", "wave", status=2).err


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "navier-stokes"])
def test_each_family_satisfies_its_own_text_and_not_with_other_parameters(name):
    data = multiop.generate(name, samples=8, progress=False).dataset
    both = (residuals(FAMILIES[name], dataset) for dataset in (data, data.assign(alpha=1.5 * data.alpha)))
    own, other = (np.median(np.linalg.norm(values, axis=1) / sizes) for values, sizes in both)
    # The fronts of conservation cross several points between two stored times.
    assert own < (0.15 if name == "conservation" else 0.01) and other > 3 * own

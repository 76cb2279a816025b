import warnings

import numpy as np
import pytest
import torch
from rods import EQUATION, HEAT_ROLES, ROLES, X, heat, loaded

import multiop
from multiop.data.operator_data import layout_of
from multiop.equations.for_data import EquationForData, equation_spec
from multiop.training.budget import Budget
from multiop.training.physics.solving import solve_within

QUICK = {"model": "ridge", "steps": 64, "progress": False}
TOML = 'equation = "-u_xx = f"\n[boundary]\nall = "u = 0"\n'
FLAGS = "--input f:sample,x --output u:sample,x --model ridge -o model.safetensors".split()  # noqa: SIM905


def runs(count=4, **changes):
    return multiop.OperatorData(loaded(count, 0) | changes, **ROLES)


def error(surrogate, data=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", multiop.MultiopWarning)
        return surrogate.evaluate(data or loaded(20, 1))["relative_l2"]


def settings(surrogate):
    return surrogate.describe()["training"]["settings"]


def test_the_equation_teaches_what_the_runs_cannot():
    surrogate = multiop.fit(runs(), unsolved=loaded(100, 2, solved=False), equation=EQUATION, **QUICK)
    assert error(surrogate) < 2e-3 < 0.1 < error(multiop.fit(runs(), **QUICK))
    assert (settings(surrogate)["runs"], settings(surrogate)["solved"], settings(surrogate)["steps"]) == (4, 64, 64)


@pytest.mark.parametrize(("text", "is_logarithmic"), [("-u_xx = f", False), ("-u_xx = log(f)", True)])
def test_a_positive_input_gets_a_log_scale_only_where_that_is_simpler(text, is_logarithmic):
    loads = loaded(80, 2, solved=False)["f"]
    inputs = multiop.Unsolved({"x": X, "f": np.exp(0.6 * loads / loads.std())}, **ROLES)
    surrogate = multiop.fit(unsolved=inputs, equation={"equation": text, "boundary": {"all": "u = 0"}}, **QUICK)
    assert ("logarithm of 'f'" in surrogate.describe()["training"]["choice"]) == is_logarithmic
    assert surrogate.describe()["training"]["validation_error"] < 0.01


@pytest.mark.parametrize("has_runs", [True, False])
def test_the_command(run, tmp_path, has_runs):
    np.savez(tmp_path / "train.npz", **loaded(4, 0))
    np.savez(tmp_path / "test.npz", **loaded(10, 1))
    for seed, name in enumerate(["one.npz", "two.npz"], start=2):
        np.savez(tmp_path / name, **loaded(30, seed, solved=False))
    (tmp_path / "string.toml").write_text(TOML)
    unsolved = "--unsolved", "one.npz", "--unsolved", "two.npz", "--equation", "string.toml"
    outcome = run("train", *["train.npz"] * has_runs, *unsolved, *FLAGS, "--steps", 100)
    assert "Solved the equation for 60 of 60 inputs" in outcome.err and "60 solutions of the equation" in outcome.out
    assert run("evaluate", "model.safetensors", "test.npz", "--json").json["relative_l2"] < 2e-3


def test_without_runs_the_times_come_from_the_inputs_file():
    times = np.array([0.1, 0.3])
    inputs = multiop.Unsolved(heat(64, 2, times, solved=False), **HEAT_ROLES)
    surrogate = multiop.fit(unsolved=inputs, equation="u_t = nu*u_xx", **QUICK | {"model": "kernel"})
    assert error(surrogate, heat(10, 1, times)) < 0.03


def test_a_table_of_parameters_takes_its_grid_from_the_equation(run, tmp_path):
    (tmp_path / "cases.csv").write_text("m\n" + "\n".join(map(str, np.linspace(1, 3, 20))))
    (tmp_path / "fin.toml").write_text(
        'equation = "T_xx = m^2*T"\nx = [0, 1]\npoints = 17\n[boundary]\nleft = "T = 1"\nright = "T_x = 0"\n'
    )
    roles = "--param", "m", "--output", "T:sample,x", "--model", "kernel", "--steps", 1
    run("train", "--unsolved", "cases.csv", "--equation", "fin.toml", *roles, "-o", "fin.safetensors")
    found = multiop.load(tmp_path / "fin.safetensors").predict({"m": [2.0]})
    np.testing.assert_allclose(found["T"][0], np.cosh(2 * (1 - found.x)) / np.cosh(2), atol=1e-3)
    np.testing.assert_allclose(found.x, X)


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("u_xx = f", 4, "contradicts the runs"),
        ("-u_xx = 1.05*f", 30, "contradicts the runs"),
        ("-u_xx = f", 30, "little to add"),
        ("-u_xx = f + 50*exp(u)", 4, "could not be solved"),
    ],
)
def test_an_equation_that_cannot_help_leaves_the_model_of_the_runs_alone(text, count, message):
    equation = EQUATION | {"equation": text}
    with pytest.warns(multiop.MultiopWarning, match=message):
        surrogate = multiop.fit(runs(count), unsolved=loaded(50, 2, solved=False), equation=equation, **QUICK)
    assert error(surrogate) == error(multiop.fit(runs(count), **QUICK)) and not settings(surrogate)["equation_used"]


def test_an_equation_that_is_slightly_off_still_helps_a_few_runs():
    equation = EQUATION | {"equation": "-u_xx = 1.03*f"}
    with pytest.warns(multiop.MultiopWarning, match="differs from the runs"):
        surrogate = multiop.fit(runs(), unsolved=loaded(50, 2, solved=False), equation=equation, **QUICK)
    assert error(surrogate) < 0.04


def test_inputs_that_cannot_be_solved_are_left_out():
    inputs = multiop.Unsolved({"x": X, "k": [*np.linspace(0.1, 2, 20), 9]}, params="k", outputs="u:sample,x")
    with pytest.warns(multiop.MultiopWarning, match="1 input.* left out.* sample 20, k = 9"):
        surrogate = multiop.fit(unsolved=inputs, equation=EQUATION | {"equation": "-u_xx = k*exp(u)"}, **QUICK)
    assert settings(surrogate)["solved"] == 20


def test_inputs_that_are_runs_are_not_solved_again():
    surrogate = multiop.fit(runs(), unsolved=loaded(30, 0, solved=False), equation=EQUATION, **QUICK)
    assert settings(surrogate)["solved"] == 26


class SlowEquation(EquationForData):
    """Each sample takes a tenth of a second of a clock that only it advances."""

    seconds = 0.0

    def solve(self, dataset, numbers, device, on_step):
        for _ in numbers:
            self.seconds += 0.1
            on_step()
        return super().solve(dataset, numbers, device)


@pytest.mark.parametrize(("seconds", "fewest", "most"), [(60, 135, 150), (4, 16, 16), (0.5, 0, 0)])
def test_solving_keeps_to_its_share_of_the_budget(monkeypatch, seconds, fewest, most):
    data = runs(400)
    equation = SlowEquation(equation_spec(EQUATION), layout_of(data))
    monkeypatch.setattr(Budget, "elapsed", property(lambda self: equation.seconds))
    budget, cpu = Budget(seconds=seconds), torch.device("cpu")
    found = solve_within(equation, data, np.arange(400), budget, 0.25, 16, cpu, lambda fraction, state: None)
    assert fewest <= len(found.rows) <= most and equation.seconds < seconds


INPUTS = loaded(10, 2, solved=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unsolved": None}, "equation= needs inputs"),
        ({"equation": None}, "nothing says what their outputs are"),
        ({"residual": abs}, "Both equation= and residual="),
        ({"holdout": 0.2}, "does not go with unsolved="),
        ({"equation": "wave"}, "takes a .toml file"),
        ({"equation": "-u_xx = f"}, "left end of 'x' has 0 boundary"),
        ({"equation": EQUATION | {"equation": "-u_xx = g"}}, "unknown names 'u', 'g'"),
        ({"equation": {"equation": "-T_xx = f", "boundary": {"all": "T = 0"}}}, "in the data's names"),
        ({"equation": EQUATION | {"equation": "u_t = u_xx + f"}}, "the data has no times"),
        ({"equation": EQUATION | {"equation": "u_t = u_xx + f", "time": 1}}, "Nothing gives 'u' at t = 0"),
        ({"equation": EQUATION | {"x": [0, 0.5]}}, "the data's points run from 0 to 1"),
        ({"equation": EQUATION | {"parameters": {"k": [1, 2]}}}, "'k' is no number"),
        ({"unsolved": {"g": INPUTS["f"]}}, "'f'"),
        ({"unsolved": loaded(4, 0)}, "is among the runs"),
        ({"data": None}, "multiop.Unsolved"),
        ({"data": None, "unsolved": multiop.Unsolved(INPUTS, inputs="f:sample,x", outputs="u")}, "Name them"),
        ({"data": None, "unsolved": multiop.Unsolved(INPUTS, inputs="f:sample,x", outputs="u:sample,t,x")}, "lacks"),
        ({"data": None, "unsolved": multiop.Unsolved({"f": INPUTS["f"]}, **ROLES)}, "where its points lie"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.fit(**{"data": runs(), "unsolved": INPUTS, "equation": EQUATION} | QUICK | arguments)


def test_the_command_needs_something_to_train_on(run):
    assert "nothing to train on" in run("train", "-o", "model.safetensors", status=2).err

import warnings

import driven_systems
import numpy as np
import pandas as pd
import pytest
from driven_systems import ROLES, fit, holds, lag, lagging, rms, rod, tanks, without
from scipy.integrate import odeint

import multiop
from multiop import MultiopError, MultiopWarning

RECORD = {"inputs": "u:t", "outputs": "y:t"}
in_any_range = pytest.mark.filterwarnings("ignore:.*Do not trust")


@in_any_range
def test_a_linear_system_gets_an_exact_linear_model_and_no_network():
    surrogate = fit(lagging(), "auto", steps=50)
    test = lagging(3, 200, seed=1)
    assert surrogate.describe()["model"] == "linear" and surrogate.describe()["training"]["steps"] == 0
    assert np.allclose(surrogate.predict(without(test, "y")).y, test["y"], atol=1e-7)


@in_any_range
def test_an_input_may_act_on_the_next_time():
    def delayed(arrays):
        return arrays | {"y": np.pad(arrays["y"], ((0, 0), (1, 0)))[:, :-1]}

    test = delayed(lagging(seed=1))
    assert np.allclose(fit(delayed(lagging())).predict(without(test, "y")).y, test["y"], atol=1e-6)


@pytest.mark.slow
@in_any_range
def test_one_noisy_record_of_a_hidden_nonlinear_state_beats_a_linear_fit():
    train, test = tanks(900, seed=0), tanks(600, seed=1)
    errors = {}
    for model in ("latent-linear", "latent-network"):
        errors[model] = fit(train, model, roles=RECORD, steps=50).evaluate(test)["outputs"]["y"]["rmse"]
    assert errors["latent-network"] < 0.6 * errors["latent-linear"]


@pytest.mark.slow
@in_any_range
def test_uneven_steps_are_learned_from_each_history_s_own_times():
    def arrays(count, seed):
        random = np.random.default_rng(seed)
        u, steps = holds(random, count, 25), random.uniform(0.1, 0.6, (count, 25))
        return {"u": u, "t": steps.cumsum(axis=1), "y": lag(u, 1 - np.exp(-steps))}

    surrogate, test = fit(arrays(30, 0), "random-features"), arrays(4, 1)
    prediction = surrogate.predict(without(test, "y"))
    assert rms(prediction.y - test["y"]) < 2e-3 and np.array_equal(prediction.t_values, test["t"])
    stepped = surrogate.stepper().step({"u": test["u"][:, 0]}, dt=test["t"][:, 0])["y"]
    assert np.allclose(stepped, prediction.y[:, 0])


@pytest.mark.slow
@in_any_range
def test_a_few_numbers_step_on_from_an_initial_state():
    times, start = 0.2 * np.arange(31), np.random.default_rng(0).uniform(0.6, 1.6, (90, 2))
    path = np.array([odeint(lambda s, _: [s[0] * (1 - s[1]), s[1] * (s[0] - 1)], state, times) for state in start])
    arrays = {"start": start[:80], "path": path[:80, 1:21], "t": times[1:21]}
    data = multiop.OperatorData(arrays, inputs="start:sample,species", outputs="path:sample,t,species")
    with pytest.warns(MultiopWarning, match="a few numbers"):
        surrogate = multiop.fit(data, model="stepping-mno", steps=1, threads=1, progress=False)
    prediction = surrogate.predict({"start": start[80:]}, until=6)
    assert np.allclose(prediction.t, times[1:]) and rms(prediction.path - path[80:, 1:]) < 0.01


@in_any_range
def test_labels_select_the_dynamics_and_outputs_may_have_gaps():
    def arrays(seed):
        u, kinds = holds(np.random.default_rng(seed), 16, 30), np.array(["cold", "warm"] * 8)
        return {"u": u, "kind": kinds, "y": lag(u + (kinds == "warm")[:, None])}

    train, test = arrays(0), arrays(1)
    train["y"][::4, 11] = np.nan
    surrogate = fit(train, roles={"inputs": "u:sample,t", "params": "kind", "outputs": "y:sample,t"})
    assert rms(surrogate.predict(without(test, "y")).y - test["y"]) < 1e-6
    with pytest.raises(MultiopError, match="no label 'hot'"):
        surrogate.predict({"u": test["u"], "kind": "hot"})


@in_any_range
@pytest.mark.parametrize(("count", "samples"), [(20, 5), (1, 1)])
def test_holdout_sets_histories_or_a_last_stretch_aside(count, samples):
    arrays = lagging(count, 80)
    clean = fit(arrays, holdout=0.25)
    result = clean.evaluate(arrays)
    assert result["holdout_only"] and result["samples"] == samples and result["relative_l2"] < 1e-6
    if count == 1:
        arrays["y"][:, 60:] += 1
        assert np.array_equal(
            fit(arrays, holdout=0.25).predict({"u": arrays["u"]}).y, clean.predict({"u": arrays["u"]}).y
        )


def test_the_same_steps_give_the_same_file(tmp_path):
    for name in "ab":
        fit(rod(8, 16), "latent-network", roles=ROLES, steps=3).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@in_any_range
def test_failed_runs_are_named_and_left_out():
    arrays, test = lagging(), lagging(seed=1)
    arrays["y"][3], arrays["y"][5, 20:] = np.nan, 1e9
    with pytest.warns(MultiopWarning, match=r"(?s)2 failed run.*sample 3.*sample 5"):
        surrogate = fit(arrays)
    assert surrogate.evaluate(test)["relative_l2"] < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"causal": "time"}, "no dimension 'time'"),
        ({"causal": True}, "name of the time axis"),
        ({"causal": "x"}, "'u' has no axis|no axis 'x'"),
        ({"causal": "t", "model": "kernel"}, "no causal model 'kernel'"),
        ({"causal": "t", "learning_rate": 0.1}, "learning_rate= does not apply"),
    ],
)
def test_mistakes_are_named(options, message):
    arrays = rod(8, 16)
    roles = ROLES | {"outputs": ["y:sample,t,x", "mean:sample,t"]}
    data = multiop.OperatorData(arrays | {"mean": arrays["y"].mean(axis=2)}, **roles)
    with pytest.raises(MultiopError, match=message):
        multiop.fit(data, steps=1, progress=False, **options)


def test_times_must_rise():
    with pytest.raises(MultiopError, match="'t' must rise"):
        fit(lagging() | {"t": -np.arange(30.0)})


@pytest.mark.parametrize("order", [["run", "t", "x"], ["x", "run", "t"]])
def test_inspect_proposes_a_command_for_a_long_table_of_a_field(run, order):
    arrays = driven_systems.rod(8, 12)
    numbers, steps, points = np.indices(arrays["y"].shape).reshape(3, -1)
    columns = {"run": numbers, "t": arrays["t"][steps], "x": arrays["x"][points], "u": arrays["u"][numbers, steps]}
    pd.DataFrame(columns | {"y": arrays["y"].ravel()}).sort_values(order).to_csv("field.csv", index=False)
    command = run("inspect", "field.csv", "--json").json["command"]
    assert all(words in command for words in ("--input u", "--output y", "--coord x", "--sample-id run", "--causal t"))


def test_a_model_of_one_record_reads_a_table_of_several_runs(tmp_path):
    arrays = driven_systems.lagging(3, 60)
    record = {"u": arrays["u"][0], "y": arrays["y"][0], "t": arrays["t"]}
    surrogate = driven_systems.fit(record, roles={"inputs": "u:t", "outputs": "y:t"})
    table = {"run": np.arange(3).repeat(60), "t": np.tile(arrays["t"], 3), "u": arrays["u"].ravel()}
    pd.DataFrame(table | {"y": arrays["y"].ravel()}).to_csv(tmp_path / "runs.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        result = surrogate.evaluate(tmp_path / "runs.csv")
    assert result["samples"] == 3 and result["relative_l2"] < 1e-4


def test_one_history_of_one_point_keeps_its_axes():
    arrays = driven_systems.lagging(1, 120)
    arrays["y"] = arrays["y"][..., None]
    surrogate = driven_systems.fit(arrays, roles={"inputs": "u:sample,t", "outputs": "y:sample,t,x"})
    predicted = surrogate.predict({"u": arrays["u"], "y": arrays["y"][:, :5]}).y
    np.testing.assert_allclose(predicted, arrays["y"], atol=1e-4)

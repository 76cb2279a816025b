import numpy as np
import pandas as pd
import problems
import pytest
import xarray as xr

import multiop

pytestmark = pytest.mark.filterwarnings("ignore:.*poorly determined")


@pytest.fixture(scope="module")
def surrogate():
    return problems.fit(problems.heat(400), "kernel")


def without(arrays, *names):
    return {name: values for name, values in arrays.items() if name not in names}


@pytest.mark.slow
def test_clean_outputs_give_the_parameter_and_show_which_has_no_effect(surrogate):
    true = problems.heat_arrays(20, seed=1)
    with pytest.warns(multiop.MultiopWarning, match="'idle' is poorly determined in 20 of 20"):
        found = multiop.calibrate(surrogate, without(true, "nu", "idle"))
    np.testing.assert_allclose(found.nu, true["nu"], rtol=2e-3)
    assert found.misfit.max() < 1e-3 and not found.nu_poorly_determined.any()
    assert found.idle_std.median() == pytest.approx(12**-0.5, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "seed"), [(100, 4), (300, 0)])
def test_the_surrogates_own_error_does_not_pass_for_a_parameters_effect(count, seed):
    true = problems.heat_arrays(20, seed=1)
    found = multiop.calibrate(problems.fit(problems.heat(count, seed), "kernel"), without(true, "nu", "idle"))
    assert found.idle_poorly_determined.all() and (abs(found.idle - true["idle"]) < 3 * found.idle_std).all()


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.parametrize(("kept", "noise"), [(1.0, None), (0.3, None), (0.1, 0.02)])
def test_the_uncertainty_matches_the_scatter_of_noisy_and_sparse_outputs(surrogate, kept, noise):
    true, random = problems.heat_arrays(150, seed=1), np.random.default_rng(0)
    y = np.where(random.random(true["y"].shape) < kept, true["y"], np.nan)
    y[:, -1, 0] = true["y"][:, -1, 0]
    found = multiop.calibrate(surrogate, without(true, "nu") | {"y": y + random.normal(0, 0.02, y.shape)}, noise=noise)
    assert "idle" not in found and np.std((found.nu - true["nu"]) / found.nu_std) == pytest.approx(1, abs=0.25)


def test_observations_may_lie_at_other_points(surrogate):
    true = problems.heat_arrays(3, seed=1)
    observed = problems.heat_arrays(3, seed=1, times=np.array([0.25, 0.33]))
    np.testing.assert_allclose(multiop.calibrate(surrogate, observed, recover="nu").nu, true["nu"], rtol=0.01)


def test_one_sample_on_the_grid_or_at_scattered_probes(surrogate):
    true = problems.heat_arrays(2, seed=1)
    times, places = np.array([0, 3, 3, 1, 2]), np.array([5, 0, 9, 15, 2])
    one = {"u": true["u"][1], "idle": 1.5}
    probes = {"t": true["t"][times], "x": true["x"][places], "y": true["y"][1, times, places]}
    named = {name: xr.DataArray(values, dims="probe") for name, values in probes.items()}
    both = probes | {"u": true["u"], "idle": 1.5, "y": true["y"][:, times, places]}
    for observed in (one | {"y": true["y"][1]}, one | probes, one | named, both):
        assert multiop.calibrate(surrogate, observed).nu[-1] == pytest.approx(true["nu"][1], rel=0.01)


def test_a_function_and_a_label():
    random, x = np.random.default_rng(0), np.arange(20) / 20
    medium, kinds = 5 + problems.waves(x, random.normal(size=(90, 6))), np.array(["up", "down", "off"] * 30)
    y = np.roll(medium, 3, axis=1) + np.array([1, -1, 0] * 30)[:, None] * x
    data = multiop.OperatorData(
        {"k": medium, "kind": kinds, "y": y, "x": x}, params=["k:sample,x", "kind"], outputs="y:sample,x"
    )
    found = multiop.calibrate(problems.fit(data[:80], "ridge"), {"y": y[80:]})
    np.testing.assert_allclose(found.k, medium[80:], atol=1e-3)
    assert found.kind.values.tolist() == kinds[80:].tolist() and not found.kind_poorly_determined.any()


@pytest.mark.slow
def test_samples_with_their_own_points():
    true = problems.ragged_arrays(5, seed=1)
    found = multiop.calibrate(problems.fit(problems.ragged(), "point-kernel"), without(true, "a"))
    np.testing.assert_allclose(found.a, true["a"], rtol=1e-3)


def test_the_command_takes_a_table_of_probes(run, tmp_path):
    x, t, rates = np.linspace(0, 1, 12), np.linspace(0, 1, 8), np.linspace(1, 2, 20)
    grid = xr.Dataset(coords={"rate": rates, "t": t, "x": x})
    np.exp(-grid.rate * grid.t + grid.x).to_dataframe("T").to_csv(tmp_path / "runs.csv")
    run(
        "train",
        "runs.csv",
        "--param",
        "rate",
        "--coord",
        "t",
        "--coord",
        "x",
        "--output",
        "T",
        "--model",
        "kernel",
        "-o",
        "m.safetensors",
    )
    probes = pd.DataFrame({"t": [0.2, 0.55, 0.9, 0.3], "x": [0.1, 0.83, 0.5, 0.5]})
    probes.assign(T=np.exp(-1.37 * probes.t + probes.x)).to_csv(tmp_path / "probes.csv", index=False)
    assert "1.37" in run("calibrate", "m.safetensors", "probes.csv", "-o", "found.csv").out
    assert pd.read_csv(tmp_path / "found.csv").rate.tolist() == pytest.approx([1.37], rel=1e-3)
    assert "--recover rate" in run("calibrate", "m.safetensors", "runs.csv", "-o", "found.csv", status=2).err


def test_a_misfit_that_the_noise_cannot_explain_widens_the_deviation(surrogate):
    observed = without(problems.heat_arrays(3, seed=1), "nu")
    clean = multiop.calibrate(surrogate, observed, noise=1e-4)
    with pytest.warns(multiop.MultiopWarning, match="no parameters explain them"):
        found = multiop.calibrate(surrogate, observed | {"y": observed["y"] + 0.3}, noise=1e-4)
    assert (found.nu_std > 10 * clean.nu_std).all()


def test_one_observation_cannot_tell_its_own_noise(surrogate):
    true = problems.heat_arrays(2, seed=1)
    y = np.full_like(true["y"], np.nan)
    y[:, -1, 3] = true["y"][:, -1, 3]
    with pytest.warns(multiop.MultiopWarning, match="too few observations to estimate the noise"):
        multiop.calibrate(surrogate, without(true, "nu") | {"y": y})

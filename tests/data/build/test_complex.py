"""Complex inputs, parameters and outputs."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
import xarray as xr

import multiop

X = np.linspace(0, 1, 16)


def response(c, x=X):
    return (1 + 2j) * np.asarray(c)[:, None] * (1 + 1j * x) + 1


def arrays(count, seed=0):
    c = np.random.default_rng(seed).uniform(1, 2, (count, 2)) @ [1, 1j]
    return {"c": c, "p": response(c), "x": X}


@pytest.fixture(scope="module")
def data():
    return multiop.OperatorData(arrays(60), params="c", outputs="p:sample,x")


@pytest.fixture(scope="module")
def surrogate(data):
    return multiop.fit(data, model="ridge", steps=1, progress=False)


NEW = {"c": np.array([1.2 + 1.7j, 1.6 + 1.3j])}
EXPECTED = response(NEW["c"])


def test_the_parts_are_the_channels_of_one_vector(data):
    assert data.dataset.p.dims == ("sample", "x", "complex_part")
    assert np.array_equal(data.dataset.p.sel(complex_part="imag"), arrays(60)["p"].imag)
    assert set(data._description.vectors) == {("c",), ("p",)}


def test_predictions_are_complex(surrogate):
    prediction = surrogate.predict(NEW, interval=0.5)
    assert prediction.p.dims == ("sample", "x") and np.allclose(prediction.p, EXPECTED, atol=1e-3)
    width = (prediction.p_upper - prediction.p_lower).values
    assert (width.real >= 0).all() and (width.imag >= 0).all()
    assert np.allclose(surrogate.predict(NEW, at={"x": [0.33]}).p, response(NEW["c"], 0.33), atol=1e-3)
    assert np.allclose(surrogate.predict({"c": 1.5 + 1.5j}).p, response([1.5 + 1.5j]), atol=1e-3)


@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_real_numbers_are_complex_too_but_not_the_reverse(surrogate):
    assert np.allclose(surrogate.predict({"c": [1.5, 1.2]}).p, response([1.5, 1.2]), atol=1e-2)
    real = multiop.OperatorData({"k": X, "y": 1 + X}, params="k", outputs="y")
    with pytest.raises(multiop.MultiopError, match="'k' is complex, but the model was trained on real"):
        multiop.fit(real, model="ridge", steps=1, progress=False).predict({"k": [1j]})


def test_the_error_is_that_of_the_complex_values(surrogate):
    truth = NEW | {"p": EXPECTED * (1 + 0.1j)}
    for given in (truth, multiop.OperatorData(truth, params="c", outputs="p:sample,x")):
        assert surrogate.evaluate(given)["relative_l2"] == pytest.approx(0.1 / abs(1 + 0.1j), abs=1e-3)


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".mat"])
def test_saved_data_is_still_complex(data, surrogate, tmp_path, suffix):
    data.save(tmp_path / f"data{suffix}")
    again = multiop.read(tmp_path / f"data{suffix}")
    xr.testing.assert_equal(again.dataset, data.dataset)
    assert np.allclose(surrogate.predict(tmp_path / f"data{suffix}").p, arrays(60)["p"], atol=1e-3)
    assert np.allclose(multiop.fit(again, model="ridge", steps=1, progress=False).predict(NEW).p, EXPECTED, atol=1e-3)


def test_a_complex_input_from_several_files(run):
    for seed in (0, 1):
        u = np.random.default_rng(seed).normal(size=(8, 40, 2)) @ [1, 1j]
        scipy.io.savemat(f"{seed}.mat", {"u": u, "y": 1j * u.cumsum(axis=0)})
    roles = ["--input", "u:x,sample", "--output", "y:x,sample"]
    run("train", "0.mat", "1.mat", *roles, "--model", "ridge", "--steps", 1, "--holdout", 0.2, "-o", "m.safetensors")
    assert run("evaluate", "m.safetensors", "0.mat", "1.mat", "--json").json["relative_l2"] < 1e-3
    run("predict", "m.safetensors", "1.mat", "-o", "p.mat")
    assert np.allclose(scipy.io.loadmat("p.mat")["y"], 1j * u.cumsum(axis=0).T, atol=1e-2)


def test_a_long_table_masks_both_parts_of_a_missing_row():
    rows = {"k": np.arange(6.0).repeat(16), "x": np.tile(X, 6), "p": np.arange(96) * (1 + 2j)}
    dataset = multiop.OperatorData({n: v[:-1] for n, v in rows.items()}, params="k", coords="x", outputs="p").dataset
    assert np.isnan(dataset.p[-1, -1]).all() and dataset.p[-1, -2].values.tolist() == [94, 188]


@pytest.mark.slow
def test_the_commands(surrogate, run):
    surrogate.save("m.safetensors")
    np.savez("test.npz", **arrays(9, seed=1))
    assert "--param c --output p" in run("inspect", "test.npz", "--json").json["command"]
    for suffix in (".nc", ".npz", ".csv"):
        run("predict", "m.safetensors", "--set", "c=1.2+1.7j,1.6+1.3i", "-o", f"p{suffix}")
    assert np.allclose(np.load("p.npz")["p"], EXPECTED, atol=1e-3)
    with xr.open_dataset("p.nc", engine="h5netcdf") as written:
        assert np.allclose(written.p, EXPECTED, atol=1e-3)
    assert np.allclose([complex(cell) for cell in pd.read_csv("p.csv").p], EXPECTED.ravel(), atol=1e-3)
    assert run("evaluate", "m.safetensors", "p.nc", "--json").json["relative_l2"] < 1e-5
    run("report", "m.safetensors", "test.npz", "-o", "report.html")


def test_a_plot_shows_both_parts(surrogate):
    titles = [axis.get_title() for axis in multiop.plot(surrogate, arrays(9, seed=1)).get_axes()]
    assert {"p, complex_part = real", "p, complex_part = imag"} <= set(titles)


def test_calibration_gives_both_parts(surrogate):
    for observed, expected in (({"p": EXPECTED}, NEW["c"]), ({"p": EXPECTED[0, ::3], "x": X[::3]}, NEW["c"][:1])):
        assert np.allclose(multiop.calibrate(surrogate, observed).c.values @ [1, 1j], expected, atol=1e-2)


def test_the_module_has_the_parts_on_its_last_axis(surrogate):
    answer = surrogate.to_torch()({"c": torch.view_as_real(torch.from_numpy(NEW["c"]))})["p"]
    assert np.allclose(torch.view_as_complex(answer).numpy(), EXPECTED, atol=1e-3)

"""New data that differs from the training data gives the right answer, a warning or a refusal."""

from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
import recipe_files
import xarray as xr

import multiop


def square(seed, dims=("run", "lat", "lon"), units="m"):
    u = np.random.default_rng(seed).normal(size=(50, 6, 6))
    return xr.Dataset({"u": (dims, u, {"units": units}), "y": (dims, u.cumsum(axis=1))})


@pytest.fixture(scope="module")
def on_square():
    return problems.fit(multiop.OperatorData(square(0), inputs="u", outputs="y"), "ridge")


@pytest.mark.parametrize("dims", [("run", "latitude", "lon"), ("case", "lat", "lon"), ("run", "lat", "east")])
def test_axes_that_kept_their_names_match_by_name(on_square, dims):
    test = square(1, dims).isel({dims[0]: slice(6)})
    assert on_square.evaluate(test.transpose(*dims[::-1]))["relative_l2"] < 1e-8


def test_other_units_are_flagged(on_square):
    with pytest.warns(multiop.MultiopWarning, match="in 'mm' in the data, but in 'm' in the training data"):
        on_square.evaluate(square(1, units="mm"))


@pytest.fixture(scope="module")
def advection():
    return problems.fit(problems.advection(), "pod-mno", 2)


def test_outputs_beyond_the_training_times_are_flagged(advection):
    later = problems.advection_arrays(3, seed=1, times=3 * problems.TIMES)
    with pytest.warns(multiop.MultiopWarning, match="outside the training range"):
        advection.evaluate(later)
    with pytest.warns(multiop.MultiopWarning, match="use at="):
        advection.predict(later)


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
def test_overflow_is_flagged(advection):
    with pytest.warns(multiop.MultiopWarning, match="overflowed"):
        advection.predict(problems.advection_arrays(3) | {"c": 1e90})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a | {"y": a["y"][:, :7]}, "missing or extra"),
        (lambda a: {n: v.T for n, v in a.items()}, "transposed"),
    ],
)
def test_a_shorter_run_or_a_transposed_file_is_not_taken_for_another_resolution(change, message):
    surrogate = problems.fit(multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y"))
    with pytest.raises(multiop.MultiopError, match=message):
        surrogate.evaluate(change(problems.linear_arrays(seed=1)))


@pytest.mark.slow
def test_a_neural_trunk_flags_points_outside_its_mesh():
    with pytest.warns(multiop.MultiopWarning, match="outside the range"):
        problems.fit(problems.ragged(), "point-ridge").predict({"a": 1.5}, at={"x": [50]})


@pytest.mark.parametrize(("model", "law"), [("kernel", np.sin), ("ridge", np.positive)])
def test_gaps_in_the_outputs_are_not_learned_as_data(model, law):
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 2, 100)
        return {"a": a, "y": law(a[:, None] * np.linspace(0, 2, 21))}

    training = arrays(0)
    training["y"][np.random.default_rng(0).random((100, 21)) < 0.2] = np.nan
    surrogate = problems.fit(multiop.OperatorData(training, params="a", outputs="y"), model)
    assert surrogate.evaluate(arrays(1))["relative_l2"] < 1e-4


def test_points_masked_throughout_training_are_reported_as_unscored():
    arrays = problems.linear_arrays()
    arrays["y"][:, 2] = np.nan
    surrogate = problems.fit(multiop.OperatorData(arrays, inputs="u", outputs="y"))
    with pytest.warns(multiop.MultiopWarning, match="40 values are not scored"):
        surrogate.evaluate(problems.linear_arrays(seed=1))


def test_holdout_tells_replicates_apart_in_evaluate_and_plot():
    arrays = {"a": np.arange(40) % 4, "y": np.random.default_rng(0).normal(size=(40, 9))}
    surrogate = problems.fit(multiop.OperatorData(arrays, params="a", outputs="y"), "ridge", holdout=0.2)
    result = surrogate.evaluate(arrays)
    assert (result["samples"], result["trained_on"]) == (8, 0)
    title = multiop.plot(surrogate, arrays, sample="worst").get_suptitle()
    assert title.startswith(f"Sample {result['worst_sample']} (the worst of 8 held out)")


def trained_by(run, description):
    Path("task.toml").write_text(description)
    run("train", "task.toml", "--model", "ridge", "-o", "m.safetensors")
    return multiop.load("m.safetensors")


def test_a_model_of_slices_predicts_from_first_times_alone(run):
    u = recipe_files.heat(np.random.default_rng(0), 20)
    np.savez("all.npz", u=u)
    np.savez("first.npz", u=u[:3, :1])
    surrogate = trained_by(run, 'files = "all.npz"\ninputs.a.from = "u[:, 0]"\noutputs.b.from = "u[:, 1:]"')
    assert np.allclose(surrogate.predict("first.npz").b, u[:3, 1:])


def test_a_model_of_pairs_forecasts_from_every_time(run):
    dataset = xr.Dataset({"u": (("time", "x"), np.arange(12.0)[:, None] + np.ones(7))}, {"time": np.arange(12) / 2})
    dataset.to_netcdf("all.nc")
    dataset.isel(time=[11]).to_netcdf("last.nc")
    surrogate = trained_by(run, 'files = "all.nc"\npairs = "time"\ninputs.a.from = "u"\noutputs.b.from = "u"')
    forecast = surrogate.predict("last.nc")
    assert np.allclose(forecast.b, 13) and forecast.time.values.tolist() == [5.5]


def test_bare_arrays_of_another_split_are_recognised(run):
    for split, seed in (("train", 0), ("test", 1)):
        for name, values in problems.linear_arrays(seed=seed).items():
            np.save(f"{name}_{split}", values)
    run("train", "u_train.npy", "y_train.npy", "--input", "u_train", "--output", "y_train", "-o", "m.safetensors")
    assert run("evaluate", "m.safetensors", "y_test.npy", "u_test.npy", "--json").json["relative_l2"] < 1e-8
    run("predict", "m.safetensors", "u_test.npy", "y_test.npy", "-o", "p.npz")
    assert np.allclose(np.load("p.npz")["y_train"], np.load("y_test.npy"))


def test_labels_that_look_like_numbers_and_ids_survive(run):
    grades = ["316L", "304", "410"]
    rows = [f"{30 - i},{grades[i % 3]},{x},{1 + i % 3 + x}" for i in range(30) for x in range(3)]
    Path("all.csv").write_text("\n".join(["id,grade,x,y", *rows]))
    Path("one.csv").write_text("id,grade,x\n7,410,0\n7,410,1\n7,410,2\n5,304,0\n5,304,1\n5,304,2\n")
    roles = ["--param", "grade", "--coord", "x", "--output", "y", "--sample-id", "id", "-o", "m.safetensors"]
    assert "--label" in run("train", "all.csv", *roles, status=2).err
    run("train", "all.csv", *roles, "--label", "grade")
    run("predict", "m.safetensors", "one.csv", "-o", "p.csv")
    table = pd.read_csv("p.csv")
    assert table.id.tolist() == [7, 7, 7, 5, 5, 5] and np.allclose(table.y, [3, 4, 5, 2, 3, 4])

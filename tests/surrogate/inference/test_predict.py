import numpy as np
import problems
import pytest
import xarray as xr

import multiop


def field(t, x, a):
    return a[0] * np.sin(2 * np.pi * x) + a[1] * t**2 + 3


T, X, A = np.linspace(0.1, 1, 10), np.arange(32) / 32, np.array([[0.3, -0.7]])


@pytest.fixture(scope="module")
def exact():
    """Linear in its parameters, so that any error is the interpolation's."""
    a = np.random.default_rng(0).normal(size=(20, 2))
    arrays = {"a": a, "y": np.array([field(T[:, None], X, row) for row in a]), "t": T, "x": X}
    return problems.fit(multiop.OperatorData(arrays, params="a", outputs="y:sample,t,x", periodic="x"))


def test_predictions_are_labelled_and_in_physical_units(exact):
    y = exact.predict({"a": A}).y
    assert y.dims == ("sample", "t", "x") and np.allclose(y.t, T) and np.allclose(y[0], field(T[:, None], X, A[0]))


def test_one_sample_needs_no_sample_axis(exact):
    assert exact.predict({"a": A[0]}).equals(exact.predict({"a": A}))


def test_another_grid_wraps_round_the_period(exact):
    x = np.linspace(-1, 2, 41)
    assert np.allclose(exact.predict({"a": A}, at={"x": x}).y[0], field(T[:, None], x, A[0]), atol=1e-6)


def test_scattered_points_in_either_spelling(exact):
    points = np.random.default_rng(0).uniform(0.01, 1, (25, 2))
    named = {"t": xr.DataArray(points[:, 0], dims="probe"), "x": xr.DataArray(points[:, 1], dims="probe")}
    for at in (points, named):
        assert np.allclose(exact.predict({"a": A}, at=at).y[0], field(*points.T, A[0]), atol=1e-6)


def test_points_outside_the_domain_are_flagged(exact):
    with pytest.warns(multiop.MultiopWarning, match="'t', such as 5, lie outside"):
        exact.predict({"a": A}, at={"t": [0.5, 5]})


def test_other_points_of_a_mesh():
    surrogate = problems.fit(multiop.OperatorData(problems.mesh_arrays(), **problems.MESH))
    points = np.random.default_rng(3).random((9, 2))
    for at in (points, {"X": points}):
        assert np.allclose(surrogate.predict({"slopes": A}, at=at).p[0], 1 + points @ A[0], atol=1e-6)
    assert surrogate.evaluate({"slopes": A, "X": points, "p": 1 + A @ points.T})["relative_l2"] < 1e-6


def test_a_neural_trunk_gives_the_same_on_the_grid_as_at_its_points():
    surrogate, arrays = problems.fit(problems.advection(), "mno", 5), problems.advection_arrays(3, seed=1)
    at = {"x": arrays["x"][::2] + 1, "t": arrays["t"][1:]}
    assert np.allclose(surrogate.predict(arrays, at=at).y, surrogate.predict(arrays).y[:, 1:, ::2], atol=1e-5)


@pytest.fixture(scope="module")
def advection():
    return problems.fit(problems.advection(200), "kernel")


def test_inputs_at_another_resolution_are_resampled_and_answered_there(advection):
    with pytest.warns(multiop.MultiopWarning, match="interpolated"):
        fine = advection.evaluate(problems.advection_arrays(20, seed=1, points=40))
    assert fine["relative_l2"] < advection.evaluate(problems.advection_arrays(20, seed=1))["relative_l2"] + 3e-3


def test_named_axes_may_come_in_any_order(advection):
    dataset = problems.advection(5, seed=1).dataset
    assert advection.evaluate(dataset.transpose("x", "t", "sample", ...).rename(sample="run")) == advection.evaluate(
        dataset
    )


def test_evaluate_is_the_plain_formula(advection):
    arrays = problems.advection_arrays(12, seed=1)
    arrays["c"] = arrays["c"][np.arange(12) // 4]
    difference = (advection.predict(arrays).y.values - arrays["y"]).reshape(12, -1)
    errors = np.linalg.norm(difference, axis=1) / (np.linalg.norm(arrays["y"].reshape(12, -1), axis=1) + 1e-5)
    result = advection.evaluate(arrays)
    assert [result[key] for key in ("relative_l2", "median", "worst")] == pytest.approx(
        [errors.mean(), np.median(errors), errors.max()]
    )
    assert result["worst_sample"] == errors.argmax()
    assert [operator["relative_l2"] for operator in result["operators"]] == pytest.approx(
        errors.reshape(3, 4).mean(axis=1)
    )
    assert result["outputs"]["y"]["rmse"] == pytest.approx(np.sqrt(np.mean(difference**2)))


def test_scoring_training_samples_warns(advection):
    with pytest.warns(multiop.MultiopWarning, match="trained on 10 of these 10"):
        advection.evaluate(problems.advection(200)[:10])


@pytest.mark.parametrize(
    ("changes", "at", "message"),
    [
        ({"c": None}, None, "needs the param 'c'"),
        ({"c": np.ones((3, 2))}, None, "trained on"),
        ({"u": np.ones((3, 20)), "x": None}, None, "include its coordinate 'x'"),
        ({"x": np.arange(16.0)}, None, "same units"),
        ({"c": np.array(["slow"] * 3)}, None, "must hold numbers"),
        ({}, {"z": [0.5]}, "coordinates 't', 'x'"),
        ({}, np.ones((4, 3)), "each row needs 2"),
        ({}, {"x": [np.nan]}, "missing or infinite"),
    ],
)
def test_refusals(advection, changes, at, message):
    arrays = {name: v for name, v in (problems.advection_arrays(3) | changes).items() if v is not None}
    with pytest.raises(multiop.MultiopError, match=message):
        advection.predict(arrays, at=at)

"""No unit and no zero, of any variable or channel, changes the model or its error on the variation."""

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.surrogate.surrogate import fitted_model

TIMES, POINTS = np.linspace(0, 0.3, 4), np.arange(12) / 12
ON_A_GRID = ["auto", "ridge", "kernel", "pod-mno", "local-mno", "grid-mno", "spectral-mno", "stepping-mno"]
AT_OWN_POINTS = ["auto", "point-ridge", "point-kernel", "point-mno", "mno"]


def on_a_grid(count, seed):
    """Two fields, as channels of one state, are carried along at speeds of their own."""
    random = np.random.default_rng(seed)
    coefficients, speeds = random.normal(size=(2, count, 6)) / [1, 2, 4, 1, 2, 4], random.uniform(0.4, 0.6, (count, 2))
    y = [
        [[problems.waves(POINTS - speed * t, row[None])[0] for t in TIMES] for row, speed in zip(own, of, strict=True)]
        for own, of in zip(coefficients, speeds.T, strict=True)
    ]
    y = np.moveaxis(y, 0, -1)
    return {"u": y[:, 0], "c": speeds, "y": y, "x": POINTS, "t": TIMES}


def at_own_points(count, seed):
    arrays = problems.ragged_arrays(count, seed)
    a, x = arrays["a"], arrays["x"][:, :7]
    return {
        "a": a,
        "x": x,
        "y": np.stack([arrays["y"][:, :7], a[:, None] * x**2], axis=-1),
        "z": np.stack([x, np.cos(a[:, None] + x)], -1),
    }


GRID = {"inputs": "u:sample,x,f", "params": "c", "outputs": "y:sample,t,x,f", "periodic": "x"}
OWN = {"params": "a", "outputs": ["y:sample,point,f", "z:sample,point,f"], "coords": "x:sample,point"}


def random_units(arrays, seed):
    """A factor and an offset for every variable, and for each of two channels. No parameter comes to span decades."""
    random, units = np.random.default_rng(seed), {}
    for name, values in arrays.items():
        shape = (2,) if values.shape[-1] == 2 else ()
        factor = 10 ** random.uniform(-5, 5, shape)
        units[name] = factor, factor * random.choice([-1, 1], shape) * 10 ** random.uniform(1, 5, shape)
    return units


def converted(arrays, units):
    return {name: values * units[name][0] + units[name][1] for name, values in arrays.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "roles", "model", "seed"),
    [(on_a_grid, GRID, model, seed) for seed, model in enumerate(ON_A_GRID)]
    + [(at_own_points, OWN, model, seed) for seed, model in enumerate(AT_OWN_POINTS)],
)
def test_units_and_zeros_change_neither_the_model_nor_its_error(make, roles, model, seed):
    training, test = make(30, 0), make(20, 1)
    units = random_units(training, seed)
    # SOAP turns a difference in the last digit into one as large as another seed makes.
    recipe = {} if model.endswith(("ridge", "kernel")) else {"optimizer": "adamw"}
    plain, other = (
        problems.fit(multiop.OperatorData(arrays, **roles), model, 40, **recipe)
        for arrays in (training, converted(training, units))
    )
    assert other.describe()["model"] == plain.describe()["model"]

    expected, found = plain.evaluate(test), other.evaluate(converted(test, units))
    reported = [surrogate.describe()["training"]["variation_error"] for surrogate in (plain, other)]
    assert reported[1] == pytest.approx(reported[0], rel=0.02, abs=1e-6)
    for name, of in expected["outputs"].items():
        assert found["outputs"][name]["variation_by_channel"] == pytest.approx(
            of["variation_by_channel"], rel=0.02, abs=1e-6
        )
    assert expected["variation_error"] < expected["variation_training_mean"]


def two_outputs(count, seed):
    a = np.random.default_rng(seed).uniform(1, 3, (count, 2))
    return {"a": a, "p": 101325 + a[:, :1] * POINTS, "v": 1e-3 * np.sin(3 * a[:, 1:] * POINTS), "x": POINTS}


TWO = {"params": "a", "outputs": ["p:sample,x", "v:sample,x"]}


def test_the_error_on_the_variation_follows_its_formula():
    training, test = two_outputs(50, 0), two_outputs(20, 1)
    surrogate = problems.fit(multiop.OperatorData(training, **TWO), "ridge")
    result, predicted, expected = surrogate.evaluate(test), surrogate.predict(test), {}
    for name in "pv":
        errors = np.sqrt(np.square(predicted[name].values - test[name]).mean(axis=1))
        expected[name] = errors.mean() / np.sqrt(training[name].var(axis=0).mean())
        # The variation is that of the four fifths that were not validation samples.
        assert result["outputs"][name]["variation_error"] == pytest.approx(expected[name], rel=0.1, abs=1e-8)
    assert result["variation_error"] == pytest.approx(np.mean(list(expected.values())), rel=0.1)
    assert result["relative_l2"] < 1e-8 < 0.1 < result["variation_error"]


def test_the_error_on_the_variation_leads_where_the_relative_error_flatters(run):
    np.savez("d.npz", **two_outputs(50, 0))
    flags = "--param", "a", "--output", "p", "--output", "v", "--model", "ridge", "--holdout", 0.2
    for printed in (
        run("train", "d.npz", *flags, "-o", "m.safetensors").out,
        run("evaluate", "m.safetensors", "d.npz").out,
    ):
        assert printed.index("of the variation") < printed.index("relative L2")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["pod-mno", "mno"])
def test_every_way_of_predicting_keeps_the_digits_of_a_small_variation(model, tmp_path):
    def arrays(count, seed):
        made = two_outputs(count, seed)
        return {"a": made["a"], "y": np.stack([made["p"] + 1e9, made["v"]], axis=-1), "x": POINTS}

    data, test = multiop.OperatorData(arrays(80, 0), params="a", outputs="y:sample,x,f"), arrays(5, 1)
    problems.fit(data, model, 150).save(tmp_path / "model")
    surrogate = multiop.load(tmp_path / "model")
    predicted = surrogate.predict(test).y.values
    assert (np.abs(predicted - test["y"]).mean(axis=(0, 1)) < [0.05, 1e-4]).all()
    module, some = surrogate.to_torch(), POINTS[3:6]
    for found in (
        module({"a": test["a"]})["y"][:, 3:6],
        module({"a": test["a"]}, at=torch.tensor(some))["y"],
        surrogate.predict({"a": test["a"]}, at={"x": some}).y.values,
    ):
        assert (np.abs(np.asarray(found) - predicted[:, 3:6]).max(axis=(0, 1)) < [1e-4, 1e-7]).all()


@pytest.mark.slow
def test_a_single_number_is_learned_beside_a_large_field():
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 3, (150, 2))
        return {"a": a, "field": np.sin(a[:, :1] * np.linspace(0, 3, 3000)), "drag": np.cos(3 * a[:, 1])}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), params="a", outputs=["field", "drag"]), "pod-mno", 200)
    assert all(of["variation_error"] < 0.05 for of in surrogate.evaluate(arrays(1))["outputs"].values())


@pytest.mark.parametrize("model", ["ridge", "kernel"])
def test_a_noisy_output_does_not_blur_a_clean_one(model):
    def arrays(seed):
        made = problems.linear_arrays(60, seed)
        return made | {"noise": np.random.default_rng(seed + 9).normal(size=60)}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), inputs="u", outputs=["y", "noise"]), model)
    assert surrogate.evaluate(arrays(1))["outputs"]["y"]["variation_error"] < 1e-3


def velocity(seed, third):
    random = np.random.default_rng(seed)
    a = random.uniform(1, 3, (60, 1))
    return {
        "a": a,
        "U": np.stack([np.sin(a * POINTS), a * POINTS**2, third * random.normal(size=(60, 12))], -1),
        "x": POINTS,
    }


@pytest.mark.parametrize(("third", "vectors"), [(1e-6, "U"), (1e-17, ()), (0, ())])
def test_a_component_that_is_noise_about_zero_is_not_blown_up(third, vectors):
    data = multiop.OperatorData(velocity(0, third), params="a", outputs="U:sample,x,c", vectors=vectors)
    assert problems.fit(data, "kernel").evaluate(velocity(1, third))["variation_error"] < 1e-3


def test_separate_variables_of_one_vector_share_a_scale(tmp_path):
    components = dict(zip(["Ux", "Uy", "Uz"], np.moveaxis(velocity(0, 1e-6)["U"], -1, 0), strict=True))
    data = multiop.OperatorData(
        components | {"a": velocity(0, 0)["a"]}, params="a", outputs=list(components), vectors="Ux,Uy,Uz"
    )
    data.save(tmp_path / "d.nc")
    scaling = fitted_model(problems.fit(multiop.read(tmp_path / "d.nc"), "ridge")).scaling
    assert len({float(scaling.of[name].scale) for name in components}) == 1


def test_eight_unnamed_channels_in_mixed_units_are_each_learned():
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 2, (100, 1))
        return {
            "a": a,
            "y": np.sin(a[..., None] * POINTS[:, None] + np.arange(8)) * [1, 1, 1e6, 1, 1, 1, 1e-4, 1],
            "x": POINTS,
        }

    surrogate = problems.fit(multiop.OperatorData(arrays(0), params="a", outputs="y:sample,x,f"), "pod-mno", 100)
    by_channel = surrogate.evaluate(arrays(1))["outputs"]["y"]["variation_by_channel"]
    assert len(by_channel) == 8 and max(by_channel) < 0.05


def test_a_constant_channel_is_predicted_exactly():
    arrays = velocity(0, 0)
    arrays["U"][..., 2] = 293.15
    predicted = problems.fit(multiop.OperatorData(arrays, params="a", outputs="U:sample,x,c"), "pod-mno", 5).predict(
        arrays
    )
    np.testing.assert_allclose(predicted.U[..., 2], 293.15, rtol=1e-7)


def test_a_small_input_channel_outside_its_range_draws_a_warning():
    arrays = on_a_grid(60, 0)
    arrays["u"] = arrays["u"] * [1e5, 1e-3]
    surrogate = problems.fit(multiop.OperatorData(arrays, **GRID), "ridge")
    with pytest.warns(multiop.MultiopWarning, match="Channel 1 of 'u' lies outside"):
        surrogate.predict({"u": arrays["u"][:1] * [1, 50], "c": arrays["c"][:1]})


def test_calibration_uses_a_small_channel():
    def arrays(count, seed):
        made = two_outputs(count, seed)
        return {"a": made["a"], "y": np.stack([1e5 * made["p"], made["v"]], axis=-1), "x": POINTS}

    surrogate = problems.fit(multiop.OperatorData(arrays(150, 0), params="a", outputs="y:sample,x,f"), "kernel")
    observed = arrays(4, 1)
    noise = np.random.default_rng(2).normal(size=observed["y"].shape) * [100, 1e-6]
    found = multiop.calibrate(surrogate, {"y": observed["y"] + noise, "x": POINTS})
    np.testing.assert_allclose(found.a, observed["a"], atol=0.02)


def test_a_plot_ranks_and_heads_by_the_variation_where_the_relative_error_flatters():
    surrogate, test = problems.fit(multiop.OperatorData(two_outputs(50, 0), **TWO), "ridge"), two_outputs(20, 1)
    heading = multiop.plot(surrogate, test, sample="worst").get_suptitle()
    assert heading.startswith(f"Sample {surrogate.evaluate(test)['variation_worst_sample']} ")
    assert heading.index("variation") < heading.index("L2")


@pytest.mark.parametrize("units", [np.append(1e7, np.ones(15)), 10 ** np.random.default_rng(0).uniform(-4, 4, 20)])
def test_a_long_list_of_numbers_in_mixed_units_is_a_list_of_channels(units):
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 2, (60, 1))
        return {"a": a, "y": np.sin(3 * a + np.arange(len(units))) * units}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), params="a", outputs="y"), "kernel")
    assert (np.abs(surrogate.predict(arrays(1)).y.values - arrays(1)["y"]).mean(axis=0) < 1e-3 * units).all()
    assert len(surrogate.evaluate(arrays(1))["outputs"]["y"]["variation_by_channel"]) == len(units)


def test_the_tail_of_a_plume_is_no_list_of_channels():
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 2, (40, 1))
        return {"a": a, "y": np.exp(-((np.arange(32) / a / 3) ** 2))}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), params="a", outputs="y"), "kernel")
    assert len(surrogate.evaluate(arrays(1))["outputs"]["y"]["variation_by_channel"]) == 1


def test_a_tiny_input_channel_of_unrelated_values_is_not_taken_for_noise():
    def arrays(seed):
        u = np.random.default_rng(seed).normal(size=(60, 2, 16))
        return {"u": u * [[1], [1e-11]], "y": u[:, 0] + u[:, 1].cumsum(axis=1)}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), inputs="u:sample,c,x", outputs="y:sample,x"), "ridge")
    assert surrogate.evaluate(arrays(1))["variation_error"] < 1e-6


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
def test_a_channel_that_varies_only_in_the_test_data_is_scored():
    def arrays(a):
        return {"a": a, "y": np.column_stack([a, np.maximum(a - 1, 0)])}

    surrogate = problems.fit(multiop.OperatorData(arrays(np.linspace(0, 1, 20)), params="a", outputs="y"), "ridge")
    assert surrogate.evaluate(arrays(np.linspace(0.01, 2, 20)))["outputs"]["y"]["variation_error"] > 0.5

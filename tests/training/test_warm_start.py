import numpy as np
import problems
import pytest

import multiop


@pytest.mark.slow
def test_it_goes_on_from_the_surrogate_and_leaves_it_alone():
    first, test = problems.fit(problems.advection(), "pod-mno", 100), problems.advection(20, seed=2)
    before, arrays = first.predict(test).y, problems.advection_arrays(40, seed=1)
    arrays["c"][0] = 0.65
    more = multiop.OperatorData(arrays, **problems.ADVECTION)
    tuned, fresh = problems.fit(more, steps=10, init=first), problems.fit(more, "pod-mno", 10)
    np.testing.assert_array_equal(first.predict(test).y, before)
    assert tuned.evaluate(test)["relative_l2"] < fresh.evaluate(test)["relative_l2"] / 2
    speed = next(variable for variable in tuned.describe()["variables"] if variable["name"] == "c")
    assert speed["min"] < 0.405 and speed["max"] == 0.65
    with pytest.warns(multiop.MultiopWarning, match="trained on 120"):
        tuned.evaluate(problems.advection())


@pytest.mark.parametrize(
    ("start", "data", "arguments", "message"),
    [
        ("kernel", {}, {}, "closed form"),
        ("pod-mno", {"points": 12}, {}, r"'u' \(16,\).*'u' \(12,\)"),
        ("pod-mno", {"times": 2 * problems.TIMES}, {}, "other points"),
        ("pod-mno", {}, {"model": "mno"}, "Leave out model="),
    ],
)
def test_mistakes(start, data, arguments, message):
    first = problems.fit(problems.advection(20), start, 2)
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(problems.advection(20, **data), init=first, **arguments)


@pytest.mark.parametrize(
    ("channels", "roles", "message"),
    [
        (["T", "p"], {}, "same order"),
        (["p", "T"], {"log": "y"}, "log scale"),
        (["p", "T"], {"labels": "c"}, "the label 'c'"),
    ],
)
def test_data_that_means_something_else_is_refused(channels, roles, message):
    def data(channels, **roles):
        arrays = {"c": np.arange(12.0) % 3, "y": 1 + np.random.default_rng(0).random((12, 2)), "field": channels}
        return multiop.OperatorData(arrays, params="c", outputs="y:sample,field", **roles)

    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(data(channels, **roles), init=problems.fit(data(["p", "T"]), "pod-mno", 2))


def test_it_validates_on_samples_that_the_first_model_has_not_seen():
    old, new = problems.advection_arrays(), problems.advection_arrays(8, seed=1)
    first = problems.fit(problems.advection(), "pod-mno", 2)
    both = old | {name: np.concatenate([old[name], new[name]]) for name in ("u", "c", "y")}
    tuned = problems.fit(multiop.OperatorData(both, **problems.ADVECTION), steps=2, init=first).describe()["training"]
    assert (tuned["samples"], tuned["validation_samples"]) == (128, 4)
    with pytest.warns(multiop.MultiopWarning, match="has seen nearly all"):
        problems.fit(problems.advection(), steps=2, init=first)


def test_other_units_and_writing_over_the_first_model_are_refused(run):
    for name, units in (("si", "m/s"), ("road", "km/h")):
        dataset = problems.advection(20).dataset
        multiop.OperatorData(dataset.assign(c=dataset.c.assign_attrs(units=units)), **problems.ADVECTION).save(
            f"{name}.nc"
        )
    run("train", "si.nc", "--model", "pod-mno", "--steps", 2, "-o", "a.safetensors")
    assert "in m/s" in run("train", "road.nc", "--init", "a.safetensors", "-o", "b.safetensors", status=2).err
    assert "would replace" in run("train", "si.nc", "--init", "a.safetensors", "-o", "a.safetensors", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("model", ["point-mno", "mno"])
@pytest.mark.parametrize("length", [7, 20])
def test_own_points_may_be_padded_to_another_length(model, length, tmp_path):
    def ragged(length):
        random = np.random.default_rng(length)
        a, x = random.uniform(1, 2, 20), random.uniform(0, 2, (20, length))
        x[::2, 5:] = np.nan
        arrays = {"a": a, "x": x, "y": np.sin(a[:, None] * x)[..., None] * [1, 1000]}
        return multiop.OperatorData(arrays, params="a", outputs="y:sample,point,channel", coords="x:sample,point")

    first, given = problems.fit(ragged(12), model, 2), {"a": [1.5], "x": [[0.5, 1.0]]}
    problems.fit(ragged(length), steps=1, init=first, learning_rate=1e-9).save(tmp_path / "tuned.safetensors")
    tuned = multiop.load(tmp_path / "tuned.safetensors")
    np.testing.assert_allclose(tuned.predict(given).y, first.predict(given).y, rtol=1e-4)

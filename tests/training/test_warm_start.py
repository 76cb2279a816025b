import numpy as np
import problems
import pytest

import multiop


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
        ("pod-mno", {}, {"model": "mno"}, "Leave out --model"),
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

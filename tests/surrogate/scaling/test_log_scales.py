import numpy as np
import problems
import pytest

import multiop

X = np.linspace(0, 1, 16)


def over_decades(seed, law=lambda k: np.log10(k) + 7):
    random = np.random.default_rng(seed)
    k, angle = 10 ** random.uniform(-5, 0, (100, 1)), random.uniform(-1, 1, (100, 1))
    return {"alpha": np.hstack([angle, k]), "y": np.sin(law(k) * X + angle)}


def log_entries(surrogate):
    return surrogate.describe()["variables"][0].get("log_entries")


def test_an_entry_that_spans_decades_gets_a_log_scale(tmp_path):
    problems.fit(multiop.OperatorData(over_decades(0), params="alpha", outputs="y"), "kernel").save(tmp_path / "m")
    surrogate, test = multiop.load(tmp_path / "m"), over_decades(1)
    assert log_entries(surrogate) == [1] and surrogate.evaluate(test)["relative_l2"] < 1e-3
    np.testing.assert_allclose(
        surrogate.to_torch()({"alpha": test["alpha"]})["y"], surrogate.predict(test).y, atol=1e-9
    )
    np.testing.assert_allclose(multiop.calibrate(surrogate, {"y": test["y"][:3]}).alpha, test["alpha"][:3], rtol=0.05)


def test_it_keeps_a_linear_scale_where_that_validates_better():
    surrogate = problems.fit(
        multiop.OperatorData(over_decades(0, lambda k: 4 * k), params="alpha", outputs="y"), "kernel"
    )
    assert log_entries(surrogate) is None


def test_a_scale_that_was_not_asked_for_refuses_no_number():
    surrogate = problems.fit(multiop.OperatorData(over_decades(0), params="alpha", outputs="y"), "kernel")
    with pytest.warns(multiop.MultiopWarning, match="Entry 1 of 'alpha' lies outside"):
        assert np.isfinite(surrogate.predict({"alpha": [[0, 0], [0, -1]]}).y).all()


def test_zeros_in_an_output_on_a_log_scale():
    def arrays(seed):
        k = np.random.default_rng(seed).uniform(15, 28, (60, 1))
        return {"k": k, "c": np.exp(-k * X) * (1 - np.exp(-50 * X))}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), params="k", outputs="c", log="c"), "kernel")
    test = {name: values[np.abs(arrays(1)["k"][:, 0] - 21) < 5] for name, values in arrays(1).items()}
    for predicted in (surrogate.predict(test).c.values, surrogate.to_torch()({"k": test["k"]})["c"].numpy()):
        np.testing.assert_allclose(predicted, test["c"], rtol=1e-2, atol=1e-15)
        assert (predicted >= 0).all()


def test_a_zero_among_the_values_of_a_parameter_on_a_log_scale():
    k = np.append(np.geomspace(1e-4, 1, 40), 0)
    arrays = {"k": k, "y": np.log(k + 1e-4)[:, None] * X}
    surrogate = problems.fit(multiop.OperatorData(arrays, params="k", outputs="y", log="k"), "kernel")
    np.testing.assert_allclose(surrogate.predict(arrays).y, arrays["y"], atol=0.05)


def test_a_negative_output_on_a_log_scale_is_refused():
    data = multiop.OperatorData({"a": X, "y": X[:, None] - X}, params="a", outputs="y", log="y")
    with pytest.raises(multiop.MultiopError, match=r"'y' is on a log scale.*reaches -1"):
        problems.fit(data)

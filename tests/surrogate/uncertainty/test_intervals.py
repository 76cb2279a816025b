import numpy as np
import problems
import pytest

import multiop

X = np.linspace(0, 1, 24)


def noisy(count, seed):
    """A line, with noise that grows tenfold along x and fivefold with the parameter."""
    random = np.random.default_rng(seed)
    a = random.uniform(0, 1, count)
    deviations = 0.01 * 10**X * 5 ** a[:, None]
    return {"a": a, "x": X, "y": 3 + a[:, None] * X + deviations * random.normal(size=deviations.shape)}, deviations


def coverage(prediction, true):
    return float(((prediction.y_lower <= true) & (true <= prediction.y_upper)).sum() / np.isfinite(true).sum())


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.parametrize(("model", "count"), [("ridge", 6000), ("ridge", 100), ("pod-mno", 5000), ("mno", 5000)])
def test_it_covers_its_share_and_follows_the_noise(model, count):
    data = multiop.OperatorData(noisy(count, 0)[0], params="a", outputs="y:sample,x")
    surrogate, (test, deviations) = problems.fit(data, model, 80), noisy(2000, 1)
    for level in (0.5, 0.9):
        prediction = surrogate.predict(test, interval=level)
        assert coverage(prediction, test["y"]) == pytest.approx(level, abs=0.03)
    assert (
        np.corrcoef(np.log(prediction.y_upper - prediction.y_lower).values.ravel(), np.log(deviations).ravel())[0, 1]
        > 0.9
    )
    np.testing.assert_array_equal(prediction.y, surrogate.predict(test).y)


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.parametrize(("model", "make", "roles"), problems.shapes())
def test_every_model_has_them_after_saving(model, make, roles, tmp_path):
    problems.fit(multiop.OperatorData(make(150), **roles), model, 20).save(tmp_path / "model.safetensors")
    test, name = make(100, seed=1), roles["outputs"][0]
    prediction = multiop.load(tmp_path / "model.safetensors").predict(test, interval=0.8)
    renamed = prediction.rename({name + end: "y" + end for end in ("", "_lower", "_upper")})
    assert 0.72 < coverage(renamed, test[name]) <= 1


def test_at_other_points_and_on_a_log_scale():
    arrays = noisy(300, 0)[0]
    data = multiop.OperatorData(arrays | {"y": np.exp(3 * arrays["y"])}, params="a", outputs="y:sample,x", log="y")
    surrogate, given = problems.fit(data, "ridge"), {"a": [0.2, 0.8]}
    whole, fine = (surrogate.predict(given, at=at, interval=0.9) for at in (None, {"x": np.linspace(0, 1, 47)}))
    np.testing.assert_allclose(whole.y_upper * whole.y_lower, whole.y**2)
    np.testing.assert_allclose(fine.y_upper[:, ::2], whole.y_upper)
    assert (fine.y_lower < fine.y).all() and (fine.y < fine.y_upper).all()


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
def test_too_few_samples_for_the_share_give_a_warning():
    with pytest.warns(multiop.MultiopWarning, match="Only 12 held-out samples .* up to 0.923"):
        problems.fit(problems.advection(12), "ridge").predict(problems.advection_arrays(2), interval=0.99)


@pytest.mark.parametrize("level", [0, 1, 90, "0.9"])
def test_a_level_is_a_share(level):
    with pytest.raises(multiop.MultiopError, match="between 0 and 1"):
        problems.fit(problems.advection(12), "ridge").predict(problems.advection_arrays(2), interval=level)


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".csv", ".mat"])
def test_the_command_writes_them(run, suffix):
    problems.fit(problems.advection(40), "ridge").save("model.safetensors")
    problems.advection(3, seed=1).save("new.nc")
    facts = run("predict", "model.safetensors", "new.nc", "--interval", 0.9, "-o", f"out{suffix}", "--json").json
    names = {variable["name"] for variable in run("inspect", f"out{suffix}", "--json").json["variables"]}
    assert list(facts["outputs"]) == ["y", "y_lower", "y_upper"] and names >= {*facts["outputs"], "unfamiliar"}

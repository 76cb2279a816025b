import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.models.base import Draw, TrainConfig
from multiop.models.mno.stepping import SteppingMNO

LONGER = np.linspace(0.1, 0.8, 8)


@pytest.fixture(scope="module")
def stepper():
    return problems.fit(problems.heat(), "stepping-mno", 150, options={"depth": 2, "patch": 4})


@pytest.mark.slow
def test_it_goes_on_past_its_training_times_with_a_warning(stepper):
    longer = problems.heat_arrays(10, seed=1, times=LONGER)
    with pytest.warns(multiop.MultiopWarning, match=r"4 step\(s\) past the last training time, 0.4"):
        far = stepper.predict(longer, until=0.8)
        between = stepper.predict(longer, at={"t": [0.6, 0.8]})
        score = stepper.evaluate(longer)
    np.testing.assert_allclose(far.t, LONGER)
    np.testing.assert_allclose(far.y[:, :4], stepper.predict(problems.heat_arrays(10, seed=1)).y, atol=1e-6)
    np.testing.assert_allclose(between.y, far.y[:, [5, 7]], atol=1e-6)
    errors = np.linalg.norm((far.y.values - longer["y"]).reshape(10, -1), axis=1) / np.linalg.norm(
        longer["y"], axis=(1, 2)
    )
    assert score["relative_l2"] == pytest.approx(errors.mean(), rel=1e-3) and errors.mean() < 0.05


@pytest.mark.slow
def test_a_rollout_that_blows_up_is_reported_and_not_written(run):
    arrays = problems.heat_arrays()
    arrays["y"] = arrays["u"][:, None] * 1.5 ** np.arange(1, 5)[:, None]
    problems.fit(multiop.OperatorData(arrays, **problems.HEAT), "stepping-mno", 60).save("model.safetensors")
    np.savez("new.npz", **problems.heat_arrays(2))
    outcome = run("predict", "model.safetensors", "new.npz", "--until", 10, "-o", "far.nc", status=2)
    assert "sample 0 blows up at t = " in outcome.err
    run("inspect", "far.nc", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("ridge", {"until": 1.0}, "model='stepping-mno'"),
        ("stepping-mno", {"until": 0.0}, "after the first"),
        ("stepping-mno", {"until": 1e9}, "within 100,000 steps"),
        ("stepping-mno", {"until": 1.0, "interval": 0.5}, "training times alone"),
    ],
)
def test_mistakes(model, arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(problems.heat(20), model, 1).predict(problems.heat_arrays(2), **arguments)


def test_each_output_starts_from_its_own_input_in_any_order_of_axes():
    random = np.random.default_rng(0)
    a, b, load = 5 + random.normal(size=(3, 30, 8, 6)) * np.array([1, 100, 1])[:, None, None, None]
    growth = 1 + 0.1 * np.arange(3)
    arrays = {
        "load": load,
        "b0": b.swapaxes(1, 2),
        "a0": a,
        "a": a[..., None] * growth,
        "b": b[:, None] * growth[:, None, None],
    }
    roles = {
        "inputs": ["load:sample,x,y", "b0:sample,y,x", "a0:sample,x,y"],
        "outputs": ["a:sample,x,y,t", "b:sample,t,x,y"],
    }
    surrogate = problems.fit(multiop.OperatorData(arrays, **roles), "stepping-mno", 1)
    settings, prediction = surrogate.describe()["settings"], surrogate.predict(arrays)
    assert settings["states"] == ["a0", "b0"] and settings["starts_at_input"]
    np.testing.assert_allclose(prediction.a[..., 0], a, atol=1e-5)
    np.testing.assert_allclose(prediction.b[:, 0], b, atol=1e-3)


def test_late_in_training_the_loss_is_that_of_a_rollout():
    model, samples = problems.built(SteppingMNO, problems.heat(5, times=problems.TIMES[:3]))
    estimator = model.error_estimator(samples[:1], TrainConfig(1.0, 1))
    whole = samples[:1].errors(model(samples.u[:1].float(), samples.alpha[:1].float()))
    draws = (Draw(torch.Generator().manual_seed(0), torch.device("cpu"), at) for at in (0.0, 0.9))
    early, late = (estimator.errors(estimator.draw(draw)) for draw in draws)
    assert torch.allclose(late, whole.float(), rtol=1e-4) and not torch.allclose(early, late)


def test_uneven_times_are_an_obstacle():
    assert "evenly spaced" in SteppingMNO.unsupported_reason(
        layout_of(problems.heat(3, times=np.array([0.1, 0.2, 0.4])))
    )
    assert SteppingMNO.unsupported_reason(layout_of(problems.heat(3))) is None


@pytest.mark.slow
def test_times_may_be_stored_from_the_latest_to_the_earliest():
    rising = problems.heat(20)
    falling = multiop.OperatorData(rising.dataset.isel(t=slice(None, None, -1)), **problems.HEAT)
    forwards, backwards = (problems.fit(data, "stepping-mno", 3) for data in (rising, falling))
    new = problems.heat_arrays(2, seed=1)
    given = {name: values for name, values in new.items() if name not in ("t", "y")}
    with pytest.warns(multiop.MultiopWarning, match=r"2 step\(s\) past the last training time, 0.4"):
        for arguments in ({}, {"until": 0.2}, {"until": 0.6}):
            expected, found = (surrogate.predict(given, **arguments).y for surrogate in (forwards, backwards))
            np.testing.assert_allclose(found.t, expected.t[::-1])
            np.testing.assert_allclose(found, expected[:, ::-1], atol=1e-3)
    assert backwards.evaluate(new)["relative_l2"] == pytest.approx(forwards.evaluate(new)["relative_l2"], rel=0.01)

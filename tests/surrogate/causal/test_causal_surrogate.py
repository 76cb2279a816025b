import numpy as np
import pytest
import torch
from driven_systems import ROLES, X, fit, lagging, rms, rod, without

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.surrogate.io import container

pytestmark = pytest.mark.filterwarnings("ignore:.*Do not trust")


@pytest.fixture(scope="module")
def surrogate():
    return fit(rod(), "random-features", roles=ROLES)


@pytest.fixture
def test():
    return rod(6, 90, seed=1)


def test_it_is_accurate_at_three_times_the_training_length(surrogate, test):
    prediction = surrogate.predict(without(test, "y"))
    assert prediction.y.dims == ("sample", "t", "x") and np.array_equal(prediction.t, test["t"])
    assert rms(prediction.y - test["y"]) < 2e-3


def test_no_later_input_moves_an_earlier_output(surrogate, test):
    before = surrogate.predict(test).y.values
    test["u"][:, 40:] *= -1
    after = surrogate.predict(test).y.values
    assert np.array_equal(before[:, :40], after[:, :40]) and rms(before[:, 40:] - after[:, 40:]) > 0.1


def test_whole_outputs_are_ignored_and_first_values_set_the_state(surrogate):
    test = rod(6, 30, seed=1, start=0.5)
    unaided = surrogate.predict(without(test, "y")).y
    assert np.array_equal(surrogate.predict(test).y, unaided) and rms(unaided[:, 2] - test["y"][:, 2]) > 0.05
    first = test["y"].copy()
    first[:3, 2:], first[3:] = np.nan, np.nan
    started = surrogate.predict(test | {"y": first}).y
    assert rms(started[:3, 2:] - test["y"][:3, 2:]) < 2e-3 and np.allclose(started[3:], unaided[3:], atol=1e-7, rtol=0)


def test_a_few_sensors_of_a_field_set_its_state(surrogate):
    test = rod(3, 30, seed=1, start=0.5)
    first = np.full_like(test["y"], np.nan)
    first[:, :5, ::5] = test["y"][:, :5, ::5]
    assert rms((surrogate.predict(test | {"y": first}).y - test["y"])[:, 5:]) < 5e-3


def test_evaluate_shows_the_model_five_values_and_scores_the_rest(surrogate, test):
    test["y"][:, 5:] += 1
    result = surrogate.evaluate(test)
    predicted = surrogate.predict(test | {"y": test["y"][:, :5]}).y
    assert result["outputs"]["y"]["rmse"] == pytest.approx(rms((predicted - test["y"])[:, 5:]))
    assert result["outputs"]["y"]["rmse"] == pytest.approx(1, abs=0.01)
    with pytest.warns(MultiopWarning, match="trained on 40 of these 40"):
        surrogate.evaluate(rod())


def test_padded_histories_give_what_each_gives_alone(surrogate, test):
    whole = surrogate.predict(test).y.values
    test["u"][0, 10:], test["y"][0, 10:] = np.nan, np.nan
    padded = surrogate.predict(test).y.values
    assert np.isnan(padded[0, 10:]).all() and np.array_equal(padded[0, :10], whole[0, :10])
    alone = surrogate.predict({"u": test["u"][0, :10], "rate": test["rate"][0]}).y
    assert np.allclose(alone[0], whole[0, :10], atol=1e-7, rtol=0)


def test_points_in_another_order_are_matched(surrogate, test):
    turned = test | {"y": test["y"][..., ::-1], "x": X[::-1]}
    assert surrogate.evaluate(turned)["relative_l2"] == pytest.approx(surrogate.evaluate(test)["relative_l2"])


def test_until_cuts_a_history_short_or_holds_its_inputs(surrogate, test):
    assert surrogate.predict(test, until=19.5).t.values[-1] == 20
    with pytest.warns(MultiopWarning, match="'u' keep their last values"):
        longer = surrogate.predict(without(test, "y"), until=200)
    held = surrogate.predict({"u": np.pad(test["u"], ((0, 0), (0, 10)), "edge"), "rate": test["rate"]})
    assert np.allclose(longer.y, held.y) and np.array_equal(longer.t, held.t)


def test_intervals_grow_and_cover():
    def drifting(count, steps, seed):
        random = np.random.default_rng(seed)
        u = random.normal(size=(count, steps))
        return {"u": u, "y": (u + 0.1 * random.normal(size=u.shape)).cumsum(axis=1)}

    test = drifting(300, 80, seed=1)
    prediction = fit(drifting(200, 40, seed=0)).predict({"u": test["u"]}, interval=0.9)
    widths = (prediction.y_upper - prediction.y_lower).values[0]
    assert (np.diff(widths) > -1e-9).all() and widths[79] > 1.1 * widths[39] > 2 * widths[3]
    is_inside = (prediction.y_lower < test["y"]) & (test["y"] < prediction.y_upper)
    assert 0.8 < is_inside[:, :40].mean() < 0.97 and is_inside[:, 40:].mean() > 0.75


def test_a_state_that_leaves_its_range_draws_a_warning():
    u = np.random.default_rng(0).uniform(-1, 1, (12, 20))
    integrator = fit({"u": u, "y": u.cumsum(axis=1)})
    with pytest.warns(MultiopWarning, match=r"The state 'y' leaves its training range .* 1 of 2 samples: 1 \(from t"):
        prediction = integrator.predict({"u": np.outer([0, 0.5], np.ones(100))}, interval=0.9)
    assert prediction.unfamiliar.values.tolist() == [False, True] and prediction.y[1, -1] == pytest.approx(50)
    stepper = integrator.stepper()
    with pytest.warns(MultiopWarning, match="has left its training range") as caught:
        for _ in range(100):
            stepper.step({"u": 0.5})
    assert len(caught) == 1


def test_the_stepper_repeats_predict_and_can_go_on_from_a_history(surrogate, test):
    expected = surrogate.predict(test).y.values
    stepper = surrogate.stepper({"rate": test["rate"][0]})
    stepped = torch.stack([stepper.step({"u": u})["y"] for u in test["u"][0]])
    assert np.allclose(stepped, expected[0], atol=1e-7, rtol=0)
    resumed = surrogate.stepper(after={"u": test["u"][:, :20], "rate": test["rate"], "y": test["y"][:, :20]})
    assert rms(resumed.step({"u": test["u"][:, 20]})["y"].numpy() - test["y"][:, 20]) < 2e-3


def test_the_stepper_warns_of_an_input_past_its_range_and_takes_a_state_from_numpy(surrogate):
    stepper = surrogate.stepper({"rate": 0.3})
    stepper.step({"u": 0.5})
    stepper.state = stepper.state.numpy().astype(np.float32)
    with pytest.warns(MultiopWarning, match="'u' has left its training range at step 2"):
        stepper.step({"u": 1.3})


def test_the_stepper_has_the_gradients_of_the_system(surrogate):
    rate = torch.tensor(0.3, requires_grad=True)
    u = torch.full((4,), 0.5, requires_grad=True)
    stepper = surrogate.stepper({"rate": rate})
    for _ in range(2):
        stepper.reset()
        last = [stepper.step({"u": value})["y"][0] for value in u][-1]
        of_rate, of_u = torch.autograd.grad(last, [rate, u])
        assert of_rate == pytest.approx(0.5 * 4 * 0.7**3, rel=0.03)
        assert of_u.tolist() == pytest.approx([0.3 * 0.7**lag for lag in (3, 2, 1, 0)], rel=0.03)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({}, {}, "needs the input 'u'"),
        ({"v": 1.0}, {}, "no input 'v'"),
        ({"u": np.ones((2, 3))}, {}, "has the shape"),
        ({"u": np.nan}, {}, "was not taken"),
        ({"u": 0.0}, {"dt": 1.0}, "steps of 2 alone"),
    ],
)
def test_a_refused_step_keeps_the_state(surrogate, inputs, options, message):
    stepper = surrogate.stepper({"rate": 0.3})
    stepper.step({"u": 0.5})
    state = stepper.state
    with pytest.raises(MultiopError, match=message):
        stepper.step(inputs, **options)
    assert stepper.state is state


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": np.arange(90.0)}, "trained on steps of 2 alone"),
        ({"u": np.where(np.arange(90) == 7, np.nan, 0.0)}, "'u' is missing or infinite in sample 0, at t = 16"),
        ({"rate": np.ones(4)}, "has 4 samples"),
        ({"x": 2 * X}, "other points"),
        ({"y": np.ones((6, 90, 5))}, "only the training points"),
    ],
)
def test_new_data_is_checked(surrogate, test, change, message):
    with pytest.raises(MultiopError, match=message):
        surrogate.predict(test | change)


def test_what_it_cannot_do_is_said(surrogate, test, tmp_path):
    for call in (
        lambda: surrogate.predict(test, at={"x": [0.5]}),
        surrogate.to_torch,
        lambda: multiop.calibrate(surrogate, test),
        lambda: multiop.report(surrogate, test, tmp_path / "report.html"),
    ):
        with pytest.raises(MultiopError, match="causal surrogate"):
            call()
    plain = multiop.OperatorData(lagging(), inputs="u:sample,t", outputs="y:sample,t")
    ridge = multiop.fit(plain, model="ridge", progress=False)
    with pytest.raises(MultiopError, match="Only a causal surrogate"):
        ridge.stepper()
    with pytest.raises(MultiopError, match="train with causal='t'"):
        ridge.predict(without(lagging(1, 90), "y"))


def test_a_saved_surrogate_predicts_the_same(surrogate, test, tmp_path):
    surrogate.save(path := tmp_path / "model.safetensors")
    loaded = multiop.load(path)
    test["y"] = test["y"][:, :3]
    assert loaded.predict(test, interval=0.8).identical(surrogate.predict(test, interval=0.8))
    assert loaded.describe() == surrogate.describe()
    tensors, content = container.read(path)
    container.write(path, tensors | {"model.hidden": tensors["model.hidden"][1:]}, content)
    with pytest.raises(MultiopError, match="damaged"):
        multiop.load(path)


@pytest.mark.slow
def test_the_onnx_step_repeats_predict(surrogate, test, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    facts = surrogate.export(tmp_path / "step.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    state, stepped = np.zeros((6, facts["inputs"]["state"][1]), np.float32), []
    for u in test["u"].T.astype(np.float32):
        y, state = session.run(["y", "next_state"], {"state": state, "u": u, "rate": test["rate"].astype(np.float32)})
        stepped.append(y)
    assert np.allclose(np.stack(stepped, axis=1), surrogate.predict(test).y, atol=1e-4, rtol=0)

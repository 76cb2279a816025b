import itertools
import signal
import time

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models import MODELS
from multiop.training.dataset import split
from multiop.training.loop import Run

ON_A_GRID = [name for name in MODELS if not name.startswith(("point-", "multi-"))]


def training_of(surrogate):
    return surrogate.describe()["training"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mno", "pod-mno", "local-mno", "grid-mno", "spectral-mno", "kernel"])
def test_every_model_learns_advection(model):
    result = problems.fit(problems.advection(300), model, 200).evaluate(problems.advection(30, seed=1))
    assert result["relative_l2"] < 0.15 * result["training_mean"]


@pytest.mark.slow
def test_a_budget_in_steps_gives_the_same_bytes_whatever_the_clock(tmp_path, monkeypatch):
    problems.fit(problems.smoothing((24,))).save(tmp_path / "first")
    clock = itertools.count(step=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    problems.fit(problems.smoothing((24,))).save(tmp_path / "second")
    problems.fit(problems.smoothing((24,)), seed=1).save(tmp_path / "other")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes() != (tmp_path / "other").read_bytes()


def test_a_budget_in_seconds_is_kept_by_the_clock(monkeypatch):
    """The clock ticks only on training steps."""
    now, step = [0.0], Run._step
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Run, "_step", lambda *arguments: (now.__setitem__(0, now[0] + 1), step(*arguments)))
    assert training_of(multiop.fit(problems.advection(), model="pod-mno", time=50, progress=False))["steps"] == 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "seconds", "options", "depth", "batch"),
    [(1200, 60, {}, 4, 256), (1200, 600, {}, 6, 768), (1200, 600, {"depth": 2}, 2, 768), (120, 600, {}, 4, 256)],
)
def test_a_long_budget_on_many_samples_takes_a_deeper_network_and_larger_batches(
    count, seconds, options, depth, batch, monkeypatch
):
    now, step = [0.0], Run._step
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Run, "_step", lambda *arguments: (now.__setitem__(0, now[0] + 200), step(*arguments)))
    surrogate = multiop.fit(problems.advection(count), model="local-mno", options=options, time=seconds, progress=False)
    assert (surrogate.describe()["settings"]["depth"], training_of(surrogate)["settings"]["batch_size"]) == (
        depth,
        batch,
    )


def test_a_budget_that_building_would_use_up_still_trains_a_network(monkeypatch):
    """Building a network takes 4 of the 10 seconds."""
    now, step, start = [0.0], Run._step, Run.__init__
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Run, "_step", lambda *arguments: (now.__setitem__(0, now[0] + 0.1), step(*arguments)))
    monkeypatch.setattr(Run, "__init__", lambda *arguments: now.__setitem__(0, now[0] + 4) or start(*arguments))
    training = training_of(multiop.fit(problems.smoothing((24,)), time=10, progress=False))
    assert not training["contenders"] and 8 < training["seconds"] < 10.5


def test_fit_leaves_global_state_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        problems.fit(problems.advection(), "pod-mno", 5, threads=1)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_auto_stops_at_once_on_a_linear_problem():
    facts = problems.fit(multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y")).describe()
    assert (facts["model"], facts["training"]["steps"]) == ("ridge", 0)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 150])
def test_auto_never_validates_worse_than_a_baseline(steps):
    training = training_of(problems.fit(problems.smoothing((24,)), steps=steps))
    assert training["validation_error"] <= min(training["baselines"]["ridge"], training["baselines"]["kernel"])


@pytest.mark.slow
def test_auto_picks_a_network_where_one_is_better():
    facts = problems.fit(problems.smoothing((24,)), steps=400).describe()
    assert facts["model"] in ("local-mno", "grid-mno")
    assert facts["training"]["validation_error"] < facts["training"]["baselines"]["kernel"] / 3


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", *ON_A_GRID])
@pytest.mark.parametrize("flat", ["u c", "y", "u c y"])
def test_constant_inputs_and_zero_outputs_give_no_nan(model, flat):
    arrays = problems.advection_arrays(20)
    arrays |= {name: np.full_like(arrays[name], 0 if name == "y" else 0.3) for name in flat.split()}
    prediction = problems.fit(multiop.OperatorData(arrays, **problems.ADVECTION), model, 8).predict(arrays).y
    assert np.isfinite(prediction).all()
    if "y" in flat:
        assert np.abs(prediction).max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("model", ["pod-mno", "kernel"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(model, unit):
    errors = []
    for factor in (1, unit):
        arrays = problems.advection_arrays(60)
        data = multiop.OperatorData(arrays | {n: factor * arrays[n] for n in "ucy"}, **problems.ADVECTION)
        errors.append(training_of(problems.fit(data, model, 40))["validation_error"])
    assert errors[1] == pytest.approx(errors[0], rel=0.2)


def test_a_run_that_diverges_says_so_and_keeps_its_best_weights():
    with pytest.warns(multiop.MultiopWarning, match="diverged"):
        surrogate = problems.fit(problems.advection(), "pod-mno", learning_rate=1e9)
    untrained, test = problems.fit(problems.advection(), "pod-mno", learning_rate=1e-20), problems.advection(seed=1)
    assert np.allclose(surrogate.predict(test).y, untrained.predict(test).y, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "pod-mno"])
def test_ctrl_c_returns_the_best_model_so_far(model, monkeypatch):
    step, count, handler = Run._step, itertools.count(), signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(Run, "_step", lambda *a: signal.raise_signal(signal.SIGINT) if next(count) == 80 else step(*a))
    with pytest.warns(multiop.MultiopWarning, match="interrupted"):
        training = training_of(problems.fit(problems.smoothing((24,)), model, steps=10**7))
    assert training["validation_error"] < 0.7 * training["baselines"]["mean"]
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.slow
@pytest.mark.parametrize("model", ON_A_GRID)
def test_masked_cells_are_kept_out_of_scaling_loss_and_error(model):
    # These need thousands of steps for advection, so they get one shape whose amplitude is a value of the input.
    learns_slowly = model in ("net", "monet-shallow", "deep-narrow")

    def arrays(seed):
        made = problems.advection_arrays(200, seed)
        if learns_slowly:
            made["y"] = made["u"][:, :1, None] * np.outer(np.exp(-made["t"]), 1 + made["x"])
        made["y"] += 2
        made["y"][:, :, 3] = made["u"][:, 5] = np.nan
        made["y"][np.random.default_rng(seed).random(made["y"].shape) < 0.02] = np.nan
        return made

    surrogate = problems.fit(multiop.OperatorData(arrays(0), **problems.ADVECTION), model, 120)
    result, prediction = surrogate.evaluate(arrays(1)), surrogate.predict(arrays(1)).y.values
    assert result["relative_l2"] < (0.35 if learns_slowly else 0.6) * result["training_mean"]
    assert np.isnan(prediction[:, :, 3]).all() and np.isfinite(np.delete(prediction, 3, axis=2)).all()


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.parametrize("model", ["mno", "pod-mno", "kernel"])
def test_several_outputs_on_different_grids_and_scales_are_all_learned(model):
    def arrays(seed):
        made, linear = problems.advection_arrays(150, seed), problems.linear_arrays(150, seed)
        return made | {
            "v": linear["u"][:, :2],
            "big": 1e6 * linear["u"][:, :2].repeat(4, 1),
            "peak": made["c"][:, 0] ** 2,
        }

    roles = problems.ADVECTION | {"inputs": ["u:sample,x", "v"], "outputs": ["y:sample,t,x", "big", "peak"]}
    outputs = problems.fit(multiop.OperatorData(arrays(0), **roles), model, 200).evaluate(arrays(1))["outputs"]
    assert all(of["relative_l2"] < 0.5 * of["training_mean"] for of in outputs.values())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mno", "point-mno"])
def test_networks_learn_from_ragged_samples_and_answer_anywhere(model):
    surrogate, x = problems.fit(problems.ragged(80), model, 200), np.linspace(0.1, 1.9, 30)
    assert surrogate.predict({"a": [1.5]}, at={"x": x}).y[0].values == pytest.approx(2 + np.sin(1.5 * x), abs=0.05)
    arrays = problems.ragged_arrays(seed=1)
    assert (np.isnan(surrogate.predict(arrays).y.values) == np.isnan(arrays["x"])).all()


@pytest.mark.slow
def test_a_mesh_that_deforms_is_learned_node_by_node():
    def arrays(seed):
        a = np.random.default_rng(seed).uniform(1, 1.2, 30)
        x = a[:, None] * np.linspace(0, 1, 40)
        return {"a": a, "x": x, "y": 1 + 2 * x}

    surrogate = problems.fit(multiop.OperatorData(arrays(0), **problems.RAGGED))
    assert surrogate.describe()["model"] == "ridge" and surrogate.evaluate(arrays(1))["relative_l2"] < 1e-7
    assert np.allclose(surrogate.predict(arrays(1), at={"x": [0.25, 0.5]}).y, [1.5, 2])
    with pytest.raises(multiop.MultiopError, match="another order"):
        surrogate.predict(arrays(1) | {"x": arrays(1)["x"][:, ::-1]})


def test_a_log_scale_makes_a_power_law_linear():
    def arrays(seed):
        a = 10 ** np.random.default_rng(seed).uniform(-4, 4, 30)
        return {"a": a, "y": a[:, None] ** np.linspace(-1, 1, 8)}

    data = multiop.OperatorData(arrays(0), params="a", outputs="y", log=["a", "y"])
    assert np.allclose(problems.fit(data, "ridge").predict(arrays(1)).y, arrays(1)["y"], rtol=1e-6)


def test_groups_stay_whole():
    groups = np.arange(200) // 7
    kept, aside = split.set_aside(np.arange(200), 20, groups, np.random.default_rng(0))
    assert sorted([*kept, *aside]) == list(range(200)) and 14 <= len(aside) <= 28
    assert not set(groups[kept]) & set(groups[aside])


def test_held_out_samples_are_seen_by_nothing_and_are_what_evaluate_scores():
    arrays = problems.advection_arrays(50)
    surrogate = problems.fit(multiop.OperatorData(arrays, **problems.ADVECTION), "kernel", holdout=0.2)
    result = surrogate.evaluate(arrays)
    assert (result["samples"], result["trained_on"], result["holdout_only"]) == (10, 0, True)
    arrays["y"][result["worst_sample"]] *= 1.5
    spoiled = problems.fit(multiop.OperatorData(arrays, **problems.ADVECTION), "kernel", holdout=0.2)
    assert np.array_equal(spoiled.predict(arrays).y, surrogate.predict(arrays).y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "kernal"}, "Did you mean 'kernel'"),
        ({"model": "local-mno"}, "no input shares a grid axis.*These models do: .*'pod-mno'"),
        ({"time": 5}, "one budget"),
        ({"steps": 0}, "^steps= must be a whole number above 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"holdout": 20}, "fraction"),
        ({"device": "abacus"}, "device='cpu'"),
        ({"model": "mno", "options": {"widht": 3}}, "Did you mean 'width'"),
        ({"model": "mno", "options": {"width": -3}}, "'width' is -3"),
        ({"options": {"width": 3}}, "takes no options"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y"), **arguments)


def test_three_samples_train_and_two_do_not():
    assert np.isfinite(training_of(problems.fit(problems.advection(3), steps=20))["validation_error"])
    with pytest.raises(multiop.MultiopError, match="at least 3 samples"):
        problems.fit(problems.advection(2))


@pytest.mark.parametrize("make", [problems.advection, problems.ragged])
def test_preferring_speed_leaves_out_the_dear_models(make):
    training = problems.fit(make(), prefer="speed").describe()["training"]
    tried = {*training["baselines"], *(entry["model"] for entry in training["contenders"])}
    assert tried <= {"mean", "ridge", "point-ridge", "pod-mno", "local-mno"} and training["steps"]
    with pytest.raises(multiop.MultiopError, match="Leave out model="):
        problems.fit(make(), "mno", prefer="speed")


def test_convolutions_are_deterministic_only_while_training(monkeypatch):
    seen = []
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(
        "multiop.training.fit.design_of",
        lambda *_: seen.append((torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark)),
    )
    problems.fit(problems.advection(20), "ridge", 1)
    assert seen == [(True, False)] and torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic

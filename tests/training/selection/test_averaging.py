import signal

import numpy as np
import problems
import pytest
import torch
from scipy import stats

import multiop
from multiop.models.average import Average
from multiop.models.closed_form.kernel import Kernel
from multiop.models.field_network import FieldNet
from multiop.models.mno.stepping import SteppingMNO
from multiop.surrogate.surrogate import fitted_model
from multiop.training.checkpoints import Checkpoints
from multiop.training.dataset.folds import folds_of
from multiop.training.record import _confidence_range
from multiop.training.selection import auto, averaging, race

STEPS = 900
pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")


@pytest.fixture(scope="module")
def short_of_samples():
    """A real fit takes thousands of steps to get there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(race, "STEPS_FOR_GAP", 100)
        patch.setattr(race, "GENERALISATION_GAP", 0.1)
        patch.setattr(averaging, "FEWEST_STEPS", 100)
        yield


@pytest.fixture(scope="module")
def averaged(short_of_samples):
    return problems.fit(problems.front(), steps=STEPS)


@pytest.mark.slow
def test_few_runs_give_an_average_that_beats_the_closed_forms_on_all_folds(averaged):
    facts = averaged.describe()
    training = facts["training"]
    assert facts["model"] == "field-net" and len(facts["average_of"]) >= training["folds"] > 2
    assert training["validation_samples"] == 4 * training["folds"]
    assert sum(member["weight"] for member in facts["average_of"]) == pytest.approx(1)
    test = problems.front(100, seed=1)
    assert (
        averaged.evaluate(test)["relative_l2"] < problems.fit(problems.front(), "kernel").evaluate(test)["relative_l2"]
    )


@pytest.mark.slow
def test_an_average_is_saved_exported_and_trained_further(averaged, tmp_path, run):
    new = problems.front_arrays(5, seed=2)
    averaged.save(tmp_path / "m.safetensors")
    loaded, expected = multiop.load(tmp_path / "m.safetensors"), averaged.predict(new).y
    assert np.array_equal(loaded.predict(new).y, expected)

    onnxruntime = pytest.importorskip("onnxruntime")
    run("export", "m.safetensors", "-o", "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    kind = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    assert np.allclose(session.run(None, {"p": new["p"].astype(kind)})[0], expected, atol=1e-4)

    further = problems.fit(problems.front(40, seed=3), "field-net", 5, init=loaded)
    assert len(further.describe()["average_of"]) == len(fitted_model(loaded).model.networks)


@pytest.mark.slow
def test_a_fit_that_is_killed_among_the_members_resumes_to_the_same_bytes(averaged, tmp_path, monkeypatch):
    stored, after_step = {"checkpoint": tmp_path / "state", "checkpoint_every": 350}, Checkpoints.after_step

    def killed_late(checkpoints, budget, *others):
        after_step(checkpoints, budget, *others)
        if budget.steps_taken == 701:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "after_step", killed_late)
        problems.fit(problems.front(), steps=STEPS, **stored)
    problems.fit(problems.front(), steps=STEPS, resume=True, **stored).save(tmp_path / "resumed")
    averaged.save(tmp_path / "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_an_average_is_the_weighted_sum_and_tells_what_its_members_store():
    network, samples = problems.built(FieldNet, problems.front())
    kernel = Kernel.solve(network.layout, samples)
    average = Average.of([network, kernel], [3, 1])
    expected = 0.75 * network.predict(samples) + 0.25 * kernel.predict(samples)
    assert torch.allclose(average.predict(samples), expected, atol=1e-6)
    assert average.embeds_training_data and not average.mesh_free
    assert Average.of([network, network], [1, 1]).mesh_free


def test_stepping_models_still_step_as_an_average_so_no_closed_form_joins_them():
    network, samples = problems.built(SteppingMNO, problems.advection(20))
    assert Average.of([network, network], [1, 1]).time_dim == "t"
    assert not Average.can_join(network, Kernel.solve(network.layout, samples))


def test_folds_hold_out_whole_groups_and_no_sample_twice():
    _, samples = problems.tensors(problems.front(40))
    groups = torch.arange(40) // 2
    folds = folds_of(type(samples)(**vars(samples) | {"groups": groups}), training_count=32)
    assert folds[0].held.tolist() == list(range(32, 40))
    assert sorted(torch.cat([fold.held for fold in folds]).tolist()) == list(range(40))
    for held, others in folds:
        assert len(held) + len(others) == 40 and not torch.isin(groups[held], groups[others]).any()


def test_a_closed_form_on_few_runs_reports_the_error_of_all_of_them():
    training = problems.fit(problems.front(30), "kernel").describe()["training"]
    assert (training["folds"], training["validation_samples"]) == (5, 30)
    lowest, highest = training["variation_error_range"]
    assert lowest < training["variation_error"] == training["variation_baselines"]["kernel"] < highest


def test_the_range_of_an_error_holds_the_true_mean_as_often_as_it_says():
    _, samples = problems.tensors(problems.front(30))
    errors = stats.lognorm(0.5)
    ranges = [_confidence_range(drawn, samples) for drawn in errors.rvs((2000, 30), random_state=0)]
    assert np.mean([lowest < errors.mean() < highest for lowest, highest in ranges]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.slow
def test_a_jump_does_not_ring():
    place_and_height, x = np.random.default_rng(5).uniform([0.2, 1], [0.8, 2], (240, 2)), np.linspace(0, 1, 64)
    y = place_and_height[:, 1:] * (x < place_and_height[:, :1])
    data = multiop.OperatorData({"p": place_and_height[:200], "x": x, "y": y[:200]}, **problems.FRONT)
    predicted = problems.fit(data, steps=500).predict({"p": place_and_height[200:]}).y.values
    assert predicted.min() > -0.2 and (predicted.max(axis=1) < 1.2 * y[200:].max(axis=1)).all()


def test_ctrl_c_just_before_the_members_are_planned_loses_nothing(short_of_samples, monkeypatch):
    plan = auto.plan_members
    monkeypatch.setattr(auto, "plan_members", lambda *arguments: signal.raise_signal(signal.SIGINT) or plan(*arguments))
    with pytest.warns(multiop.MultiopWarning, match="interrupted"):
        assert problems.fit(problems.front(), steps=STEPS).describe()["training"]["interrupted"]

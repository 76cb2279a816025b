"""The race on scripted learning curves: a step costs nothing, and its error follows a formula."""

import math

import numpy as np
import problems
import pytest

import multiop
from multiop.models import name_of
from multiop.training.loop import Run
from multiop.training.selection.race import Ending, Race

STEPS = 10_000


@pytest.fixture
def race(monkeypatch):
    def run(curves, error_to_beat=1.0):
        found, race_run = {}, Race.run

        def check(run):
            run.error = run.best_error = curves.get(name_of(run.model), lambda steps: 1.0)(run.steps + 1)

        def noting_result(race):
            race.error_to_beat, runs = error_to_beat, dict(race.pool.runs)
            winner, ending = race_run(race)
            found.update(winner=race.pool.candidates[winner].name, ending=ending)
            found["steps"] = {race.pool.candidates[number].name: run.steps for number, run in runs.items()}
            return winner, ending

        monkeypatch.setattr(Run, "_step", lambda run, progress: setattr(run, "steps", run.steps + 1))
        monkeypatch.setattr(Run, "_check", check)
        monkeypatch.setattr(Race, "run", noting_result)
        found["choice"] = problems.fit(problems.smoothing((12,), 40), steps=STEPS).describe()["training"]["choice"]
        return found

    return run


def test_a_slow_starter_that_ends_best_wins(race):
    found = race({"pod-mno": lambda steps: 0.05 + 1 / steps, "grid-mno": lambda steps: min(2.0, 40 / steps)})
    assert found["winner"] == "grid-mno"


def test_the_runner_up_is_taken_up_again_when_the_leader_flattens(race):
    found = race({"pod-mno": lambda steps: max(0.02, 8 / steps), "grid-mno": lambda steps: 2 / steps**0.7})
    assert found["winner"] == "grid-mno" and found["steps"]["pod-mno"] > 400


def test_a_clear_leader_loses_little_of_the_budget(race):
    found = race({"local-mno": lambda steps: 1 / steps, "grid-mno": lambda steps: 5 / steps})
    assert found["winner"] == "local-mno" and found["ending"] is Ending.TIME
    assert sum(steps for name, steps in found["steps"].items() if name != "local-mno") < 0.1 * STEPS


def test_the_steep_start_that_all_curves_have_does_not_take_turns_from_the_leader(race):
    def bending(scale):
        return lambda steps: scale * max(8 / steps, 0.08 / steps**0.25)

    found = race({"local-mno": bending(1), "grid-mno": bending(1.6), "pod-mno": bending(2.2)})
    assert found["winner"] == "local-mno" and found["steps"]["pod-mno"] < 300


def test_a_network_that_improves_fast_is_not_given_up_however_far_behind(race):
    found = race({"grid-mno": lambda steps: 10 / steps}, error_to_beat=1e-3)
    assert found["winner"] == "grid-mno" and found["ending"] is Ending.TIME


def test_the_fit_ends_early_when_no_network_can_catch_up(race):
    found = race({"grid-mno": lambda steps: 0.1 + 1 / steps}, error_to_beat=1e-3)
    assert found["ending"] is Ending.OUT_OF_REACH and "too far behind" in found["choice"]
    assert sum(found["steps"].values()) < 0.2 * STEPS


def test_the_race_ends_when_nothing_is_gaining(race):
    found = race({"grid-mno": lambda steps: max(0.1, 1 / steps)})
    assert found["ending"] is Ending.FLAT and sum(found["steps"].values()) < 0.2 * STEPS


def test_a_close_race_on_few_samples_is_settled_on_further_folds(monkeypatch):
    """`pod-mno` is lucky on the validation samples, which the seed of its first run stands for."""

    def check(run):
        lucky = 0.9 if run._seed == 0 else 2.0
        run.error = run.best_error = (lucky if name_of(run.model) == "pod-mno" else 1.0) * (0.01 + 1 / (run.steps + 1))

    monkeypatch.setattr(Run, "_step", lambda run, progress: setattr(run, "steps", run.steps + 1))
    monkeypatch.setattr(Run, "_check", check)
    assert (
        "the best network, field-net," in problems.fit(problems.front(), steps=STEPS).describe()["training"]["choice"]
    )


def test_a_stepping_model_in_two_dimensions_wins_a_race_that_is_too_short(monkeypatch):
    x, times = np.arange(8) / 8, np.array([1.0, 2.0, 3.0])
    u0 = problems.waves(x, np.random.default_rng(0).normal(size=(40, 6)))[:, :, None] * np.cos(2 * np.pi * x)
    u = u0[:, None] / np.sqrt(1 + times[:, None, None] * u0[:, None] ** 2)
    roles = {"inputs": "u0:sample,x,y", "outputs": "u:sample,t,x,y", "periodic": ["x", "y"]}
    data = multiop.OperatorData({"u0": u0, "u": u, "t": times, "x": x, "y": x}, **roles)
    endings, race_run = [], Race.run

    def noting_ending(race):
        winner, ending = race_run(race)
        endings.append((race.pool.candidates[winner].name, ending))
        raise InterruptedError

    monkeypatch.setattr(Race, "run", noting_ending)
    monkeypatch.setattr("multiop.training.selection.race.FEWEST_STEPS_TO_RACE", math.inf)
    with pytest.raises(InterruptedError):
        multiop.fit(data, time=600, progress=False)
    assert endings == [("stepping-mno", Ending.TOO_SHORT)]

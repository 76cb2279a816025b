import sys

import numpy as np
import pandas as pd
import pytest

import multiop
from multiop.analysis.experiments.runner import run_designs
from multiop.analysis.questions.optimization.evolution import evolve

# This solver needs no NumPy, and so starts quickly. Its front may run ahead of the one that the surrogate knows.
SOLVER = """
import math, sys
speed, height, lead, fails_below = map(float, sys.argv[1:5])
if speed < fails_below:
    sys.exit("diverged")
rows = [f"{n / 40},{height / (1 + math.exp((n / 40 - speed - lead) / 0.03))}" for n in range(41)]
open(sys.argv[5] + "/result.csv", "w").write("\\n".join(["x,S", *rows]))
"""
# The largest mean whose front stays short of x = 0.6, which is where speed + lead < 0.6.
PROBLEM = {"quantities": "tip=S[x=0.6]/height", "maximize": "wet=mean(S)", "subject_to": "tip<0.5"}


@pytest.fixture
def solver(tmp_path):
    (tmp_path / "solve.py").write_text(SOLVER)
    start = [sys.executable, "-S", str(tmp_path / "solve.py"), "{speed}", "{height}"]
    return lambda lead=0.0, fails_below=0.0: [*start, str(lead), str(fails_below), "{folder}"]


def test_evolution_crosses_a_plateau_to_a_small_feasible_region():
    def violations(points):
        return (np.linalg.norm(points - 0.8, axis=1) - 0.05).clip(0, 0.2)

    random = np.random.default_rng(0)
    best = evolve(lambda points: points.sum(axis=1)[:, None], violations, random.random((24, 3)) / 2, 24, 120, random)
    assert best.front().points[0] == pytest.approx(0.8 - 0.05 / np.sqrt(3), abs=0.003)


def test_the_optimum_lies_on_its_constraint_and_is_not_called_verified(line_model):
    found = multiop.optimize(line_model, "tip=y[x=1]", minimize="cost=a^2+b^2", subject_to="tip>1.5", fixed={"c": 0})
    assert found["best"] == pytest.approx({"a": 0.3, "b": 0.6, "c": 0}, abs=0.01)
    assert found["quantities"] == pytest.approx({"tip": 1.5, "cost": 0.45}, abs=0.003)
    assert found["feasible"] and not found["verified"]


def test_more_confidence_keeps_further_from_the_limit(front_model):
    speeds = [
        multiop.optimize(front_model, **PROBLEM, fixed={"height": 1.5}, confidence=confidence)["best"]["speed"]
        for confidence in (0.5, 0.8, 0.95)
    ]
    assert speeds[0] > speeds[1] > speeds[2]
    assert 0.57 < speeds[2] < 0.6


def test_a_pareto_front_is_the_exact_one(run, line_model, tmp_path):
    line_model.save("m.safetensors")
    words = ["m.safetensors", "--maximize", "tip=y[x=1]", "--minimize", "cost=a^2+b^2", "--set", "c=0"]
    found = run("optimize", *words, "--subject-to", "tip<2.5", "-o", "front.csv", "--plot", "f.png", "--json").json
    front = pd.read_csv("front.csv")
    assert front.cost.tolist() == pytest.approx(front.tip**2 / 5, abs=0.015)
    assert len(front) == len(found["front"]) > 30
    assert front.tip.min() < 0.05 and 2.45 < front.tip.max() < 2.5 and np.diff(np.sort(front.tip)).max() < 0.25
    assert (tmp_path / "f.png").exists()


def test_a_field_may_be_a_step_towards_the_objective(line_model):
    found = multiop.optimize(line_model, ["end=y[x>0.99]", "tip=max(end)"], minimize="a^2+b^2", subject_to="tip>1.5")
    assert found["quantities"]["tip"] == pytest.approx(1.5, abs=0.01) and "end" not in found["quantities"]


def test_a_command_that_ignores_a_varied_parameter_verifies_nothing(front_model, solver, tmp_path):
    command = [word.replace("{height}", "1.0") for word in solver()]
    with pytest.raises(multiop.MultiopError, match="does not pass 'height'"):
        multiop.optimize(front_model, **PROBLEM, command=command, path=tmp_path / "runs")


def test_the_loop_carries_a_folders_constants_and_outlasts_a_region_that_fails(front_model, solver, tmp_path):
    command = [*solver(fails_below=0.45)[:5], "{lead}", "0.45", "{folder}"]
    run_designs({"speed": [0.5, 0.55], "height": [1.2, 1.4], "lead": [0, 0]}, tmp_path / "runs", command)
    with pytest.warns(multiop.MultiopWarning):
        found = multiop.optimize(front_model, minimize="mean(S)", command=command, runs=3, path=tmp_path / "runs")
    assert found["verified"] and found["failed_runs"] and set(pd.read_csv(tmp_path / "runs/runs.csv").lead) == {0}


def test_an_impossible_problem_is_said_to_be_so(run, line_model):
    line_model.save("m.safetensors")
    outcome = run("optimize", "m.safetensors", "--minimize", "a", "--subject-to", "max(y)>9", "--plot", "p.png")
    assert "No design was found" in outcome.err
    assert "does NOT hold" in outcome.out and "Not verified" in outcome.out


def test_the_solver_overrules_a_surrogate_that_is_wrong(run, front_model, solver, tmp_path):
    front_model.save("m.safetensors")
    words = ["m.safetensors", "--quantity", PROBLEM["quantities"], "--maximize", PROBLEM["maximize"]]
    words += ["--subject-to", "tip<0.5", "--vary", "height=1.2:1.8", "--runs", 6, "-o", "runs", "--plot", "o.png"]
    found = run("optimize", *words, "--json", "--", *solver(lead=0.05)).json
    assert found["verified"] and not found["history"][0]["feasible"]
    speed, height = found["best"].values()
    assert 0.545 < speed < 0.55 and height == pytest.approx(1.8, abs=0.01)
    assert found["quantities"]["tip"] == pytest.approx(1 / (1 + np.exp((0.55 - speed) / 0.03)))
    assert np.isclose(pd.read_csv("runs/runs.csv").speed, speed, rtol=1e-12).any()
    assert found["runs"] <= 6 and (tmp_path / "o.png").exists()


def test_no_design_is_verified_if_every_solved_one_breaks_the_limit(front_model, solver, tmp_path):
    with pytest.warns(multiop.MultiopWarning, match="only a prediction"):
        found = multiop.optimize(front_model, **PROBLEM, command=solver(lead=0.05), runs=1, path=tmp_path / "runs")
    assert not found["verified"] and found["best"] != found["history"][0]["design"]


@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_the_loop_trains_again_on_a_folder_that_holds_the_first_runs(front_runs, solver, tmp_path):
    designs = {name: front_runs(12, 0)[name] for name in ("speed", "height")}
    run_designs(designs, tmp_path / "runs", solver(), jobs=2)
    data = multiop.read(tmp_path / "runs", params=["speed", "height"], outputs="S")
    surrogate = multiop.fit(data, model="kernel", steps=1, progress=False)
    problem = PROBLEM | {"minimize": "height"}
    found = multiop.optimize(surrogate, **problem, command=solver(), runs=9, jobs=3, path=tmp_path / "runs")
    assert found["retrained"] == 1 and found["runs"] == len(found["history"]) == 9 and found["verified"]
    assert all(one["design"]["speed"] < 0.6 for one in found["front"])
    assert sum(one["design"]["speed"] > 0.58 for one in found["front"]) >= 3


@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_failed_runs_are_avoided_and_a_solver_that_always_fails_ends_the_loop(front_model, solver, tmp_path):
    arguments = {"minimize": "mean(S)", "fixed": {"height": 1.5}, "runs": 4}
    found = multiop.optimize(front_model, **arguments, command=solver(fails_below=0.24), path=tmp_path / "some")
    assert found["verified"] and found["failed_runs"] >= 1 and 0.24 <= found["best"]["speed"] < 0.3
    with pytest.raises(multiop.MultiopError, match="no result for any of the first 3"):
        multiop.optimize(front_model, **arguments, command=solver(fails_below=1), path=tmp_path / "none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minimize": ()}, "Give one objective"),
        ({"minimize": ["a", "b", "c"]}, "Give one objective"),
        ({"minimize": "mass"}, "no name 'mass'"),
        ({"vary": "a=normal(0,1)"}, "use propagate"),
        ({"confidence": 0.2}, "between 0.5 and 1"),
        ({"runs": 5}, "command is missing"),
        ({"command": ["solve"]}, "need a folder"),
        ({"command": ["solve", "{d}"], "path": "runs"}, "no parameter 'd'"),
    ],
)
def test_a_bad_problem_is_refused(line_model, arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.optimize(line_model, **{"minimize": "max(y)"} | arguments)

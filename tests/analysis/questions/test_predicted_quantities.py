"""Quantities of a surrogate: their values, their errors, their intervals, and the bounds of an output."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import multiop
from multiop.analysis.questions.quantities import QuantityModel, quantity_values, terms_of
from multiop.analysis.questions.syntax import as_quantities
from multiop.models.average import Average
from multiop.surrogate.surrogate import fitted_model
from multiop.surrogate.uncertainty.held_out import shift_for

pytestmark = pytest.mark.filterwarnings("ignore:.*lies outside its training range")
ROLES = {"params": ["speed", "height"], "outputs": "S:sample,x"}


@pytest.mark.parametrize("name", ["field-net", "pod-mno", "kernel", "average"])
@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_predicting_only_the_selected_points_changes_nothing(name, front_runs):
    runs = front_runs(20, 1)
    runs["T"] = np.exp(runs["S"][:, :, None] * [1, 2])
    runs["T"][:, 35] = np.nan
    data = multiop.OperatorData(runs, params=ROLES["params"], outputs=["S:sample,x", "T:sample,x,side"], log="T")
    names = ["field-net", "kernel"] if name == "average" else [name]
    members = [fitted_model(multiop.fit(data, model=model, steps=5, progress=False)) for model in names]
    model = Average.of([member.model for member in members], [1, 2]) if name == "average" else members[0].model
    surrogate = multiop.Surrogate(replace(members[0], model=model))
    new = {"speed": np.array([0.3, 0.6, 0.9]), "height": np.array([1.2, 1.5, 1.9])}
    whole = surrogate.predict(new)
    expected = whole["T"].values[:, 33:, 1]
    assert quantity_values(surrogate, "q=T[1, x>0.8]", new)["q"] == pytest.approx(expected, rel=1e-4, nan_ok=True)
    found = quantity_values(surrogate, "q=max(T[1, x>0.8])*height + S[x=0.5]", new)["q"]
    assert found == pytest.approx(np.nanmax(expected, axis=1) * new["height"] + whole.S.values[:, 20], rel=1e-4)
    if name == "field-net":
        fitted, asked = fitted_model(surrogate), []
        fitted.model.register_forward_pre_hook(lambda _, arguments: asked.append(sum(map(len, arguments[2]))))
        QuantityModel(fitted, terms_of(fitted.layout, as_quantities("max(S[x>0.9])"))).values(new)
        assert asked == [4 + 1]


def test_each_quantity_has_an_interval_that_covers_and_is_its_own(front_model, front_runs):
    test = front_runs(400, 5)
    quantities = {"mean": "mean(S)", "tip": "max(S[x>0.6])", "wet": "volume(S>0.5)", "known": "2*height"}
    errors = multiop.evaluate_quantities(front_model, test, quantities, interval=0.9)
    assert min(of["coverage"] for of in errors.values()) >= 0.85, str(errors)
    assert errors["known"]["width"] == errors["known"]["rmse"] == 0
    # The errors of single points mostly cancel in a mean.
    points = front_model.predict(test, interval=0.9)
    assert errors["mean"]["width"] < 0.6 * float((points.S_upper - points.S_lower).mean())
    by_hand = points.S.values[:, 25:].max(axis=1) - test["S"][:, 25:].max(axis=1)
    assert errors["tip"]["rmse"] == pytest.approx(np.sqrt((by_hand**2).mean()), rel=1e-3)
    assert errors["tip"]["worst_sample"] == np.abs(by_hand).argmax()


def test_the_truth_is_taken_on_the_grid_of_the_data(line_model):
    x, a = np.linspace(0, 1, 81), np.array([0.2, 0.7, 0.5])
    finer = {"a": a, "b": a, "c": 0 * a, "x": x, "y": a[:, None] * (1 + 2 * x)}
    assert multiop.evaluate_quantities(line_model, finer, "m=mean(y[x>=0.5])")["m"]["max_error"] < 1e-3


def test_an_error_that_is_a_change_of_parameters_is_found_as_one():
    slopes = torch.linalg.qr(torch.randn(30, 3, generator=torch.Generator().manual_seed(0)))[0].T.double()
    shifts = torch.tensor([[0.3, -0.2, 0.0]]).double()
    found, rest = shift_for(shifts @ slopes, torch.zeros(1, 3).double(), torch.tensor([0, 1]), lambda a: a @ slopes)
    assert found == pytest.approx(shifts, abs=0.01)
    assert found @ slopes + rest == pytest.approx(shifts @ slopes)


def test_a_model_without_whole_errors_falls_back_on_those_of_its_points(front_model):
    fitted = fitted_model(front_model)
    tensors = {name: tensor for name, tensor in fitted.intervals.tensors.items() if not name.startswith("runs.")}
    old = multiop.Surrogate(replace(fitted, intervals=replace(fitted.intervals, tensors=tensors)))
    design = {"speed": [0.5], "height": [1.5]}
    with pytest.warns(multiop.MultiopWarning, match="all points err together"):
        found = multiop.predict_quantities(old, design, "q=S[x=0.5]", interval=0.9)
    assert found.q_upper.values == pytest.approx(old.predict(design, interval=0.9).S_upper.values[:, 20], rel=1e-4)


def test_predict_and_evaluate_take_quantities(run, front_model, front_runs, tmp_path):
    front_model.save("m.safetensors")
    np.savez("new.npz", **front_runs(12, 2))
    words = ["m.safetensors", "new.npz", "--quantity", "tip=max(S[x>0.6])", "--interval", 0.9]
    printed = run("predict", *words, "-o", "answer.csv", "--plot", "p.png", "--json").json
    table = pd.read_csv("answer.csv")
    assert table.tip.tolist() == pytest.approx(printed["quantities"]["tip"])
    assert ((table.tip_lower < table.tip) & (table.tip < table.tip_upper)).all()
    assert table.speed.tolist() == pytest.approx(front_runs(12, 2)["speed"])
    errors = run("evaluate", *words, "--plot", "e.png", "--json").json["quantities"]["tip"]
    assert errors["max_error"] == pytest.approx(np.abs(table.tip - front_runs(12, 2)["S"][:, 25:].max(axis=1)).max())
    assert "By quantity" in run("evaluate", *words).out
    assert (tmp_path / "p.png").exists() and (tmp_path / "e.png").exists()
    assert "Add one" in run("predict", "m.safetensors", "new.npz", "-o", "a.nc", "--plot", "p.png", status=2).err


def test_bounds_keep_predictions_intervals_and_quantities_inside(run, front_model, front_runs):
    np.savez("runs.npz", **front_runs(25, 0))
    train = [
        "train",
        "runs.npz",
        "--param",
        "speed",
        "--param",
        "height",
        "--output",
        "S:sample,x",
        "--model",
        "kernel",
    ]
    run(*train, "--bounds", "S=0:", "--steps", 1, "-o", "m.safetensors")
    new, bounded = front_runs(50, 3), multiop.load("m.safetensors")
    free, clipped = (surrogate.predict(new, interval=0.9) for surrogate in (front_model, bounded))
    assert free.S.min() < 0
    for name in ("S", "S_lower", "S_upper"):
        assert clipped[name].values == pytest.approx(free[name].values.clip(0), abs=1e-9)
    assert multiop.predict_quantities(bounded, new, "q=min(S)", interval=0.9).q_lower.min() == 0
    assert bounded.to_torch()({name: torch.tensor(new[name]) for name in ROLES["params"]})["S"].min() == 0
    assert "no output 'T'" in run(*train, "--bounds", "T=0:1", "-o", "n.safetensors", status=2).err
    assert "a lower and a higher" in run(*train, "--bounds", "S=1:0", "-o", "n.safetensors", status=2).err
    with pytest.warns(multiop.MultiopWarning, match="outside its bounds"):
        multiop.fit(multiop.OperatorData(new, **ROLES), model="kernel", bounds={"S": (0, 1)}, progress=False)

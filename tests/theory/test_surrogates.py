"""The constructions on trained surrogates, in physical units and from the command line."""

from pathlib import Path

import numpy as np
import paths
import problems
import pytest
import safetensors.numpy
import torch

import multiop
from multiop import theory
from multiop.models import DeepNarrow

ARRAYS = problems.advection_arrays(80)
ARRAYS |= {"u": 300 + 20 * ARRAYS["u"], "y": 1e3 + 50 * ARRAYS["y"]}
DATA = multiop.OperatorData(ARRAYS, **problems.ADVECTION)
NET = {"terms": 4, "branch_terms": 3}
PLAIN = {"activation": "relu", "harmonics": 0, "width": 6, "depth": 1, "terms": 3}
STORED = sorted((paths.FIXTURES).glob("networks-v*/*.safetensors"))


def saved(model, options, steps=20):
    surrogate = problems.fit(DATA, model, steps, options=options)
    surrogate.save("model.safetensors")
    return surrogate


def rows_and_predictions(surrogate, with_alpha=False):
    places = [(0, 0, 0), (7, 3, 15), (50, 1, 6)]
    rows = [[*ARRAYS["u"][n], *ARRAYS["c"][n][: int(with_alpha)], ARRAYS["t"][t], ARRAYS["x"][x]] for n, t, x in places]
    return np.array(rows), np.array([surrogate.predict(ARRAYS).y.values[place] for place in places])


@pytest.mark.slow
def test_anyone_can_run_the_register_file(run):
    rows, expected = rows_and_predictions(saved("net", NET))
    facts = run("theory", "compile", "model.safetensors", "--method", "register", "-o", "r.safetensors", "--json").json
    tensors = safetensors.numpy.load_file("r.safetensors")
    assert (facts["width"], facts["depth"], facts["certificate"]) == (16 + 2 + 5, len(tensors) // 2, None)
    assert facts["error"] < 1e-8 and {values.dtype for values in tensors.values()} == {np.dtype("float64")}
    for i in range(facts["depth"]):
        rows = (np.maximum(rows, 0) if i else rows) @ tensors[f"layers.{i}.weight"].T + tensors[f"layers.{i}.bias"]
    np.testing.assert_allclose(rows[:, 0], expected, rtol=1e-6)
    assert run("inspect", "r.safetensors", "--json").json["depth"] == facts["depth"]
    assert "load_network" in run("evaluate", "r.safetensors", "data.nc", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [("net", NET), ("monet-shallow", NET), ("deep-narrow", {"depth": 2}), ("deeponet", PLAIN | {"branch_terms": 2})]
    + [(name, PLAIN) for name in ("deeponet-c", "mionet", "monet")]
    + [("mno", PLAIN | {"heads": 2, "share": share}) for share in ("none", "both")],
)
def test_a_narrow_network_predicts_as_its_surrogate(run, model, options):
    surrogate = saved(model, options)
    rows, expected = rows_and_predictions(surrogate, model not in ("net", "deeponet", "deep-narrow"))
    words = "theory", "compile", "model.safetensors", "--method", "narrow", "--tol", 1e-3, "--json"
    planned, facts = run(*words, "--dry-run").json, run(*words, "-o", "n.safetensors").json
    assert facts["width"] == 5 and facts["depth"] == planned["depth"] and facts["error"] <= facts["certificate"] <= 1e-3
    np.testing.assert_allclose(theory.load_network("n.safetensors")(rows), expected, atol=2e-3)


def test_the_box_is_the_training_range_unless_given(run):
    saved("net", NET)
    box = run("theory", "compile", "model.safetensors", "--box", "t=0:2", "-o", "r.safetensors", "--json").json["box"]
    assert box["lower"] == pytest.approx([ARRAYS["u"].min()] * 16 + [0, -1 / 32])
    assert box["upper"] == pytest.approx([ARRAYS["u"].max()] * 16 + [2, 31 / 32])
    assert box["lower"][0] < np.float32(ARRAYS["u"].min()) and box["upper"][0] > np.float32(ARRAYS["u"].max())


def test_variables_on_a_log_scale(run):
    data = multiop.OperatorData(ARRAYS, **problems.ADVECTION, log=["c", "y"])
    data.save("data.nc")
    (surrogate := problems.fit(data, "mno", 2, options=PLAIN)).save("model.safetensors")
    default, given = (
        theory.fnn_report(surrogate, box) for box in (None, {"c": (ARRAYS["c"].min(), ARRAYS["c"].max())})
    )
    assert given["parameter_network"] == pytest.approx(default["parameter_network"], rel=1e-4)
    for words in (["prune", "model.safetensors", "data.nc"], ["compile", "model.safetensors", "--method", "narrow"]):
        assert "log scale" in run("theory", *words, "-o", "out.safetensors", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "words", "message"),
    [
        ("kernel", {}, [], "--model net"),
        ("deeponet", PLAIN, [], "takes a Net"),
        ("deeponet", PLAIN | {"harmonics": 2}, ["--method", "narrow"], "harmonics=0"),
        ("net", NET, ["--box", "x=0:5"], "within one period"),
        ("net", NET, ["--box", "v=0:5"], "no input 'v'"),
        ("net", NET, ["--box", "u=5"], "two numbers"),
        ("net", NET, ["--kappa", 5], "belong to --method narrow"),
        ("net", NET, ["--method", "narrow", "--tol", 0], "above 0"),
    ],
)
def test_mistakes_leave_no_file(run, model, options, words, message):
    saved(model, options, steps=2)
    assert message in run("theory", "compile", "model.safetensors", *words, "-o", "r.safetensors", status=2).err
    assert not Path("r.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["net", "deeponet", "mionet", "mno", "mno-alternative"])
def test_a_pruned_surrogate_changes_by_what_it_reports(run, model):
    before = saved(model, {} if model == "net" else {"width": 16, "depth": 1}).predict(DATA).y
    DATA.save("data.nc")
    facts = run("theory", "prune", "model.safetensors", "data.nc", "--rank", 3, "-o", "p.safetensors", "--json").json
    after = multiop.load("p.safetensors").predict(DATA).y
    assert facts["terms"] == 3 and (model == "net" or facts["parameters"] < facts["parameters_before"])
    assert np.linalg.norm(after - before) / np.linalg.norm(before) == pytest.approx(facts["relative_change"], rel=0.02)
    facts = run("theory", "prune", "model.safetensors", "data.nc", "--tol", 1e-4, "-o", "p.safetensors", "--json").json
    assert facts["relative_change"] <= 1e-4 and facts["terms"] < facts["terms_before"]
    assert "trunk" in run("theory", "report", "p.safetensors").out


def test_report_and_size(run):
    saved("mno", {"width": 8, "depth": 2}, steps=2)
    networks = run("theory", "report", "model.safetensors", "--json").json
    assert [(of["depth"], of["outputs"]) for of in networks.values()] == [(3, 6), (3, 288), (3, 288)]
    assert all(of["sampled_bound"] <= of["certified_bound"] for of in networks.values())
    assert run("theory", "size", "3.8", "--json").json["log10_parameters"] == pytest.approx(1567.52, rel=1e-5)
    assert "10^(10^(" in run("theory", "size", "--eps", 1e-6, "--parameter-dimension", 16).out


def test_deep_narrow_starts_near_the_identity_and_learns():
    torch.manual_seed(0)
    module, rows = DeepNarrow(5, 1, depth=30), torch.randn(100, 6)
    carried = module.layers[:-1](rows)
    assert carried.shape[1] == 5 + 1 + 5 and torch.allclose(carried[:, :6] - 6, rows, atol=1e-5)
    assert module.layers(rows).abs().max() < 1
    data = multiop.OperatorData(problems.linear_arrays(200), inputs="u", outputs="y")
    training = problems.fit(data, "deep-narrow", 400, options={"depth": 3}).describe()["training"]
    assert training["validation_error"] < 0.85 * training["baselines"]["mean"]


@pytest.mark.slow
def test_deep_narrow_starts_from_a_compiled_net(run):
    net = saved("net", NET, steps=100)
    DATA.save("data.nc")
    run("theory", "compile", "model.safetensors", "--method", "trainable", "-o", "start.safetensors")
    np.testing.assert_allclose(multiop.load("start.safetensors").predict(DATA).y, net.predict(DATA).y, atol=0.5)
    facts = run("train", "data.nc", "--init", "start.safetensors", "--steps", 20, "-o", "d.safetensors", "--json").json
    assert facts["model"] == "deep-narrow" and facts["settings"]["depth"] == 4 * (3 + 1 + 8)
    assert facts["training"]["validation_error"] < 1.05 * net.describe()["training"]["validation_error"]


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_networks_give_what_they_did_when_written(path):
    arrays = np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(theory.load_network(path)(arrays["inputs"]), arrays["outputs"], atol=1e-12)

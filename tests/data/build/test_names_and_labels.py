"""Names and labels as people and solvers write them, with colons, commas, brackets and accents."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import multiop
from multiop.data.inspect.hints import advice

X = np.linspace(0, 1, 8)
K = np.linspace(1, 2, 12)


def long_table(k="k", x="x", p="p"):
    return pd.DataFrame({k: K.repeat(8), x: np.tile(X, 12), p: 1 + np.outer(K, X).ravel()})


@pytest.mark.slow
@pytest.mark.parametrize("names", [("T: inlet", "Points:0", "U:0"), ("T:inlet", "Time, s", "a:b:c")])
@pytest.mark.parametrize("stated", ["flags", "lists", "tables", "draft"])
def test_a_name_may_have_colons_and_commas(run, names, stated):
    k, x, p = names
    long_table(*names).to_csv("data.csv", index=False)
    words = ["task.toml"]
    if stated == "flags":
        words = ["data.csv", "--param", k, "--coord", x, "--output", p]
    elif stated == "draft":
        run("inspect", "data.csv", "--draft", "task.toml")
    else:
        form = '{} = ["{}"]\n' if stated == "lists" else '[{}."{}"]\n'
        roles = map(form.format, ("params", "coords", "outputs"), names)
        Path("task.toml").write_text('files = "data.csv"\n' + "".join(roles))
    run("train", *words, "--model", "ridge", "--steps", 1, "-o", "m.safetensors")
    assert run("evaluate", "m.safetensors", "data.csv", "--json").json["relative_l2"] < 1e-4
    pd.DataFrame({x: [0.2, 0.6]}).to_csv("at.csv", index=False)
    run("predict", "m.safetensors", "--set", f"{k}=1.5", "--at", "at.csv", "-o", "p.npz")
    assert np.allclose(np.load("p.npz")[p], [[1.3, 1.9]], atol=1e-3)


def test_names_with_colons_in_python_and_in_a_saved_file(tmp_path):
    arrays = dict(long_table("T: inlet", "Points:0", "U:0").assign(**{"U:1": 2.0, "U": 3.0}))
    data = multiop.OperatorData(arrays, params="T: inlet", coords="Points:0", outputs=["U:0", "U:1"])
    data.save(tmp_path / "data.npz")
    xr.testing.assert_equal(multiop.read(tmp_path / "data.npz").dataset, data.dataset)
    assert np.allclose(data.dataset["U:0"], 1 + np.outer(K, X))


def test_a_parameter_table_may_have_colons(run):
    Path("table.csv").write_text("run,T: inlet,T: wall\n1,10,11\n2,20,21\n")
    for number in (1, 2):
        pd.DataFrame({"Points:0": X, "U:0": number * X, "U:1": -X}).to_csv(f"run_{number}.csv", index=False)
    Path("runs.toml").write_text(
        'files = "run_*.csv"\none_sample_per_file = true\nparams = ["T: inlet", "T: wall"]\ncoords = "Points:0"\n'
        'outputs = ["U:0", "U:1"]\ntable = { file = "table.csv", key = "run" }'
    )
    dataset = multiop.read("runs.toml").dataset
    assert dataset["T: wall"].values.tolist() == [11, 21] and np.allclose(dataset["U:0"], [X, 2 * X])
    with pytest.raises(multiop.MultiopError, match="no variable 'U:2'"):
        multiop.read("runs.toml", params="T: wall", outputs="U:2")


LABELS = ["Steel (S355)", "[a]", "E=210", "oak, dry", "oak", "be\u0301ton"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        *((label, [number]) for number, label in enumerate(LABELS)),
        ("b\u00e9ton", [5]),
        ("oak,oak, dry, Steel (S355)", [4, 3, 0]),
        ("[oak, E=210]", [4, 2]),
        ("[a],[a]", [1, 1]),
    ],
)
def test_set_takes_any_label(run, text, numbers):
    data = multiop.OperatorData({"m": np.tile(LABELS, 5), "y": np.tile(np.arange(1.0, 7), 5)}, params="m", outputs="y")
    multiop.fit(data, model="ridge", steps=1, progress=False).save("m.safetensors")
    run("predict", "m.safetensors", "--set", f"m={text}", "-o", "p.npz")
    assert np.allclose(np.load("p.npz")["y"], np.add(numbers, 1), atol=0.05)


def spelled_two_ways(first, second):
    return {"m": np.array([first] * 4 + [second] * 4 + ["wood"] * 8), "x": np.tile(X, 2), "p": np.arange(16.0)}


@pytest.mark.parametrize("sample_id", [None, "m"])
@pytest.mark.parametrize(
    "other", ["be\u0301ton arm\u00e9", " b\u00e9ton  arm\u00e9 ", "b\u00e9ton\u00a0arm\u00e9\u200b"]
)
def test_labels_that_look_the_same_are_one(other, sample_id):
    arrays = spelled_two_ways("b\u00e9ton arm\u00e9", other)
    dataset = multiop.OperatorData(arrays, params="m", coords="x", outputs="p", sample_id=sample_id).dataset
    assert dataset.m.values.tolist() == ["b\u00e9ton arm\u00e9", "wood"]
    assert np.array_equal(dataset.p, np.arange(16).reshape(2, 8))


def test_labels_that_differ_in_letter_case_are_doubted():
    with pytest.warns(multiop.MultiopWarning, match="'Steel', 'steel', which differ only in their letter case"):
        multiop.OperatorData(spelled_two_ways("Steel", "steel"), params="m", coords="x", outputs="p")
    wide = multiop.OperatorData({"m": ["Co", "CO", "Ni"], "y": np.eye(3, 4)}, params="m", outputs="y")
    assert "letter case" in advice(wide)[0]


def test_axes_that_have_one_name_get_no_hint():
    random = np.random.default_rng(0)
    arrays = {"now": random.random((9, 16)), "next": random.random((9, 16)), "mean": random.random(9)}
    data = multiop.OperatorData(arrays, inputs="now:sample,x", outputs=["next:sample,x", "mean"])
    assert not any("equal length" in hint for hint in advice(data))


NUMBERED = long_table().assign(sample=np.arange(12).repeat(8))[["sample", "k", "x", "p"]]
WIDE = pd.DataFrame({"sample": np.arange(12), "k": K, "name": [f"run {n}" for n in range(12)], "p": 2 * K})
TABLES = {
    "long": (NUMBERED, "--param k --output p --coord x --sample-id sample"),
    "input": (NUMBERED.assign(k=np.sqrt(np.arange(96))), "--input k --output p --coord x --sample-id sample"),
    "runs": (NUMBERED.rename(columns={"sample": "run"}), "--param k --output p --coord x --sample-id run"),
    "cases": (WIDE.rename(columns={"sample": "Case ID"}), "data.csv --param k --output p"),
    "vector": (WIDE[["k"]].assign(empty=np.nan, y_0=K**2, y_1=K**3), "data.csv --param k --output y -o"),
    "wide": (WIDE, "--param k --output p"),
    "notes": (long_table().assign(note="ok", empty=np.nan), "--param k --param note --output p --coord x"),
    "points": (NUMBERED.assign(point=np.tile(np.arange(8), 12)), "--param k --output p --coord x --sample-id sample"),
    "families": (WIDE[["sample", "k"]].assign(**{f"y_{i}": K + i for i in range(9)}), "--param k --output y"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
def test_a_proposed_command_runs(run, kind):
    table, flags = TABLES[kind]
    table.to_csv("data.csv", index=False)
    command = run("inspect", "data.csv", "--draft", "task.toml", "--json").json["command"]
    assert flags in command and len(multiop.read("task.toml")) == 12
    run(*shlex.split(command)[1:], "--model", "ridge", "--steps", 1)


@pytest.mark.parametrize("points", [8, 11])
def test_a_sweep_in_one_comsol_export_trains_and_scores_as_proposed(run, points):
    x = np.linspace(0, 1, points) ** 2
    settings = [(a, b) for a in (1, 2, 3, 4) for b in (1, 3)]
    headings = "% Model,m.mph\n% Dimension,1\n% x," + ",".join(f"T (K) @ a={a}; b={b}" for a, b in settings)
    columns = np.column_stack([x, *(a * x + b for a, b in settings)])
    np.savetxt("sweep.csv", columns, delimiter=",", header=headings, comments="")
    command = run("inspect", "sweep.csv", "--json").json["command"]
    assert "--param a --param b --output 'T (K)' --coord x" in command
    run(*shlex.split(command)[1:], "--model", "ridge")
    surrogate = multiop.load("model.safetensors")
    assert np.allclose(surrogate.predict("sweep.csv")["T (K)"], columns[:, 1:].T)
    with pytest.warns(multiop.MultiopWarning, match="flatters"):
        assert surrogate.evaluate("sweep.csv")["relative_l2"] < 1e-5


def test_points_to_predict_at_may_be_a_run_s_file_or_in_other_units(run):
    x, times = np.linspace(0, 1, 9), np.arange(6) / 2
    headings = "x (m)," + ",".join(f"u_{time}" for time in times)
    for k in range(1, 7):
        values = np.column_stack([x, k * x[:, None] + times])
        np.savetxt(f"run_{k}.csv", values, delimiter=",", header=headings, comments="")
    description = 'files = "run_*"\none_sample_per_file = true\ncoords = "x (m)"\noutputs = "u"\n'
    Path("runs.toml").write_text(description + 'params.k = { filename = "run_{}" }')
    run("train", "runs.toml", "--model", "ridge", "-o", "m.safetensors")
    run("predict", "m.safetensors", "--set", "k=2", "--at", "run_1.csv", "-o", "p.npz")
    assert np.allclose(np.load("p.npz")["u"], 2 * x[:, None] + times)
    Path("at.csv").write_text("x (mm)\n250\n300\n")
    run("predict", "m.safetensors", "--set", "k=2", "--at", "at.csv", "-o", "p.npz")
    assert np.allclose(np.load("p.npz")["u"], np.array([[0.5], [0.6]]) + times)

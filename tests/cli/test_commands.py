import itertools
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
import scipy.io
import xarray as xr

import multiop
from multiop.cli import demo
from multiop.training.loop import Run

FLAGS = ["--input", "u:sample,x", "--param", "c", "--output", "y:sample,t,x", "--periodic", "x"]


@pytest.fixture
def trained(run):
    np.savez("train.npz", **problems.advection_arrays(100))
    np.savez("test.npz", **problems.advection_arrays(4, seed=1))
    return run("train", "train.npz", *FLAGS, "--model", "kernel", "-o", "m.safetensors")


@pytest.mark.slow
def test_the_main_job(run):
    run("generate", "diffusion-reaction", "--samples", 64, "-o", "train.nc")
    run("generate", "diffusion-reaction", "--split", "test", "--samples", 20, "--per-operator", 5, "-o", "test.npz")
    training = run("train", "train.nc", "--steps", 150, "-o", "m.safetensors")
    assert all(word in training.out for word in ("Chosen because", "training mean", "ridge", "kernel"))
    result = run("evaluate", "m.safetensors", "test.npz", "--json").json
    assert result["relative_l2"] < result["training_mean"] / 2 and len(result["operators"]) == 4
    assert "By operator" in run("evaluate", "m.safetensors", "test.npz").out
    facts = run("inspect", "m.safetensors", "--json").json
    assert facts["model"] in multiop.models.MODEL_NAMES and facts["parameters"] > 0
    assert "0 to 0.01" in run("inspect", "m.safetensors").out


@pytest.mark.slow
def test_the_demo_leaves_its_files_and_its_commands_work(run, monkeypatch):
    monkeypatch.setattr(demo, "TRAINING_SAMPLES", 64)
    monkeypatch.setattr(demo, "TEST_SAMPLES", 10)
    printed = run("demo", "conservation", "-o", "my demo", "--time", 1).out
    assert Path("my demo/prediction.png").exists()
    commands = [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  multiop")]
    assert len(commands) == 5
    for words in commands:
        run(*words, *["--time", 0.5] * ("train" in words))


def test_predictions_are_the_same_in_every_format(run, trained):
    expected = multiop.load("m.safetensors").predict("test.npz").y.values
    for suffix in ("nc", "npz", "mat", "csv"):
        run("predict", "m.safetensors", "test.npz", "-o", f"p.{suffix}")
    table = pd.read_csv("p.csv")
    assert list(table) == ["sample", "t", "x", "y"]
    for found in (xr.load_dataset("p.nc").y, np.load("p.npz")["y"], scipy.io.loadmat("p.mat")["y"], table.y.to_numpy()):
        assert np.allclose(np.reshape(np.asarray(found), expected.shape), expected)


def test_at_takes_a_grid_or_a_table_of_points(run, trained):
    expected = multiop.load("m.safetensors").predict("test.npz").y.values
    np.savez("grid.npz", t=[0.2, 0.4], x=[0.25, 1.5])
    Path("points.csv").write_text("x,t\n0.25,0.2\n0.5,0.4\n")
    run("predict", "m.safetensors", "test.npz", "--at", "grid.npz", "-o", "grid.nc")
    run("predict", "m.safetensors", "test.npz", "--at", "points.csv", "-o", "points.nc")
    assert np.allclose(xr.load_dataset("grid.nc").y, expected[:, [1, 3]][:, :, [4, 8]])
    assert np.allclose(xr.load_dataset("points.nc").y, expected[:, [1, 3], [4, 8]])


def test_set_sweeps_every_sample(run, trained):
    u = np.load("test.npz")["u"]
    np.savez("inputs.npz", u=u)
    run("predict", "m.safetensors", "inputs.npz", "--set", "c=0.4:0.6:3", "-o", "sweep.nc")
    sweep = xr.load_dataset("sweep.nc")
    assert sweep.source_sample.values.tolist() == np.repeat(range(4), 3).tolist()
    assert np.allclose(sweep.y[1::3], multiop.load("m.safetensors").predict({"u": u, "c": 0.5}).y)
    assert np.allclose(sweep.c[:3, 0], [0.4, 0.5, 0.6])


def test_set_alone_needs_no_data(run):
    multiop.OperatorData(problems.mesh_arrays(), **problems.MESH).save("mesh.nc")
    run("train", "mesh.nc", "-o", "m.safetensors")
    run("predict", "m.safetensors", "--set", "slopes=-1,2", "--set", "slopes=0,0", "-o", "p.csv")
    table = pd.read_csv("p.csv")
    assert np.allclose(table.p, 1 + table.slopes_0 * table.X_0 + table.slopes_1 * table.X_1) and len(table) == 408


def test_inspect_proposes_a_command_and_a_draft_that_work(run):
    arrays = problems.linear_arrays()
    scipy.io.savemat("my data.mat", {"F": arrays["u"].T, "U": arrays["y"].T})
    facts = run("inspect", "my data.mat", "--draft", "task.toml", "--json").json
    assert facts["variables"][0] | {"min": arrays["u"].min(), "missing": 0} == facts["variables"][0]
    assert "last axis" in facts["doubts"][0]
    for words in (shlex.split(facts["command"])[1:], ["train", "task.toml", "-o", "m.safetensors"]):
        assert run(*words, "--json").json["training"]["validation_error"] < 1e-8


def test_inspect_names_axes_after_the_coordinates_that_a_plain_file_holds(run):
    random = np.random.default_rng(0)
    u0, t = random.normal(size=(40, 30)), np.linspace(0.1, 1, 6)
    np.savez("runs.npz", u0=u0, nu=random.random(40), sol=u0[:, None] * t[:, None], x=np.arange(30) / 30, t=t)
    assert "--input u0:sample,x --param nu --output sol:sample,t,x" in run("inspect", "runs.npz").out


def test_inspect_says_when_the_sample_axis_is_ambiguous(run):
    np.savez("square.npz", u=np.ones((20, 20)), y=np.where(np.eye(20), np.nan, 1))
    printed = run("inspect", "square.npz").out
    assert "ambiguous" in printed and "20 missing" in printed


def test_names_stay_text_in_the_terminal_and_in_tables(run):
    rows = [f"{label},{x},{x * len(label)}" for label in ("=A1", "[red]", "\x1b[2Jb", "@c") for x in range(3)]
    Path("odd.csv").write_text("\n".join(["[kPa],$x_1$,=B2", *rows]))
    roles = ["--param", "[kPa]", "--coord", "$x_1$", "--output", "=B2"]
    outcomes = [
        run("inspect", "odd.csv"),
        run("train", "odd.csv", *roles, "--steps", 2, "-o", "m.safetensors"),
        run("inspect", "m.safetensors"),
    ]
    for outcome in outcomes:
        printed = outcome.out + outcome.err
        assert "[kPa]" in printed and "[red]" in printed and "\x1b" not in printed
    run("predict", "m.safetensors", "--set", "[kPa]=@c", "-o", "p.csv")
    header, first = Path("p.csv").read_text().splitlines()[:2]
    assert "'=B2" in header and "'@c" in first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.npz -o new.safetensors", "does not exist"),
        ("train train.npz -o new.safetensors", "No output is named.*'u'"),
        ("train train.npz --input u --output model.safetensors", "pass -o model.safetensors"),
        ("train train.npz --input u --output y", "Pass -o"),
        ("train train.npz --input u --output y -o train.npz", "would overwrite"),
        ("train train.npz --input u --output y -o test.npz", "named like a data file"),
        ("train absent.npz -o absent/new.safetensors", "folder 'absent' does not exist"),
        ("train train.npz --input u --output yy -o m.safetensors", "Did you mean 'y'"),
        ("train train.npz --input u --output y --periodic x=two -o new.safetensors", "must be a number"),
        ("train train.npz --input u --output y --time soon -o new.safetensors", "--time.*valid"),
        ("train train.npz --input u --output y --batch-size 0 -o new.safetensors", "--batch-size must be a whole"),
        ("generate wave -o new.xlsx", "extension must be"),
        ("generate wave -o .", "extension must be"),
        ("evaluate test.npz m.safetensors", "not a surrogate"),
        ("evaluate m.safetensors m.safetensors", "model first"),
        ("predict m.safetensors -o new.nc", "also needs the input 'u'"),
        ("predict m.safetensors test.npz --set cc=1 -o new.nc", "Did you mean 'c'"),
        ("predict m.safetensors test.npz --set c=fast -o new.nc", "Cannot read 'fast'"),
        ("predict m.safetensors test.npz --set c=inf -o new.nc", "infinite"),
        ("predict m.safetensors --set c=1 --set u=1,2 -o new.nc", "has 16 values"),
        ("predict m.safetensors test.npz -o test.npz", "would overwrite"),
        ("plot m.safetensors test.npz --sample 4 -o new.png", "from 0 to 3"),
        ("plot m.safetensors -o new.png", "a model and data"),
        ("inspect absent.nc", "does not exist"),
    ],
)
def test_mistakes_exit_with_status_2_and_change_nothing(command, message, run, trained):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run(*command.split(), status=2)
    assert re.search(message, outcome.err)
    assert outcome.out == "" and before == {path: path.read_bytes() for path in Path().iterdir()}


def test_ctrl_c_saves_the_best_model_so_far(run, trained, monkeypatch):
    step, count = Run._step, itertools.count()
    monkeypatch.setattr(Run, "_step", lambda *a: signal.raise_signal(signal.SIGINT) if next(count) == 60 else step(*a))
    outcome = run(
        "train", "train.npz", *FLAGS, "--model", "pod-mno", "--time", 600, "-o", "cut.safetensors", status=130
    )
    assert "interrupted" in outcome.err
    assert run("evaluate", "cut.safetensors", "test.npz", "--json").json["relative_l2"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--help"], ["inspect", "train.npz"]])
def test_quick_commands_do_not_import_torch(words, trained):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "multiop", *words], capture_output=True, text=True
    )
    assert process.returncode == 0 and " typer\n" in process.stderr and " torch\n" not in process.stderr


def test_the_help_lists_whatever_is_registered(run, monkeypatch):
    monkeypatch.setattr("multiop.models.MODEL_NAMES", ("auto", "ridge", "toy"))
    monkeypatch.setattr("multiop.models.PRESET_NAMES", ("small", "large"))
    train, bench = (" ".join(run(command, "--help").out.split()) for command in ("train", "bench"))
    assert "auto, ridge or toy." in train and "small or large." in train and "small or large." in bench


def test_a_range_inside_a_vector_sweeps_that_entry(run):
    multiop.OperatorData(problems.mesh_arrays(), **problems.MESH).save("mesh.nc")
    run("train", "mesh.nc", "-o", "m.safetensors")
    run("predict", "m.safetensors", "--set", "slopes=5,0:1:3", "-o", "p.nc")
    assert xr.load_dataset("p.nc").slopes.values.tolist() == [[5, 0], [5, 0.5], [5, 1]]
    assert "has 2 values" in run("predict", "m.safetensors", "--set", "slopes=0:1:4", "-o", "p.nc", status=2).err


def test_at_refuses_a_misnamed_column_and_ignores_letter_case(run, trained):
    for header, status in (("time,x", 2), ("T,X", 0)):
        Path("points.csv").write_text(f"{header}\n0.25,0.2\n")
        run("predict", "m.safetensors", "test.npz", "--at", "points.csv", "-o", "p.nc", status=status)
    assert xr.load_dataset("p.nc").y.shape == (4, 1)


def test_train_doubts_a_square_file_and_a_constant_parameter(run):
    np.savez("square.npz", u=np.eye(12), y=np.eye(12), a=np.ones(12))
    hints = run(
        "train", "square.npz", "--input", "u", "--param", "a", "--output", "y", "--steps", 1, "-o", "m.safetensors"
    ).err
    assert "equally long" in hints and "'a' is 1.0 in every sample" in hints


@pytest.mark.parametrize(
    ("pattern", "flags"),
    [
        ("green/laplace.mat", "--input F:F_1,sample --output U:U_1,sample"),
        ("elastic/*.mat", "--input F --output Ux --output Uy --coord X"),
        ("neuralop/darcy_train_16.pt", "--input x --output y"),
        (
            "airfoil-transonic/*.npy",
            "--param params --output snapshots_p_airfoil --output snapshots_wn_airfoil --coord",
        ),
        ("airfoil-noise/*.csv", "--param Displacement --output 'Target(dB)' --coord Freq"),
    ],
)
def test_inspect_proposes_the_task_of_a_public_set(pattern, flags, run, shared):
    assert flags in run("inspect", shared / pattern, "--json").json["command"]


def test_inspect_drafts_pairs_for_a_lone_field(run, shared):
    run("inspect", shared / "sst" / "ostia_monthly.nc", "--draft", "task.toml")
    assert multiop.read("task.toml").dataset["next"].shape == (53, 18, 432)

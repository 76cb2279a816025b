"""Each layout of histories goes through the commands, and must give the exact linear system behind it."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from driven_systems import X, holds, lag, lagging, rod

import multiop

pytestmark = pytest.mark.filterwarnings("ignore:.*Do not trust")


def runs(seed):
    random = np.random.default_rng(seed)
    inputs = [holds(random, 1, length) for length in random.integers(12, 60, 10)]
    return [{"t": 0.5 * np.arange(u.size), "u": u[0], "y": lag(u)[0]} for u in inputs]


def padded(seed):
    return {name: pd.DataFrame([pd.Series(run[name]) for run in runs(seed)]).to_numpy() for name in ("u", "y")}


def padded_arrays(stem, seed):
    np.savez(f"{stem}.npz", **padded(seed))
    return f"{stem}.npz", "--input u:sample,t --output y:sample,t --causal t"


def bare_arrays(stem, seed):
    np.savez(f"{stem}.npz", **lagging(seed=seed))
    return f"{stem}.npz", "--input u --output y --causal t"


def named_arrays(stem, seed):
    variables = {name: (("step", "run"), values.T) for name, values in padded(seed).items()}
    xr.Dataset(variables | {"t": ("step", np.arange(len(variables["u"][1])) / 2)}).to_netcdf(f"{stem}.nc")
    return f"{stem}.nc", "--input u --output y --causal t"


def long_table(stem, seed):
    table = pd.concat([pd.DataFrame(run).assign(run=number) for number, run in enumerate(runs(seed))])
    table[["run", "t", "u", "y"]].to_csv(f"{stem}.csv", index=False)
    return f"{stem}.csv", "--sample-id run --input u --output y --causal t"


def long_table_without_the_flag(stem, seed):
    return long_table(stem, seed)[0], "--sample-id run --coord t --input u --output y"


def long_table_of_a_field(stem, seed):
    frames = [
        pd.DataFrame(run | {"y": run["y"] * (1 + x)}).assign(run=number, x=x)
        for number, run in enumerate(runs(seed))
        for x in X
    ]
    pd.concat(frames).sample(frac=1, random_state=0).to_csv(f"{stem}.csv", index=False)
    return f"{stem}.csv", "--sample-id run --coord x --input u --output y --causal t"


def file_for_each_run(stem, seed):
    for number, run in enumerate(runs(seed)):
        pd.DataFrame(run).to_csv(f"{stem}_{number}.csv", index=False)
    return f"{stem}_*.csv", "--input u --output y --causal t"


def described_files(stem, seed):
    for number, run in enumerate(runs(seed)):
        np.savez(f"{stem}_{number}.npz", **run)
    keys = 'one_sample_per_file = true\ncausal = "t"\ninputs = "u:t"\noutputs = "y:t"'
    Path(f"{stem}.toml").write_text(f'files = "{stem}_*.npz"\n{keys}')
    return f"{stem}.toml", ""


def matlab_cells(stem, seed):
    cells = {name: np.array([None] * 10) for name in ("t", "u", "y")}
    for number, run in enumerate(runs(seed)):
        for name, values in run.items():
            cells[name][number] = values[:, None]
    scipy.io.savemat(f"{stem}.mat", cells)
    return f"{stem}.mat", "--input u --output y --causal t"


def record_in_matlab(stem, seed):
    scipy.io.savemat(f"{stem}.mat", {name: values.reshape(-1, 1) for name, values in lagging(1, 120, seed).items()})
    return f"{stem}.mat", "--input u --output y --causal t"


def record_in_a_table(stem, seed):
    arrays = lagging(1, 120, seed)
    pd.DataFrame({"u": arrays["u"][0], "y": arrays["y"][0]}).to_csv(f"{stem}.csv", index=False)
    return f"{stem}.csv", "--input u --output y --causal t"


LAYOUTS = [
    padded_arrays,
    bare_arrays,
    named_arrays,
    long_table,
    long_table_without_the_flag,
    long_table_of_a_field,
    file_for_each_run,
    described_files,
    matlab_cells,
    record_in_matlab,
    record_in_a_table,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_learned_exactly(run, layout):
    (train, flags), (test, _) = layout("train", 0), layout("test", 1)
    run("train", train, *flags.split(), "--steps", 1, "--threads", 1, "-o", "m.safetensors")
    assert run("evaluate", "m.safetensors", test, "--json").json["relative_l2"] < 1e-6
    run("predict", "m.safetensors", test, "-o", "p.nc")
    expected = (
        lagging(1, 120, 1) if "record" in layout.__name__ else lagging(seed=1) if layout is bare_arrays else padded(1)
    )
    with xr.open_dataset("p.nc") as prediction:
        # Samples come in the order of their first rows.
        in_order = prediction.sortby("run") if "run" in prediction.coords else prediction
        at_first_point = in_order.y.isel(x=0, missing_dims="ignore")
        assert np.allclose(at_first_point, expected["y"], atol=1e-6, equal_nan=True)


def test_fit_takes_padded_arrays_that_were_read_without_the_flag():
    data = multiop.OperatorData(padded(0), inputs="u:sample,n", outputs="y:sample,n")
    with pytest.raises(multiop.MultiopError, match="pass causal='n'"):
        multiop.fit(data)
    surrogate = multiop.fit(data, causal="n", steps=1, threads=1, progress=False)
    assert surrogate.evaluate(padded(1))["relative_l2"] < 1e-6


@pytest.mark.parametrize("layout", [bare_arrays, long_table, matlab_cells, record_in_matlab])
def test_inspect_proposes_a_causal_command_that_works(run, layout):
    command = run("inspect", layout("train", 0)[0], "--json").json["command"]
    assert "--causal t" in command and "--input u" in command and "--output y" in command
    assert run(*shlex.split(command)[1:], "--steps", 1, "--json").json["training"]["validation_error"] < 1e-6


def test_the_commands_describe_sweep_and_extend_a_field(run):
    np.savez("rod.npz", **rod(12, 20))
    command = run("inspect", "rod.npz", "--json").json["command"]
    assert "--input u:sample,t --param rate --output y:sample,t,x --causal t" in command
    run(*shlex.split(command)[1:], "--model", "linear")
    assert "Model: linear" in run("inspect", "model.safetensors").out
    run("predict", "model.safetensors", "--set", "u=0.5", "--set", "rate=0.2:0.4:3", "--until", 60, "-o", "p.csv")
    table = pd.read_csv("p.csv")
    assert len(table) == 3 * 30 * len(X) and table.rate.unique().tolist() == pytest.approx([0.2, 0.3, 0.4])
    assert "causal surrogate" in run("plot", "model.safetensors", "rod.npz", "-o", "p.png", status=2).err


def test_rows_that_repeat_a_time_need_a_column_of_runs(run):
    path, _ = long_table("train", 0)
    flags = ["--input", "u", "--output", "y", "--causal", "t", "-o", "m.safetensors"]
    assert "Read 10 samples" in run("train", path, *flags).err
    pd.read_csv(path).rename(columns={"run": "cell"}).to_csv(path, index=False)
    assert "--sample-id" in run("train", path, *flags, status=2).err
